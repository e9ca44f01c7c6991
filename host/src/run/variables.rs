//! Gathers a run's variables from its env files, the host and its options.

use std::collections::BTreeMap;

use super::{RunOptions, env_file};
use crate::{ConfigError, Environment, Secret};

/// The most that Linux passes in one variable, with its name.
const MAX_VARIABLE_BYTES: usize = 128 << 10;

/// Each source wins over the one before: the files in order, forwarded variables, `env`, `unset_env`.
pub(super) fn gather(
    options: &RunOptions,
    environment: &Environment,
) -> Result<BTreeMap<String, Secret>, ConfigError> {
    let mut variables = BTreeMap::new();
    for path in &options.env_files {
        for (name, value) in env_file::read(path)? {
            // As in Docker, a bare name that the host does not have is passed over.
            if let Some(value) = value.or_else(|| environment.get(&name).map(Secret::from)) {
                variables.insert(name, value);
            }
        }
    }
    for name in &options.forward_env {
        let value = environment.get(name).ok_or_else(|| {
            refuse(name, "it is not set here: export it, or pass --env KEY=VALUE")
        })?;
        variables.insert(name.clone(), value.into());
    }
    variables.extend(options.env.clone());
    variables.retain(|name, _| !options.unset_env.contains(name));
    variables.iter().try_for_each(|(name, value)| check(name, value.expose()))?;
    Ok(variables)
}

fn check(name: &str, value: &str) -> Result<(), ConfigError> {
    if name.is_empty() || name.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control()) {
        Err(refuse(name, "a name is not empty, and holds no '=', space or control character"))
    } else if value.contains('\0') {
        Err(refuse(name, "its value holds a NUL"))
    } else if name.len() + value.len() + 2 > MAX_VARIABLE_BYTES {
        Err(refuse(name, "it is over Linux's limit of 128 KiB"))
    } else {
        Ok(())
    }
}

fn refuse(name: &str, reason: &'static str) -> ConfigError {
    // What follows a stray `=` may be the value.
    ConfigError::Variable { name: name.split('=').next().unwrap_or_default().into(), reason }
}
