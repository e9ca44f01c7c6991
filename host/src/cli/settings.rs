//! Puts the flags together with `cofferdam.toml`.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value};

use crate::agent::{Agent, merge};
use crate::{Config, ConfigError, Environment, RunOptions, Runner};

use super::args::{AgentArgs, Common};

pub(super) struct Settings {
    /// With the file's options as its defaults.
    pub(super) runner: Runner,
    pub(super) options: RunOptions,
    pub(super) agent: &'static dyn Agent,
}

pub(super) fn gather(
    runner: &Runner,
    environment: &Environment,
    common: Common,
    agent: AgentArgs,
) -> Result<Settings, ConfigError> {
    let config = config(common.config.as_deref(), environment)?;
    let mut options = common.options;
    options.telemetry.trace_metadata = named("--trace-metadata", &common.metadata)?;
    // Not in clap, whose errors quote the whole argument.
    for assignment in &common.assignments {
        let (name, value) = match assignment.split_once('=') {
            Some(assigned) => assigned,
            None => (assignment.as_str(), environment.require(assignment)?),
        };
        options.env.insert(name.to_owned(), value.into());
    }
    options.agent = agent.options;
    options.agent.fields = named("--field", &agent.fields)?;
    for setting in &agent.settings {
        let (key, value) = sides("--agent-setting", setting)?;
        let nest = |value, name: &str| Value::Object(Map::from_iter([(name.to_owned(), value)]));
        if let Value::Object(nested) =
            key.rsplit('.').fold(value.parse().unwrap_or_else(|_| value.into()), nest)
        {
            merge(&mut options.agent.agent_settings, nested);
        }
    }
    let agent =
        agent.agent.or(config.agent).map_or(Ok(runner.agents()[0]), |name| runner.agent(&name))?;
    Ok(Settings { runner: runner.clone().with_defaults(config.options), options, agent })
}

pub(super) fn config(
    flag: Option<&Path>,
    environment: &Environment,
) -> Result<Config, ConfigError> {
    match flag {
        None => Config::find(environment),
        Some(path) if path.as_os_str() == "none" => Ok(Config::default()),
        Some(path) => Config::load(path, environment),
    }
}

pub(super) fn named(
    option: &'static str,
    assignments: &[String],
) -> Result<BTreeMap<String, String>, ConfigError> {
    assignments
        .iter()
        .map(|it| sides(option, it).map(|(name, value)| (name.into(), value.into())))
        .collect()
}

fn sides<'a>(option: &'static str, assignment: &'a str) -> Result<(&'a str, &'a str), ConfigError> {
    let sides = assignment.split_once('=').filter(|(name, _)| !name.is_empty());
    sides.ok_or_else(|| ConfigError::Option {
        option,
        reason: "it takes a name, = and a value".into(),
    })
}
