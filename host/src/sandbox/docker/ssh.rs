//! An engine behind `ssh://`, reached as `docker` reaches it: through the user's own `ssh`, with
//! their configuration and known hosts. Each connection is a child that ends when we do.

use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};

use bollard::BollardRequest;
use bollard::errors::Error;
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use crate::Environment;
use crate::secret::MODEL_KEY_VARIABLES;

const STDERR_BYTES: u64 = 1000;

type Body = <BollardRequest as HasBody>::Body;

/// Names the type of bollard's request bodies.
pub(super) trait HasBody {
    type Body;
}

impl<B> HasBody for Request<B> {
    type Body = B;
}

pub(super) struct Ssh {
    arguments: Vec<String>,
    environment: Arc<Environment>,
    /// Kept for further requests, since each new one costs a login.
    connections: Mutex<Vec<SendRequest<Body>>>,
}

impl Ssh {
    pub(super) fn new(url: &str, environment: Arc<Environment>) -> Result<Self, &'static str> {
        const SHAPE: &str = "expected ssh://[USER@]HOST[:PORT][/SOCKET], with no password";
        let url =
            reqwest::Url::parse(url).ok().filter(|url| url.password().is_none()).ok_or(SHAPE)?;
        let mut arguments = ["-T", "-o", "ConnectTimeout=30"].map(String::from).to_vec();
        if !url.username().is_empty() {
            arguments.extend(["-l".into(), url.username().into()]);
        }
        arguments.extend(url.port().into_iter().flat_map(|port| ["-p".into(), port.to_string()]));
        let host = url.host_str().ok_or(SHAPE)?.trim_matches(['[', ']']);
        arguments.extend(["--", host, "docker"].map(String::from));
        if url.path().len() > 1 {
            // The other side's shell reads it.
            let flag = format!("--host=unix://{}", url.path());
            arguments.push(shlex::try_quote(&flag).map_err(|_| SHAPE)?.into_owned());
        }
        arguments.extend(["system", "dial-stdio"].map(String::from));
        Ok(Self { arguments, environment, connections: Mutex::default() })
    }

    pub(super) async fn send(
        self: Arc<Self>,
        mut request: BollardRequest,
    ) -> Result<Response<Incoming>, Error> {
        *request.uri_mut() =
            request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        request.headers_mut().insert(HOST, HeaderValue::from_static("docker"));
        let connections = || self.connections.lock().unwrap_or_else(PoisonError::into_inner);
        let idle = {
            let mut connections = connections();
            connections.retain(|connection| !connection.is_closed());
            connections.iter().position(SendRequest::is_ready).map(|at| connections.swap_remove(at))
        };
        let (mut connection, child) = match idle {
            Some(connection) => (connection, None),
            None => self.dial().await.map(|(connection, child)| (connection, Some(child)))?,
        };
        match (connection.send_request(request).await, child) {
            (Ok(response), child) => {
                connections().push(connection);
                // Its stderr must stay open, and it must be reaped.
                drop(child.map(|child| tokio::spawn(child.wait_with_output())));
                Ok(response)
            }
            (Err(error), Some(child)) if !error.is_user() => Err(last_words(child).await.into()),
            (Err(error), _) => Err(error.into()),
        }
    }

    async fn dial(&self) -> Result<(SendRequest<Body>, Child), Error> {
        let variables =
            self.environment.variables().filter(|(name, _)| !MODEL_KEY_VARIABLES.contains(name));
        let mut command = Command::new("ssh");
        command.args(&self.arguments).env_clear().envs(variables);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Ctrl-C must reach us alone, so that the work can still be fetched. In a session of its
        // own, `ssh` also fails where it would have stopped to prompt.
        #[allow(unsafe_code, reason = "std has no safe way to give a child a session")]
        // SAFETY: `setsid` is one system call, and neither allocates nor locks.
        unsafe {
            command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?))
        };
        let mut child =
            command.spawn().map_err(|error| unreachable(format!("cannot run ssh: {error}")))?;
        let (stdout, stdin) = child.stdout.take().zip(child.stdin.take()).expect("both are piped");
        let (sender, connection) = handshake(TokioIo::new(tokio::io::join(stdout, stdin))).await?;
        tokio::spawn(connection.with_upgrades());
        Ok((sender, child))
    }
}

async fn last_words(mut child: Child) -> io::Error {
    let mut said = Vec::new();
    if let Some(stderr) = child.stderr.take() {
        let _ = stderr.take(STDERR_BYTES).read_to_end(&mut said).await;
    }
    unreachable(format!("ssh ended: {}", String::from_utf8_lossy(&said).trim()))
}

fn unreachable(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::HostUnreachable, reason)
}
