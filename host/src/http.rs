//! The one way to make an HTTP client, so that every request honours proxies and private CAs.

use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{Certificate, ClientBuilder, NoProxy, Proxy};

use crate::Environment;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// How to get out of this machine. Proxy addresses can hold passwords, so it has no `Debug`.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Network {
    pub(crate) http_proxy: Option<String>,
    pub(crate) https_proxy: Option<String>,
    pub(crate) no_proxy: Option<String>,
    /// Certificates to trust beside the system's own, as PEM and as files of it.
    pub(crate) ca: String,
    pub(crate) ca_files: Vec<String>,
}

impl Network {
    pub(crate) fn from_environment(environment: &Environment) -> Self {
        let get = |names: &[&str]| environment.first_of(names).map(str::to_owned);
        Self {
            http_proxy: get(&["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]),
            https_proxy: get(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
            no_proxy: get(&["no_proxy", "NO_PROXY"]),
            ca: String::new(),
            ca_files: get(&["NODE_EXTRA_CA_CERTS"]).into_iter().collect(),
        }
    }

    pub(crate) fn client(&self) -> Result<ClientBuilder, String> {
        let mut pem = self.ca.clone().into_bytes();
        for path in &self.ca_files {
            pem.push(b'\n');
            pem.extend(
                std::fs::read(path).map_err(|error| format!("the CA file {path}: {error}"))?,
            );
        }
        let certificates =
            Certificate::from_pem_bundle(&pem).map_err(|_| "a CA certificate is not valid PEM")?;
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .tls_certs_merge(certificates);
        let direct = self.direct();
        let proxies = [
            self.http_proxy.as_deref().map(Proxy::http),
            self.https_proxy.as_deref().map(Proxy::https),
        ];
        for proxy in proxies.into_iter().flatten() {
            builder =
                builder.proxy(proxy.map_err(describe)?.no_proxy(NoProxy::from_string(&direct)));
        }
        Ok(builder)
    }

    /// For connections that are not a client's own. `None` if a proxy's address cannot be used.
    pub(crate) fn proxies(&self) -> Option<Matcher> {
        let [http, https] =
            [&self.http_proxy, &self.https_proxy].map(|it| it.clone().unwrap_or_default());
        Matcher::builder().http(http).https(https).no(self.direct()).build_strict().ok()
    }

    /// A proxy on another machine cannot reach this one's loopback.
    fn direct(&self) -> String {
        ["localhost,127.0.0.0/8,::1"]
            .into_iter()
            .chain(self.no_proxy.as_deref())
            .collect::<Vec<_>>()
            .join(",")
    }
}

/// How long a server asks its client to wait, up to a minute.
pub(crate) fn retry_after(headers: &hyper::HeaderMap) -> Option<Duration> {
    let seconds: u64 = headers.get("retry-after")?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.min(60)))
}

/// Why a request failed, without its address, which can hold a password.
pub(crate) fn describe(error: reqwest::Error) -> String {
    crate::error::with_causes(&error.without_url())
}
