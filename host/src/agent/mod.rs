//! What the host knows of each agent: its files, its command line, and how to read its output.

mod claude_code;

use std::sync::Arc;

use cofferdam_protocol::Spawn;
use serde_json::Value;

pub use crate::gateway::{Dialect, Endpoint, Volatile};
use crate::package::Package;
use crate::result::{AgentReport, RunError};
use crate::sandbox::layout::Layout;
use crate::{ConfigError, Message};
pub use claude_code::ClaudeCode;

/// The agents that come with Cofferdam. The first is the default.
pub const BUILT_IN: &[&dyn Agent] = &[&ClaudeCode];

/// The built-in agent with this name.
pub fn by_name(name: &str) -> Result<&'static dyn Agent, ConfigError> {
    BUILT_IN.iter().copied().find(|agent| agent.name() == name).ok_or_else(|| {
        ConfigError::UnknownAgent {
            name: name.into(),
            known: BUILT_IN.iter().map(|agent| agent.name().into()).collect(),
        }
    })
}

/// What an agent is asked to do.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Task {
    /// The prompt.
    pub prompt: String,
    /// The model. By default, the agent's own choice.
    pub model: Option<String>,
}

impl Task {
    /// A task with the agent's defaults.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), model: None }
    }
}

/// A program that works on a task and prints lines of JSON.
pub trait Agent: Send + Sync {
    /// Its name on the command line and in results.
    fn name(&self) -> &str;

    /// Where its files come from, or `None` if the image has them. They appear in
    /// [`Layout::agent`].
    fn package(&self) -> Option<Package>;

    /// The model API that it calls.
    fn dialect(&self) -> Dialect;

    /// What in its requests a replay must pass over, beside dates and ids.
    fn volatile(&self) -> Volatile {
        Volatile::default()
    }

    /// Prepares one run, or refuses a task that it cannot honour.
    fn prepare(&self, task: &Task) -> Result<Box<dyn Session>, ConfigError>;
}

/// One run of an agent: how to start it, and the state of its parser.
pub trait Session: Send {
    /// The process to start. Its `env` is the agent's defaults, which the user's variables override.
    fn launch(&self, layout: &Layout, model: &Endpoint) -> Launch;

    /// The messages for one line of JSON, whose secrets are already scrubbed. An event that is not
    /// understood should pass through as a system message.
    fn parse(&mut self, event: Arc<Value>) -> Vec<Message>;

    /// Whether the agent has given its result and waits for nothing. One that lingers then is stopped.
    fn is_finished(&self) -> bool;

    /// What the output so far says.
    fn report(&self) -> AgentReport;

    /// The agent's own verdict, or `None` if it has given none. Exit codes mislead.
    fn verdict(&self) -> Option<Result<(), RunError>>;
}

/// How to start an agent.
#[derive(Debug, Clone)]
pub struct Launch {
    /// The process. It starts in the working directory unless it says otherwise.
    pub spawn: Spawn,
    /// Written to its standard input, which is then closed.
    pub stdin: Vec<u8>,
}
