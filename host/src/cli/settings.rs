//! Puts the flags together with `cofferdam.toml`.

use cofferdam::agent::{self, Agent};
use cofferdam::{Config, ConfigError, Environment, RunOptions, Runner};

use super::args::{AgentArgs, Common};
use super::progress;

pub(super) struct Settings {
    /// With the file's options as its defaults.
    pub(super) runner: Runner,
    pub(super) options: RunOptions,
    pub(super) agent: &'static dyn Agent,
    pub(super) model: Option<String>,
}

pub(super) fn runner(environment: &Environment) -> Runner {
    Runner::new(environment.clone()).on_progress(progress::display())
}

pub(super) fn gather(
    environment: &Environment,
    common: Common,
    agent: AgentArgs,
) -> Result<Settings, ConfigError> {
    let config = match &common.config {
        None => Config::find(environment)?,
        Some(path) if path.as_os_str() == "none" => Config::default(),
        Some(path) => Config::load(path, environment)?,
    };
    let mut options = common.options;
    // Not in clap, whose errors quote the whole argument.
    for assignment in &common.assignments {
        let (name, value) = match assignment.split_once('=') {
            Some(assigned) => assigned,
            None => (assignment.as_str(), environment.require(assignment)?),
        };
        options.env.insert(name.to_owned(), value.into());
    }
    Ok(Settings {
        runner: runner(environment).with_defaults(config.options),
        options,
        agent: agent
            .agent
            .or(config.agent)
            .as_deref()
            .map_or(Ok(agent::BUILT_IN[0]), agent::by_name)?,
        model: agent.model.or(config.model),
    })
}
