//! A socket in front of the engine's, which can hold, cut or freeze a connection at a chosen moment.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

pub(crate) enum Then {
    Pass,
    /// Passes it on with one text in place of another of the same length.
    Replace(&'static str, &'static str),
    Cut,
    /// From here on, nothing passes either way, not even the end of the connection.
    Freeze,
}

pub(crate) struct Relay {
    /// For `DOCKER_HOST`.
    pub(crate) address: String,
    held: mpsc::Receiver<mpsc::Sender<Then>>,
}

impl Relay {
    /// Holds whatever the host sends that has `trigger` in it.
    pub(crate) fn start(socket: &Path, trigger: &'static str) -> Self {
        let engine =
            std::env::var("DOCKER_HOST").unwrap_or_else(|_| "unix:///var/run/docker.sock".into());
        let engine = engine
            .strip_prefix("unix://")
            .expect("the tests need an engine on a unix socket")
            .to_owned();
        let listener = UnixListener::bind(socket).unwrap();
        std::fs::set_permissions(socket, PermissionsExt::from_mode(0o600)).unwrap();
        let (hold, held) = mpsc::channel();
        thread::spawn(move || {
            for host in listener.incoming().flatten() {
                let (engine, frozen, hold) = (
                    UnixStream::connect(&engine).unwrap(),
                    Arc::new(AtomicBool::new(false)),
                    hold.clone(),
                );
                let back = (engine.try_clone().unwrap(), host.try_clone().unwrap(), frozen.clone());
                thread::spawn(move || pump(&back.0, &back.1, &back.2, |_| Then::Pass));
                thread::spawn(move || {
                    pump(&host, &engine, &frozen, |bytes| {
                        let (decide, decision) = mpsc::channel();
                        let is_held = String::from_utf8_lossy(bytes).contains(trigger)
                            && hold.send(decide).is_ok();
                        if is_held { decision.recv().unwrap_or(Then::Pass) } else { Then::Pass }
                    });
                });
            }
        });
        Self { address: format!("unix://{}", socket.display()), held }
    }

    /// Waits for the trigger, and decides what becomes of it. Later ones pass.
    pub(crate) fn when_held(self, decide: impl FnOnce() -> Then) {
        let held = self.held.recv().expect("the relay lives as long as the process");
        held.send(decide()).unwrap();
    }
}

fn pump(
    mut from: &UnixStream,
    mut to: &UnixStream,
    frozen: &AtomicBool,
    decide: impl Fn(&[u8]) -> Then,
) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let mut bytes = buffer[..count].to_vec();
        match decide(&bytes) {
            Then::Pass => {}
            Then::Replace(old, new) => {
                bytes = String::from_utf8(bytes).unwrap().replace(old, new).into_bytes()
            }
            Then::Cut => {
                return [from, to].iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
            }
            Then::Freeze => frozen.store(true, Ordering::SeqCst),
        }
        if !frozen.load(Ordering::SeqCst) && to.write_all(&bytes).is_err() {
            break;
        }
    }
    if !frozen.load(Ordering::SeqCst) {
        let _ = to.shutdown(Shutdown::Write);
    }
}
