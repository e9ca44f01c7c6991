//! Images saved in the cache, so that a new engine need not pull or build them.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use bollard::query_parameters::{ExportImageOptions, ImportImageOptions};
use futures_util::TryStreamExt;

use super::archive;
use super::engine::Engine;
use super::image::Image;
use crate::context::Context;
use crate::sandbox::SandboxError;

fn path(context: &Context, name: &str, extension: &str) -> std::io::Result<PathBuf> {
    let hash = twox_hash::XxHash3_128::oneshot(name.as_bytes());
    Ok(context.cache("images")?.join(format!("{hash:032x}.{extension}")))
}

pub(super) async fn save(
    context: &Context,
    engine: &Engine,
    image: &Image,
) -> Result<(), SandboxError> {
    let name = &image.name;
    let (archive, id) = (path(context, name, "tar")?, path(context, name, "id")?);
    let _lock = context.lock(name).await?;
    if archive.exists() && fs::read_to_string(&id).is_ok_and(|id| id == image.id) {
        return Ok(());
    }
    context.step(format!("Saving {name} to the cache"));
    // A fixed name, so that the next try clears what a killed one left.
    let partial = path(context, name, "partial")?;
    let mut file = File::create(&partial)?;
    let docker = engine.patient();
    let mut chunks = std::pin::pin!(docker.export_image(name, None::<ExportImageOptions>));
    while let Some(chunk) = chunks.try_next().await.map_err(engine.failed("save an image"))? {
        file.write_all(&chunk)?;
    }
    fs::rename(partial, archive)?;
    Ok(fs::write(id, &image.id)?)
}

/// Gives the engine the image, if it was saved. One that does not load is made anew by the caller.
pub(super) async fn load(context: &Context, engine: &Engine, name: &str) {
    let Ok(file) = path(context, name, "tar").and_then(File::open) else { return };
    context.step(format!("Loading {name} from the cache"));
    let docker = engine.patient();
    let loading =
        docker.import_image_stream(ImportImageOptions::default(), archive::stream(file), None);
    let _ = loading.try_for_each(async |_| Ok(())).await;
}
