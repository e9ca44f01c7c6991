//! The life of a run: start the sandbox, copy in, run, bring the changes back, clean up.

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use cofferdam_protocol::client;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use humantime::format_rfc3339_millis;
use tokio_util::sync::CancellationToken;

use super::credentials::Credentials;
use super::supervise::supervise;
use super::verdict::{self, Evidence};
use super::work::{Work, folder_fault};
use super::{RunOptions, variables};
use crate::context::Context;
use crate::gateway::{Gateway, Script, Upstream};
use crate::result::{ErrorKind, RunError, SandboxReport};
use crate::run_folder::RunFolder;
use crate::sandbox::{Sandbox, layout};
use crate::workspace::{self, Copied, Fetched, Guarded, Settled, WorkspaceError};
use crate::{ConfigError, Progress, RunResult};

/// A request that has passed every check.
pub(super) struct Job {
    context: Context,
    options: RunOptions,
    workspace: Option<PathBuf>,
    credentials: Credentials,
    upstream: Option<Upstream>,
    folder: Arc<RunFolder>,
    began: Instant,
    result: RunResult,
}

impl Job {
    pub(super) fn prepare(context: &Context, options: RunOptions) -> Result<Self, ConfigError> {
        options.validate()?;
        let environment = &context.environment;
        let workspace = options.workspace.resolve(environment)?;
        let credentials =
            Credentials::gather(environment, variables::gather(&options, environment)?);
        let upstream = match &options.script {
            Some(path) => Some(Upstream::Script(Script::load(path)?)),
            None => credentials.provider(environment)?.map(Box::new).map(Upstream::Provider),
        };
        let mut result = RunResult::begin();
        result.scripted = options.script.is_some();
        let folder = RunFolder::new(
            environment,
            options.out.as_deref(),
            &result.run_id,
            credentials.scrubber.clone(),
        )?;
        let (context, folder) = (context.clone(), Arc::new(folder));
        Ok(Self {
            context,
            options,
            workspace,
            credentials,
            upstream,
            folder,
            began: Instant::now(),
            result,
        })
    }

    pub(super) fn has_model(&self) -> bool {
        self.upstream.is_some()
    }

    pub(super) fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    pub(super) fn folder(&self) -> &Arc<RunFolder> {
        &self.folder
    }

    pub(super) fn blank_result(&self) -> RunResult {
        self.result.clone()
    }

    pub(super) async fn run(mut self, mut work: impl Work, cancel: CancellationToken) -> RunResult {
        // Unwinding drops the sandbox, which removes its container.
        let outcome = AssertUnwindSafe(self.in_sandbox(&mut work, &cancel)).catch_unwind().await;
        let panicked = || {
            RunError::new(ErrorKind::Host, "the host panicked, which is a bug: please report it")
        };
        if let Err(error) = outcome.unwrap_or_else(|_| Err(panicked())) {
            self.result.cut_short(error);
        }
        if let Err(error) = work.conclude(&mut self.result) {
            self.result.fail(error);
        }
        self.close()
    }

    async fn in_sandbox(
        &mut self,
        work: &mut impl Work,
        cancel: &CancellationToken,
    ) -> Result<(), RunError> {
        let package = work.package();
        let starting = Sandbox::start(&self.context, &self.options.sandbox, package.as_ref());
        let started = cancel.run_until_cancelled(starting).await;
        (self.context.on_progress)(Progress::Done);
        let sandbox = started.ok_or_else(verdict::cancelled)??;
        self.result.sandbox = Some(SandboxReport {
            image: sandbox.image().into(),
            limits: sandbox.report().limits,
            usage: Default::default(),
        });

        let fetched = self.use_sandbox(&sandbox, work, cancel).await;
        let settling = async {
            let settling =
                fetched?.map(|fetched| fetched.settle(self.options.read_only, self.folder.clone()));
            Ok::<_, RunError>(OptionFuture::from(settling).await)
        };
        let (closed, settled) = tokio::join!(sandbox.close(), settling);
        self.result.warnings.extend(closed.err().map(|error| error.to_string()));
        if let Some(Settled { report, fault, warnings }) = settled? {
            self.result.workspace = Some(report);
            self.result.warnings.extend(warnings);
            fault
                .into_iter()
                .for_each(|fault| self.result.fail(RunError::new(ErrorKind::Workspace, fault)));
        }
        Ok(())
    }

    /// Everything that needs the container. The files are collected however the process ended.
    async fn use_sandbox(
        &mut self,
        sandbox: &Sandbox,
        work: &mut impl Work,
        cancel: &CancellationToken,
    ) -> Result<Option<Fetched>, RunError> {
        let copied = match cancel
            .run_until_cancelled(self.copy_in(sandbox))
            .await
            .ok_or_else(verdict::cancelled)?
        {
            Ok(copied) => copied,
            Err(error) => return Err(workspace_fault(sandbox, error).await),
        };
        self.result.workspace = copied.as_ref().map(Copied::report);

        match self.execute(sandbox, work, cancel).await {
            Ok(()) => {}
            Err(client::Error::SpawnFailed { reason, message }) => {
                return Err(work.not_started(reason, &message));
            }
            Err(error) => return Err(sandbox.explain(error).await.into()),
        }
        let Some(copied) = copied else { return Ok(None) };
        match copied.fetch(sandbox.client()).await {
            Ok(fetched) => Ok(Some(fetched)),
            Err(error) => Err(workspace_fault(sandbox, error).await),
        }
    }

    async fn copy_in(&self, sandbox: &Sandbox) -> Result<Option<Copied>, WorkspaceError> {
        let Some(root) = &self.workspace else { return Ok(None) };
        let environment = &self.context.environment;
        let own_folders = [environment.cache_dir(), environment.state_dir()].into_iter().flatten();
        // The file itself may be a link, which is guarded too.
        let in_real_folder = |file: &PathBuf| {
            Some(
                std::path::absolute(file)
                    .ok()?
                    .parent()?
                    .canonicalize()
                    .ok()?
                    .join(file.file_name()?),
            )
        };
        let env_files = &self.options.env_files;
        let guarded = Guarded {
            keys: self.credentials.model_keys.clone(),
            distinctive_keys: self.credentials.distinctive_model_keys.clone(),
            own_folders: own_folders
                .map(|folder| folder.canonicalize().unwrap_or(folder))
                .collect(),
            settings: self
                .options
                .script
                .iter()
                .chain(env_files)
                .filter_map(in_real_folder)
                .collect(),
            env_files: env_files.iter().filter_map(|file| file.canonicalize().ok()).collect(),
        };
        workspace::copy_in(&self.context, sandbox.client(), root, guarded).await.map(Some)
    }

    async fn execute(
        &mut self,
        sandbox: &Sandbox,
        work: &mut impl Work,
        cancel: &CancellationToken,
    ) -> Result<(), client::Error> {
        let client = sandbox.client();
        let gateway = match self.upstream.take() {
            Some(upstream) => {
                Some(Gateway::open(client, upstream, self.credentials.placeholder.clone()).await?)
            }
            None => None,
        };
        let endpoint = gateway.as_ref().map(Gateway::endpoint);
        let mut spawn = work.spawn(endpoint);
        spawn.cwd.get_or_insert_with(|| layout::WORKSPACE.into());
        // Git's last resort for an author. The user's global configuration is not in the sandbox.
        spawn.env.entry("EMAIL".into()).or_insert_with(|| "agent@cofferdam.invalid".into());
        spawn.env.extend(self.credentials.for_sandbox(endpoint));

        let ending =
            supervise(client, client.spawn(spawn).await?, work, &self.options, cancel).await?;
        let provider_fault = gateway.and_then(Gateway::close);
        let report = client.inspect().await?;
        self.result.sandbox.iter_mut().for_each(|sandbox| sandbox.usage = report.usage);
        verdict::decide(
            Evidence { ending, sandbox: &report, provider_fault },
            work,
            &self.options,
            &mut self.result,
        );
        Ok(())
    }

    fn close(mut self) -> RunResult {
        let result = &mut self.result;
        if result.scripted {
            result.report.cost_usd = None;
            result.report.per_model_usage.values_mut().for_each(|usage| usage.cost_usd = None);
        }
        result.ended_at = format_rfc3339_millis(SystemTime::now()).to_string();
        result.duration_s = self.began.elapsed().as_secs_f64();
        result.run_dir = self.folder.path().map(PathBuf::from);
        result.texts_from_outside().for_each(|text| self.credentials.scrubber.in_place(text));
        if result.run_dir.is_some()
            && let Err(error) = self.folder.save(result)
        {
            result.fail(folder_fault(error));
        }
        self.result
    }
}

async fn workspace_fault(sandbox: &Sandbox, error: WorkspaceError) -> RunError {
    match error {
        WorkspaceError::Bridge(error @ client::Error::Disconnected(_)) => {
            sandbox.explain(error).await.into()
        }
        WorkspaceError::Overgrown => RunError::new(ErrorKind::Limit, error),
        WorkspaceError::Occupied(_) => RunError::new(ErrorKind::Image, error),
        _ => RunError::new(ErrorKind::Workspace, error),
    }
}
