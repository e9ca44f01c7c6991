//! The image of a project's own Dockerfile, named after all that goes into it.

mod context;
mod recipe;

use std::path::Path;

use super::builder::build;
use super::engine::Engine;
use super::image::{Image, content_tag};
use super::{pull, stash};
use crate::context::{Context, blocking};
use crate::sandbox::SandboxError;
use crate::secret_files::SecretFiles;
use context::BuildContext;
pub(crate) use context::ignore_files;
use recipe::Recipe;

pub(super) async fn image(
    context: &Context,
    engine: &Engine,
    file: &Path,
    secrets: &SecretFiles,
) -> Result<Image, SandboxError> {
    let (path, secrets) = (file.to_owned(), secrets.clone());
    let read = blocking(move || {
        let recipe = Recipe::read(&path)?;
        BuildContext::gather(&path, &recipe, &secrets).map(|files| (recipe, files))
    });
    let broken = |reason| SandboxError::Build { image: file.display().to_string(), reason };
    let (recipe, files) = read.await.map_err(|error| broken(error.to_string()))?;

    // Pulled here, with the user's logins, and by id, so that a newer base makes a new image.
    let mut parts = vec![files.hash];
    for name in &recipe.images {
        let base = pull::named(context, engine, name).await?;
        if context.fills_cache {
            stash::save(context, engine, &base).await?;
        }
        parts.push(base.id);
    }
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
        build(context, engine, &tag, &files.dockerfile, files.items, &[]).await.map_err(|error| {
            match error {
                SandboxError::Build { reason, .. } => broken(reason),
                error => error,
            }
        })
    };
    Image::find_or_make(context, engine, &tag, make).await
}
