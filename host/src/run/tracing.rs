//! What a runner does for telemetry beside its runs.

use super::credentials::Credentials;
use super::{RunOptions, Runner};
use crate::secret::Scrubber;
use crate::telemetry::{Destination, Outlet, Score, Tracker, Undelivered};
use crate::{ConfigError, RunResult};

impl Runner {
    /// Sends traces and scores here, in place of what the variables name. It turns telemetry on, and can
    /// be called for each of several.
    #[must_use]
    pub fn with_destination(mut self, destination: Destination) -> Self {
        self.telemetry.destinations.push(destination);
        self
    }

    /// Queues scores of your own for a run's trace. A run that has none takes none.
    pub fn post_scores(
        &self,
        run: &RunResult,
        scores: impl IntoIterator<Item = Score>,
    ) -> Result<(), ConfigError> {
        self.post_scores_with(run, scores.into_iter().collect(), RunOptions::default())
    }

    pub(crate) fn post_scores_with(
        &self,
        run: &RunResult,
        mut scores: Vec<Score>,
        options: RunOptions,
    ) -> Result<(), ConfigError> {
        if scores.iter().any(|score| !score.value.is_finite() || score.name.trim().is_empty()) {
            return Err(ConfigError::Option {
                option: "a score",
                reason: "it needs a name and a finite number".into(),
            });
        }
        if run.trace_id.is_none() || scores.is_empty() {
            return Ok(());
        }
        let mut options = self.for_afterwards(options);
        options.telemetry.telemetry = Some(true);
        let (scrubber, outlet) = self.channels(&options)?;
        for Score { name, comment, .. } in &mut scores {
            comment.iter_mut().chain([name]).for_each(|text| _ = scrubber.in_place(text));
        }
        outlet.inspect(|outlet| outlet.post(run, scores, None));
        Ok(())
    }

    /// Waits until all that this runner has traced or posted has arrived, or its deadline has passed.
    pub async fn flush(&self) -> Result<(), Undelivered> {
        self.telemetry.flush().await
    }

    /// Flushes, and lets go of its exporters. Each ends with its last runner. Call it before the process exits.
    pub async fn shutdown(&self) -> Result<(), Undelivered> {
        self.telemetry.shutdown().await
    }

    /// Of these options and the defaults, what work on a finished run needs: keys, secrets and telemetry.
    /// The job that does it may lack the secrets that the run had.
    pub(crate) fn for_afterwards(&self, options: RunOptions) -> RunOptions {
        let (mut defaults, environment) =
            (RunOptions::clone(&self.defaults), &self.context.environment);
        defaults.env_files.iter_mut().for_each(|files| files.retain(|file| file.exists()));
        defaults.env_from_host.retain(|_, source| environment.get(source).is_some());
        let RunOptions { env_files, env, env_from_host, unset_env, telemetry, redactors, .. } =
            defaults;
        options.over(&RunOptions {
            env_files,
            env,
            env_from_host,
            unset_env,
            telemetry,
            redactors,
            ..RunOptions::default()
        })
    }

    /// The MLflow server at `url`, or else the one that the variables name.
    pub(crate) fn tracker(
        &self,
        options: &RunOptions,
        url: Option<&str>,
        experiment: &str,
    ) -> Result<Option<Tracker>, ConfigError> {
        let credentials =
            Credentials::gather(&self.context.environment, options, &self.telemetry.destinations)?;
        Tracker::find(url, experiment, &credentials.variables(&self.context.environment))
    }

    /// What a run with these merged options would scrub, and where its telemetry would go.
    pub(crate) fn channels(
        &self,
        options: &RunOptions,
    ) -> Result<(Scrubber, Option<Outlet>), ConfigError> {
        let credentials =
            Credentials::gather(&self.context.environment, options, &self.telemetry.destinations)?;
        let outlet = self.telemetry.open(
            &options.telemetry,
            &credentials.variables(&self.context.environment),
            &credentials.keys.all,
        )?;
        Ok((credentials.keys.all, outlet))
    }
}
