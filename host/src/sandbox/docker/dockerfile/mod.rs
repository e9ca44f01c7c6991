//! The image of a project's own Dockerfile, named after all that goes into it.

mod context;
mod recipe;

use std::path::Path;

use super::builder::build;
use super::engine::Engine;
use super::image::{Image, content_tag};
use super::{pull, stash};
use crate::context::{Context, blocking};
use crate::package::Architecture;
use crate::sandbox::SandboxError;
use crate::withheld::Withheld;
use context::BuildContext;
pub(crate) use context::ignore_files;
use recipe::Recipe;

pub(super) async fn image(
    context: &Context,
    engine: &Engine,
    file: &Path,
    folder: &Path,
    withheld: &Withheld,
) -> Result<Image, SandboxError> {
    let broken = |reason: String| {
        let needs_buildkit =
            ["BuildKit", "nknown flag", "parse error", "parse platform", "--mount"]
                .iter()
                .any(|sign| reason.contains(sign));
        let hint = if needs_buildkit {
            "; if it needs BuildKit, build it yourself and pass --image"
        } else {
            ""
        };
        let image = format!("{} in the context {}", file.display(), folder.display());
        SandboxError::Build { image, reason: reason + hint }
    };
    let mut recipe = Recipe::read(file).map_err(|error| broken(error.to_string()))?;

    // Pulled here, with the user's logins, and by id, so that a newer base makes a new image.
    let (mut parts, mut architecture) = (Vec::new(), Architecture::OWN);
    for name in recipe.images.clone() {
        let base = pull::named(context, engine, &name).await?;
        if context.fills_cache {
            stash::save(context, engine, &base).await?;
        }
        if base.config.on_build.as_ref().is_some_and(|steps| !steps.is_empty()) {
            recipe.copy_everything();
        }
        architecture = base.platform().map_or(architecture, |platform| platform.architecture);
        parts.push(base.id);
    }
    let (path, root, withheld) = (file.to_owned(), folder.to_owned(), withheld.clone());
    let files = blocking(move || BuildContext::gather(&path, &root, &recipe, &withheld)).await;
    let files = files.map_err(|error| broken(error.to_string()))?;
    parts.push(files.hash);
    // BuildKit sets these, and Dockerfiles put them into the addresses of downloads.
    let platform = format!("linux/{}", architecture.name());
    let arguments =
        [("TARGETOS", "linux"), ("TARGETARCH", architecture.name()), ("TARGETPLATFORM", &platform)];

    let tag =
        content_tag("cofferdam-dockerfile", &parts.iter().map(String::as_str).collect::<Vec<_>>());
    let make = async {
        context.step(format!("Building {} as {tag}, once", file.display()));
        for path in &files.withheld {
            context.step(format!(
                "Leaving {} out of the build, since it holds credentials",
                path.display()
            ));
        }
        build(context, engine, &tag, &files.dockerfile, files.items, &arguments).await.map_err(
            |error| match error {
                SandboxError::Build { reason, .. } => broken(reason),
                error => error,
            },
        )
    };
    Image::find_or_make(context, engine, &tag, make).await
}
