//! Finds the engine that the user's own `docker` command talks to.

use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::Environment;
use crate::sandbox::SandboxError;

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Address {
    pub(super) url: String,
    /// The folder of `ca.pem`, `cert.pem` and `key.pem`, if the engine is behind TLS.
    pub(super) certificates: Option<PathBuf>,
}

pub(super) fn find(environment: &Environment) -> Result<Address, SandboxError> {
    let mut address = match environment.get("DOCKER_HOST") {
        Some(url) => Address { url: url.trim().to_owned(), certificates: None },
        None => of_context(environment)?.unwrap_or_else(|| on_this_machine(environment)),
    };
    // Never fall back to plain text where the user has set up TLS.
    if environment.first_of(&["DOCKER_TLS_VERIFY", "DOCKER_TLS"]).is_some() {
        let named = environment.get("DOCKER_CERT_PATH").map(PathBuf::from);
        address.certificates.get_or_insert(named.unwrap_or_else(|| config_dir(environment)));
    }
    address.certificates.take_if(|_| !address.url.starts_with("tcp://"));
    Ok(address)
}

pub(super) fn config_dir(environment: &Environment) -> PathBuf {
    let in_home = || Some(environment.home()?.join(".docker"));
    environment.get("DOCKER_CONFIG").map(PathBuf::from).or_else(in_home).unwrap_or_default()
}

/// Docker's socket, or failing that rootless Docker's or Podman's.
fn on_this_machine(environment: &Environment) -> Address {
    let own = environment.get("XDG_RUNTIME_DIR").into_iter();
    let own =
        own.flat_map(|dir| [format!("{dir}/docker.sock"), format!("{dir}/podman/podman.sock")]);
    let mut sockets =
        [DEFAULT_SOCKET.into()].into_iter().chain(own).chain(["/run/podman/podman.sock".into()]);
    let socket = sockets.find(|socket| Path::new(socket).exists());
    Address {
        url: format!("unix://{}", socket.as_deref().unwrap_or(DEFAULT_SOCKET)),
        certificates: None,
    }
}

fn of_context(environment: &Environment) -> Result<Option<Address>, SandboxError> {
    let folder = config_dir(environment);
    let config = read(&folder.join("config.json"));
    let name = environment.get("DOCKER_CONTEXT").or(config["currentContext"].as_str());
    let Some(name) = name.filter(|name| !matches!(*name, "" | "default")) else { return Ok(None) };

    let id = crate::text::hex(&Sha256::digest(name));
    let meta = read(&folder.join("contexts/meta").join(&id).join("meta.json"));
    let missing = || SandboxError::NoEngine {
        address: format!("the context {name:?}"),
        reason: "there is no such context".into(),
    };
    let url = meta["Endpoints"]["docker"]["Host"].as_str().ok_or_else(missing)?;
    let certificates = folder.join("contexts/tls").join(id).join("docker");
    Ok(Some(Address {
        url: url.to_owned(),
        certificates: certificates.exists().then_some(certificates),
    }))
}

/// As for `docker`, a file that cannot be read has no settings.
fn read(path: &Path) -> Value {
    std::fs::read(path)
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default()
}
