//! Finds the engine that the user's own `docker` command talks to.

use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::Environment;
use crate::sandbox::SandboxError;

const DEFAULT_ADDRESS: &str = "unix:///var/run/docker.sock";

pub(super) fn find(environment: &Environment) -> Result<String, SandboxError> {
    let (address, wants_tls) = match environment.get("DOCKER_HOST") {
        Some(address) => (address.to_owned(), false),
        None => of_context(environment)?.unwrap_or((DEFAULT_ADDRESS.into(), false)),
    };
    // Never fall back to plain text where the user has set up TLS.
    let wants_tls =
        wants_tls || environment.first_of(&["DOCKER_TLS_VERIFY", "DOCKER_TLS"]).is_some();
    if address.starts_with("unix://") || (address.starts_with("tcp://") && !wants_tls) {
        return Ok(address);
    }
    Err(SandboxError::NoEngine {
        address,
        reason: "only unix:// and plain tcp:// addresses are supported".into(),
    })
}

/// The current context's address, and whether it has certificates.
fn of_context(environment: &Environment) -> Result<Option<(String, bool)>, SandboxError> {
    let in_home = || Some(environment.home()?.join(".docker"));
    let folder =
        environment.get("DOCKER_CONFIG").map(PathBuf::from).or_else(in_home).unwrap_or_default();
    let config = read(&folder.join("config.json"));
    let name = environment.get("DOCKER_CONTEXT").or(config["currentContext"].as_str());
    let Some(name) = name.filter(|name| !matches!(*name, "" | "default")) else { return Ok(None) };

    let id = crate::text::hex(&Sha256::digest(name));
    let meta = read(&folder.join("contexts/meta").join(&id).join("meta.json"));
    let missing = || SandboxError::NoEngine {
        address: format!("the context {name:?}"),
        reason: "there is no such context".into(),
    };
    let address = meta["Endpoints"]["docker"]["Host"].as_str().ok_or_else(missing)?;
    Ok(Some((address.to_owned(), folder.join("contexts/tls").join(id).exists())))
}

/// As for `docker`, a file that cannot be read has no settings.
fn read(path: &Path) -> Value {
    std::fs::read(path)
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default()
}
