//! Every signal is blocked and read from a descriptor, which tells who sent it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::libc;
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::fd::register;

pub(crate) enum Notice {
    ChildChanged,
    Stop,
}

pub(crate) struct Signals {
    source: SignalFd,
    ready: AsyncFd<OwnedFd>,
}

impl Signals {
    pub(crate) fn take_over() -> io::Result<Self> {
        let all = SigSet::all();
        all.thread_block()?;
        let source = SignalFd::with_flags(&all, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self { ready: register(source.as_fd().try_clone_to_owned()?)?, source })
    }

    /// The next signal that matters. Safe to cancel.
    pub(crate) async fn next(&self) -> io::Result<Notice> {
        loop {
            let read = |_: &OwnedFd| {
                self.source.read_signal()?.ok_or_else(|| io::ErrorKind::WouldBlock.into())
            };
            let info = self.ready.async_io(Interest::READABLE, read).await?;
            match info.ssi_signo.cast_signed() {
                libc::SIGCHLD => return Ok(Notice::ChildChanged),
                libc::SIGTERM | libc::SIGINT | libc::SIGHUP if from_outside(&info) => {
                    return Ok(Notice::Stop);
                }
                _ => {}
            }
        }
    }
}

/// A sender outside the PID namespace, such as `docker stop`, shows as process 0. A process inside
/// can claim that id through `rt_sigqueueinfo`, but the kernel will not let it claim `SI_USER`.
/// A bridge that is not PID 1 has no inside, and obeys anyone.
fn from_outside(info: &siginfo) -> bool {
    std::process::id() != 1 || (info.ssi_pid == 0 && info.ssi_code == libc::SI_USER)
}
