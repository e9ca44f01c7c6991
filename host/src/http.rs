//! The one way to make an HTTP client, so that every request honours proxies and private CAs.

use std::time::Duration;

use reqwest::{Certificate, ClientBuilder, NoProxy, Proxy};

use crate::Environment;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// How to get out of this machine. Proxy addresses can hold passwords, so it has no `Debug`.
#[derive(Clone, Default)]
pub(crate) struct Network {
    pub(crate) http_proxy: Option<String>,
    pub(crate) https_proxy: Option<String>,
    pub(crate) no_proxy: Option<String>,
    /// Trusted beside the system's own.
    pub(crate) certificates: Vec<Certificate>,
}

impl Network {
    pub(crate) fn from_environment(environment: &Environment) -> Self {
        let get = |names: &[&str]| environment.first_of(names).map(str::to_owned);
        Self {
            http_proxy: get(&["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]),
            https_proxy: get(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
            no_proxy: get(&["no_proxy", "NO_PROXY"]),
            certificates: Vec::new(),
        }
    }

    pub(crate) fn client(&self) -> reqwest::Result<ClientBuilder> {
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .tls_certs_merge(self.certificates.clone());
        // A proxy on another machine cannot reach this one's loopback.
        let direct =
            format!("localhost,127.0.0.0/8,::1,{}", self.no_proxy.as_deref().unwrap_or_default());
        let proxies = [
            self.http_proxy.as_deref().map(Proxy::http),
            self.https_proxy.as_deref().map(Proxy::https),
        ];
        for proxy in proxies.into_iter().flatten() {
            builder =
                builder.proxy(proxy?.no_proxy(NoProxy::from_string(direct.trim_end_matches(','))));
        }
        Ok(builder)
    }
}

/// Why a request failed, without its address, which can hold a password.
pub(crate) fn describe(error: reqwest::Error) -> String {
    crate::error::with_causes(&error.without_url())
}
