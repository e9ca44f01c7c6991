//! Where traces go: as code or the usual variables name it, and then as checked addresses and headers.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::ValueEnum;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use schemars::JsonSchema;

use crate::environment::Variables;
use crate::secret::{is_sensitive_name, looks_random, url_password};
use crate::{ConfigError, Secret};

const OTLP_HEADERS: [&str; 2] = ["OTEL_EXPORTER_OTLP_TRACES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"];

/// A kind of destination.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, JsonSchema)]
#[schemars(rename_all = "lowercase")]
#[allow(missing_docs, reason = "each is its name")]
pub enum Product {
    Langfuse,
    Mlflow,
    Otlp,
}

crate::value::as_in_flags!(choice: Product);

/// A destination that is given in code, to [`Runner::with_destination`](crate::Runner::with_destination).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Destination {
    /// A Langfuse project.
    Langfuse {
        /// Such as `https://cloud.langfuse.com`.
        base_url: String,
        /// Its public key.
        public_key: String,
        /// Its secret key.
        secret_key: Secret,
    },
    /// An MLflow tracking server.
    Mlflow {
        /// Its address.
        tracking_url: String,
        /// What the traces belong to.
        experiment: Experiment,
        /// Such as `authorization` and `x-mlflow-run-id`.
        headers: BTreeMap<String, Secret>,
    },
    /// Any receiver of OTLP as protobuf over HTTP.
    Otlp {
        /// The whole address, usually ending in `/v1/traces`.
        traces_url: String,
        /// Sent with each request.
        headers: BTreeMap<String, Secret>,
    },
}

/// An experiment in MLflow.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Experiment {
    /// One that exists. The default one is `0`.
    Id(String),
    /// It is made if it is missing.
    Name(String),
}

/// It has no `Debug`: its address can hold a password.
#[derive(Clone, PartialEq)]
pub(super) struct Target {
    pub(super) product: Product,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) experiment: Option<Experiment>,
}

impl Product {
    pub(super) fn name(self) -> &'static str {
        ["Langfuse", "MLflow", "the OTLP collector"][self as usize]
    }

    fn needs(self) -> &'static str {
        [
            "LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY",
            "MLFLOW_TRACKING_URI",
            "OTEL_EXPORTER_OTLP_ENDPOINT",
        ][self as usize]
    }

    fn find(self, variables: &Variables<'_>) -> Result<Option<Destination>, ConfigError> {
        [langfuse, mlflow, otlp][self as usize](variables)
    }
}

/// Those given in code, or else all that the variables name. Each that is `wanted` must be there.
pub(super) fn choose(
    given: &[Destination],
    wanted: Option<&[Product]>,
    variables: &Variables<'_>,
) -> Result<Vec<Target>, ConfigError> {
    let products = Product::value_variants()
        .iter()
        .filter(|it| wanted.is_none_or(|wanted| wanted.contains(it)));
    let mut destinations = given.to_vec();
    for product in products.clone().filter(|_| given.is_empty()) {
        destinations.extend(product.find(variables)?);
    }
    let mut targets =
        destinations.iter().map(Destination::target).collect::<Result<Vec<_>, _>>()?;
    targets.retain(|target| products.clone().any(|&it| it == target.product));
    let missing: Vec<_> = products
        .filter(|&&it| !targets.iter().any(|target| target.product == it))
        .map(|it| it.needs())
        .collect();
    if targets.is_empty() || (wanted.is_some() && !missing.is_empty()) {
        let needed = missing.join(if wanted.is_some() { ", and " } else { ", or " });
        return Err(refuse(if missing.is_empty() {
            "telemetry_to names nothing".into()
        } else {
            format!("set {needed}")
        }));
    }
    Ok(targets)
}

/// The credentials of every destination, in use or not.
pub(crate) fn secrets(variables: &Variables<'_>, given: &[Destination]) -> Vec<Secret> {
    let of_headers = |headers: &BTreeMap<String, Secret>| -> Vec<Secret> {
        let is_secret = |name: &str, value: &str| {
            name.eq_ignore_ascii_case("authorization")
                || is_sensitive_name(name)
                || looks_random(value)
        };
        let secret = headers.iter().filter(|(name, value)| is_secret(name, value.expose()));
        secret
            .filter_map(|(_, value)| value.expose().rsplit(' ').next())
            .map(Secret::from)
            .collect()
    };
    let listed =
        OTLP_HEADERS.iter().filter_map(|name| variables.get(name)).flat_map(pairs).flatten();
    let mut secrets: Vec<_> =
        listed.flat_map(|(name, value)| of_headers(&[(name, value.into())].into())).collect();
    for destination in given {
        let (url, own) = match destination {
            Destination::Langfuse { base_url, secret_key, .. } => {
                (base_url, vec![secret_key.clone()])
            }
            Destination::Mlflow { tracking_url: url, headers, .. }
            | Destination::Otlp { traces_url: url, headers } => (url, of_headers(headers)),
        };
        secrets.extend(own.into_iter().chain(url_password(url).map(Secret::from)));
    }
    secrets
}

impl Destination {
    pub(super) fn target(&self) -> Result<Target, ConfigError> {
        let (product, url, headers, experiment) = match self {
            Self::Langfuse { base_url, public_key, secret_key } => {
                // Without the second, data can be ten minutes late.
                let headers = [
                    basic(public_key, secret_key.expose()),
                    ("x-langfuse-ingestion-version".into(), "4".into()),
                ];
                (Product::Langfuse, base_url, &headers.into(), None)
            }
            Self::Mlflow { tracking_url, experiment, headers } => {
                (Product::Mlflow, tracking_url, headers, Some(experiment.clone()))
            }
            Self::Otlp { traces_url, headers } => (Product::Otlp, traces_url, headers, None),
        };
        let name = product.name();
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            refuse(format!("the address of {name} must start with http:// or https://"))
        })?;
        let header = |(name, value): (&String, &Secret)| {
            let mut value = HeaderValue::from_str(value.expose()).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::try_from(name).ok()?, value))
        };
        let headers = headers.iter().map(header).collect::<Option<_>>();
        let headers = headers.ok_or_else(|| {
            refuse(format!("a header or key for {name} has a character that HTTP forbids"))
        })?;
        Ok(Target { product, url, headers, experiment })
    }
}

fn langfuse(variables: &Variables<'_>) -> Result<Option<Destination>, ConfigError> {
    let names = ["LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY"];
    let base_url = variables
        .first_of(&["LANGFUSE_BASE_URL", "LANGFUSE_HOST"])
        .map_or("https://cloud.langfuse.com", |it| it.1);
    match names.map(|name| variables.get(name)) {
        [Some(public), Some(secret)] => Ok(Some(Destination::Langfuse {
            base_url: base_url.into(),
            public_key: public.into(),
            secret_key: secret.into(),
        })),
        [None, None] => Ok(None),
        [public, _] => {
            Err(refuse(format!("Langfuse needs {} too", names[usize::from(public.is_some())])))
        }
    }
}

fn mlflow(variables: &Variables<'_>) -> Result<Option<Destination>, ConfigError> {
    Ok(variables.get("MLFLOW_TRACKING_URI").map(|url| mlflow_at(url, None, variables)))
}

/// With the variables' login, and their experiment unless one is named.
pub(super) fn mlflow_at(
    url: &str,
    experiment: Option<&str>,
    variables: &Variables<'_>,
) -> Destination {
    let get = |name: &str| variables.get(&format!("MLFLOW_{name}"));
    let login = get("TRACKING_USERNAME")
        .zip(get("TRACKING_PASSWORD"))
        .map(|(user, password)| basic(user, password));
    let login = login.or(get("TRACKING_TOKEN")
        .map(|token| ("authorization".into(), format!("Bearer {token}").into())));
    let run = get("RUN_ID").map(|id| ("x-mlflow-run-id".into(), id.into()));
    let experiment = match (experiment, get("EXPERIMENT_ID"), get("EXPERIMENT_NAME")) {
        (Some(name), ..) | (_, None, Some(name)) => Experiment::Name(name.into()),
        (_, id, _) => Experiment::Id(id.unwrap_or("0").into()),
    };
    Destination::Mlflow {
        tracking_url: url.into(),
        experiment,
        headers: login.into_iter().chain(run).collect(),
    }
}

fn otlp(variables: &Variables<'_>) -> Result<Option<Destination>, ConfigError> {
    let traces_url = match (
        variables.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"),
        variables.get("OTEL_EXPORTER_OTLP_ENDPOINT"),
    ) {
        (Some(whole), _) => whole.into(),
        (None, Some(base)) => format!("{}/v1/traces", base.trim_end_matches('/')),
        (None, None) => return Ok(None),
    };
    let protocol =
        variables.first_of(&["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"]);
    if let Some((name, _)) = protocol.filter(|it| !it.1.eq_ignore_ascii_case("http/protobuf")) {
        return Err(ConfigError::variable(
            name,
            "only http/protobuf is spoken, which most collectors take on port 4318",
        ));
    }
    let (name, listed) = variables.first_of(&OTLP_HEADERS).unwrap_or_default();
    let headers = pairs(listed)
        .map(|pair| pair.map(|(name, value)| (name, value.into())))
        .collect::<Option<_>>();
    let headers = headers.ok_or_else(|| {
        ConfigError::variable(name, "it must be NAME=VALUE, with commas between several")
    })?;
    Ok(Some(Destination::Otlp { traces_url, headers }))
}

/// OpenTelemetry's form of a list. An entry that is no pair is `None`.
pub(super) fn pairs(list: &str) -> impl Iterator<Item = Option<(String, String)>> {
    list.split(',').filter(|entry| !entry.trim().is_empty()).map(|entry| {
        let (name, value) = entry.split_once('=')?;
        Some((name.trim().into(), percent_decode_str(value.trim()).decode_utf8_lossy().into()))
    })
}

fn basic(user: &str, password: &str) -> (String, Secret) {
    (
        "authorization".into(),
        format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))).into(),
    )
}

fn refuse(reason: String) -> ConfigError {
    ConfigError::Option { option: "telemetry", reason }
}
