//! Skills at the provider. Each is uploaded once for an account, and known by its contents.

use std::fs;
use std::path::PathBuf;

use reqwest::multipart::{Form, Part};

use super::service::{self, Service};
use crate::agent::File;
use crate::context::Context;

/// The skill's id. Its files lie below one folder.
pub(super) async fn upload(
    context: &Context,
    service: &Service,
    files: &[File],
) -> Result<String, String> {
    let mut hasher = twox_hash::XxHash3_128::new();
    for File { path, bytes, .. } in files {
        hasher.write(format!("{path}\0{}\0", bytes.len()).as_bytes());
        hasher.write(bytes);
    }
    let (hash, uncached) =
        (format!("{:032x}", hasher.finish_128()), |error| format!("cannot use the cache: {error}"));
    let _lock = context.lock(&format!("skill-{hash}")).await.map_err(uncached)?;
    let entry = cache(context, service).map_err(uncached)?.join(hash);
    // It may have been deleted there since.
    if let Ok(id) = fs::read_to_string(&entry)
        && !id.is_empty()
        && service.get(&format!("/skills/{id}"), &[]).await?.is_some()
    {
        return Ok(id);
    }
    let form = || {
        files.iter().fold(Form::new().percent_encode_noop(), |form, file| {
            form.part("files[]", Part::bytes(file.bytes.clone()).file_name(file.path.clone()))
        })
    };
    let id = service::id(&service.create("/skills", |request| request.multipart(form())).await?)?
        .to_owned();
    fs::write(entry, &id).map(|()| id).map_err(uncached)
}

pub(super) async fn forget_all(
    context: &Context,
    service: &Service,
) -> Result<Vec<String>, String> {
    let mut removed = Vec::new();
    for entry in cache(context, service).and_then(fs::read_dir).into_iter().flatten().flatten() {
        if let Ok(id) = fs::read_to_string(entry.path())
            && !id.is_empty()
        {
            service.delete(&format!("/skills/{id}")).await?;
            removed.push(id);
        }
        let _ = fs::remove_file(entry.path());
    }
    Ok(removed)
}

fn cache(context: &Context, service: &Service) -> std::io::Result<PathBuf> {
    context.cache(&format!("skills/{}", service.account.id()))
}
