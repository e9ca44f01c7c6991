//! One run: a sandbox, a gateway and an agent or command, from a request to a result.

mod agent_work;
mod command_work;
mod config;
mod credentials;
mod doctor;
mod env_file;
mod job;
mod lines;
mod options;
mod request;
mod setup;
mod supervise;
mod upkeep;
mod variables;
mod verdict;
mod work;

use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::agent::{Agent, Task};
use crate::context::Context;
use crate::result::{ErrorKind, RunError};
use crate::sandbox::{Sandbox, SandboxError, SandboxOptions, Spec};
use crate::withheld::Withheld;
use crate::{ConfigError, Environment, Message, Progress, RunResult};
use agent_work::AgentWork;
use command_work::CommandWork;
pub use command_work::Stdio;
pub use config::Config;
use job::Job;
pub use options::RunOptions;
use request::Request;

/// Messages that may wait for a slow reader. Beyond these the agent waits too.
const QUEUED_MESSAGES: usize = 16;

/// Starts runs. It is cheap to clone, and its runs may overlap. It needs a tokio runtime.
#[derive(Clone)]
pub struct Runner {
    context: Context,
    defaults: Arc<RunOptions>,
}

impl Runner {
    /// A runner that takes its keys, engine and folders from this environment.
    pub fn new(environment: Environment) -> Self {
        Self { context: Context::new(environment), defaults: Arc::default() }
    }

    /// Sets the options that each run's own go [over](RunOptions::over), such as a [`Config`]'s.
    #[must_use]
    pub fn with_defaults(self, defaults: RunOptions) -> Self {
        Self { defaults: Arc::new(defaults), ..self }
    }

    /// Is told of slow steps before a run starts, such as building an image.
    #[must_use]
    pub fn on_progress(mut self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.context.on_progress = Arc::new(callback);
        self
    }

    /// Starts an agent on a task. Whatever goes wrong after this returns is in the result.
    pub fn run(
        &self,
        agent: &dyn Agent,
        task: &Task,
        options: RunOptions,
    ) -> Result<Run, ConfigError> {
        if task.prompt.trim().is_empty() {
            return Err(ConfigError::Option { option: "the prompt", reason: "it is empty".into() });
        }
        if task
            .model
            .as_deref()
            .is_some_and(|model| model.is_empty() || model.contains(char::is_control))
        {
            return Err(ConfigError::Option {
                option: "the model",
                reason: "it must be a model's name".into(),
            });
        }
        let request = self.request(options)?;
        let plan = request.plan(&self.context.environment, Some((agent, task.model.as_deref())))?;
        let job = Job::new(&self.context, request, plan)?;
        let session = agent
            .prepare(&Task { prompt: job.credentials().conceal(&task.prompt), ..task.clone() })?;
        job.folder().claim()?;
        let (sender, messages) = mpsc::channel(QUEUED_MESSAGES);
        let work = AgentWork::new(agent, session, job.folder().clone(), sender);
        Ok(Run::spawn(job, work, messages))
    }

    /// Starts one command in the same kind of sandbox. Its run has no messages.
    pub fn exec(
        &self,
        argv: Vec<String>,
        stdio: Stdio,
        options: RunOptions,
    ) -> Result<Run, ConfigError> {
        if argv.is_empty() || argv.iter().any(|argument| argument.contains('\0')) {
            return Err(ConfigError::Option {
                option: "the command",
                reason: "it needs a program, and can hold no NUL".into(),
            });
        }
        let request = self.request(options)?;
        let keeps_logs = request.options.out.is_some();
        let plan = request.plan(&self.context.environment, None)?;
        let job = Job::new(&self.context, request, plan)?;
        if keeps_logs {
            job.folder().claim()?;
        }
        let argv = argv.iter().map(|argument| job.credentials().conceal(argument)).collect();
        let work = CommandWork::new(argv, stdio, keeps_logs.then(|| job.folder().clone()));
        Ok(Run::spawn(job, work, mpsc::channel(1).1))
    }

    /// Starts a bare sandbox, with no workspace and no gateway, to drive through its client.
    pub async fn sandbox(&self, options: &SandboxOptions) -> Result<Sandbox, SandboxError> {
        let spec = Spec::new(options.clone(), &self.defaults.sandbox, None, Withheld::none())?;
        spec.warnings.iter().cloned().map(Progress::Warning).for_each(&*self.context.on_progress);
        Sandbox::start(&self.context, &spec, None).await
    }

    fn request(&self, options: RunOptions) -> Result<Request, ConfigError> {
        Request::new(&self.context.environment, options, &self.defaults)
    }
}

/// A run in progress: a stream of messages, and then a result.
///
/// Dropping it cancels the run, which winds down in the background and still saves its result.
#[must_use = "dropping a run cancels it"]
pub struct Run {
    messages: mpsc::Receiver<Message>,
    task: JoinHandle<RunResult>,
    cancel: DropGuard,
    /// The result, should the task itself be lost.
    blank: RunResult,
}

impl Run {
    fn spawn(job: Job, work: impl work::Work, messages: mpsc::Receiver<Message>) -> Self {
        let (cancel, blank) = (CancellationToken::new(), job.blank_result());
        Self {
            messages,
            task: tokio::spawn(job.run(work, cancel.clone())),
            cancel: cancel.drop_guard(),
            blank,
        }
    }

    /// The next message, or `None` when the run is over. Safe to cancel.
    pub async fn next(&mut self) -> Option<Message> {
        self.messages.recv().await
    }

    /// Stops the agent. Its work so far is written back, and the result is partial.
    pub fn cancel(&self) {
        self.cancel.token().cancel();
    }

    /// Cancels the run from elsewhere.
    pub fn canceller(&self) -> Canceller {
        Canceller(self.cancel.token().clone())
    }

    /// Waits for the end, skipping any unread messages. By then the container is gone.
    pub async fn finish(self) -> RunResult {
        let Self { messages, task, cancel: _cancel_if_dropped, mut blank } = self;
        drop(messages);
        task.await.unwrap_or_else(|error| {
            blank.cut_short(RunError::new(
                ErrorKind::Host,
                format_args!("the run was lost: {error}"),
            ));
            blank
        })
    }
}

impl futures_util::Stream for Run {
    type Item = Message;

    fn poll_next(
        mut self: Pin<&mut Self>,
        cx: &mut std::task::Context<'_>,
    ) -> Poll<Option<Message>> {
        self.messages.poll_recv(cx)
    }
}

/// Cancels one run.
#[derive(Debug, Clone)]
pub struct Canceller(CancellationToken);

impl Canceller {
    /// As [`Run::cancel`].
    pub fn cancel(&self) {
        self.0.cancel();
    }
}
