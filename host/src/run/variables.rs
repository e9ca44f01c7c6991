//! Gathers a run's variables from its env files, the host and its options.

use std::collections::BTreeMap;

use super::{RunOptions, env_file};
use crate::{ConfigError, Environment, Secret};

/// The most that Linux passes in one variable, with its name.
const MAX_VARIABLE_BYTES: usize = 128 << 10;

pub(super) struct Gathered {
    pub(super) given: BTreeMap<String, Secret>,
    /// Every value in the env files, also one that is overridden.
    pub(super) from_files: Vec<Secret>,
}

/// Each source wins over the one before: the files in order, forwarded variables, `env`, `unset_env`.
pub(super) fn gather(
    options: &RunOptions,
    environment: &Environment,
) -> Result<Gathered, ConfigError> {
    let (mut variables, mut from_files) = (BTreeMap::new(), Vec::new());
    for path in options.env_files.iter().flatten() {
        for (name, value) in env_file::read(path)? {
            // As in Docker, a bare name that the host does not have is passed over.
            if let Some(value) = value.or_else(|| environment.get(&name).map(Secret::from)) {
                from_files.push(value.clone());
                variables.insert(name, value);
            }
        }
    }
    for name in options
        .forward_env
        .iter()
        .flatten()
        .filter(|name| !options.unset_env.contains(name) && !options.env.contains_key(*name))
    {
        variables.insert(name.clone(), environment.require(name)?.into());
    }
    for (name, source) in
        options.env_from_host.iter().filter(|(name, _)| !options.unset_env.contains(name))
    {
        variables.insert(name.clone(), environment.require(source)?.into());
    }
    variables.extend(options.env.clone());
    variables.retain(|name, _| !options.unset_env.contains(name));
    variables.iter().try_for_each(|(name, value)| check(name, value.expose()))?;
    Ok(Gathered { given: variables, from_files })
}

/// Git's last resort for an author. The user's global configuration is not in a container.
pub(super) fn git_author() -> (String, String) {
    ("EMAIL".into(), "agent@cofferdam.invalid".into())
}

/// Keeps a proxy that the user has passed on from taking the gateway's traffic.
pub(super) fn spare_loopback(env: &mut BTreeMap<String, String>) {
    let is_proxy = |name: &String| {
        ["http_proxy", "https_proxy", "all_proxy"].contains(&name.to_lowercase().as_str())
    };
    if env.keys().any(is_proxy) {
        let others = env.get("no_proxy").or(env.get("NO_PROXY")).filter(|list| !list.is_empty());
        let list = match others {
            Some(all) if all == "*" => all.clone(),
            others => format!(
                "127.0.0.1,localhost{}",
                others.map(|list| format!(",{list}")).unwrap_or_default()
            ),
        };
        env.extend(["no_proxy", "NO_PROXY"].map(|name| (name.into(), list.clone())));
    }
}

fn check(name: &str, value: &str) -> Result<(), ConfigError> {
    if name.is_empty() || name.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control()) {
        Err(ConfigError::variable(
            name,
            "a name is not empty, and holds no '=', space or control character",
        ))
    } else if value.contains('\0') {
        Err(ConfigError::variable(name, "its value holds a NUL"))
    } else if name.len() + value.len() + 2 > MAX_VARIABLE_BYTES {
        Err(ConfigError::variable(name, "it is over Linux's limit of 128 KiB"))
    } else {
        Ok(())
    }
}
