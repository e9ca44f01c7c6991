//! Whether a run is traced, and under which names. Each field is a flag and a key of `cofferdam.toml`.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::Args;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Product;
use super::destination::pairs;
use crate::environment::Variables;
use crate::value;

const DEFAULT_DEADLINE: Duration = Duration::from_secs(10);

/// A field that is `None` has its default.
#[derive(Debug, Clone, Default, PartialEq, Args, Deserialize, JsonSchema)]
#[command(next_help_heading = "Telemetry", about = None, long_about = None)]
#[serde(default)]
#[non_exhaustive]
pub struct TelemetryOptions {
    /// Send a trace to what the LANGFUSE_, MLFLOW_ and OTEL_EXPORTER_OTLP_ variables name
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub telemetry: Option<bool>,
    /// The same, but only to these
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', ignore_case = true)]
    pub telemetry_to: Option<Vec<Product>>,
    /// How long to wait at the end for it to arrive (default: 10s)
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    #[serde(deserialize_with = "value::duration")]
    #[schemars(with = "Option<String>")]
    pub telemetry_timeout: Option<Duration>,
    /// Leave prompts, replies and the input and output of tools out of spans
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub redact: Option<bool>,
    /// The service (default: OTEL_SERVICE_NAME, or cofferdam)
    #[arg(long, value_name = "NAME")]
    pub service_name: Option<String>,
    /// The trace's name (default: that of its root span)
    #[arg(long, value_name = "NAME")]
    pub trace_name: Option<String>,
    /// Its user
    #[arg(long, value_name = "ID")]
    pub trace_user: Option<String>,
    /// Its session, which groups traces (default: the run's id)
    #[arg(long, value_name = "ID")]
    pub trace_session: Option<String>,
    /// The version of what is tested
    #[arg(long, value_name = "VERSION")]
    pub trace_version: Option<String>,
    /// A tag. Repeatable
    #[arg(long = "trace-tag", value_name = "TAG")]
    pub trace_tags: Option<Vec<String>>,
    /// Further values, by name.
    #[arg(skip)]
    pub trace_metadata: BTreeMap<String, String>,
}

impl TelemetryOptions {
    /// These options, with `defaults` for what they leave open. A list replaces a list, and metadata
    /// merges by name.
    #[must_use]
    pub fn over(self, defaults: &Self) -> Self {
        let defaults = defaults.clone();
        Self {
            telemetry: self
                .telemetry
                .or(self.telemetry_to.is_some().then_some(true))
                .or(defaults.telemetry),
            telemetry_to: self.telemetry_to.or(defaults.telemetry_to),
            telemetry_timeout: self.telemetry_timeout.or(defaults.telemetry_timeout),
            redact: self.redact.or(defaults.redact),
            service_name: self.service_name.or(defaults.service_name),
            trace_name: self.trace_name.or(defaults.trace_name),
            trace_user: self.trace_user.or(defaults.trace_user),
            trace_session: self.trace_session.or(defaults.trace_session),
            trace_version: self.trace_version.or(defaults.trace_version),
            trace_tags: self.trace_tags.or(defaults.trace_tags),
            trace_metadata: defaults
                .trace_metadata
                .into_iter()
                .chain(self.trace_metadata)
                .collect(),
        }
    }

    pub(super) fn deadline(&self) -> Duration {
        self.telemetry_timeout.unwrap_or(DEFAULT_DEADLINE)
    }

    pub(super) fn resource(&self, variables: &Variables<'_>) -> BTreeMap<String, String> {
        let listed =
            variables.get("OTEL_RESOURCE_ATTRIBUTES").into_iter().flat_map(pairs).flatten();
        let named = self.service_name.as_deref().or(variables.get("OTEL_SERVICE_NAME"));
        let service = |name: &str| ("service.name".into(), name.into());
        [service("cofferdam")].into_iter().chain(listed).chain(named.map(service)).collect()
    }
}
