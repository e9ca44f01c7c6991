//! A signal cancels the run, which then saves its work and cleans up.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::{Canceller, ConfigError};
use futures_util::stream::{poll_fn, select_all};
use futures_util::{Stream, StreamExt};
use nix::libc;
use tokio::signal::unix::{SignalKind, signal};

use super::{exit, output};

/// CI runners send SIGTERM right after SIGINT, and people press Ctrl-C twice. Only a signal this
/// long after the first gives up the wind-down.
const PATIENCE: Duration = Duration::from_secs(10);

/// The first signal, if one has come.
pub(super) struct Watch(Arc<OnceLock<i32>>);

impl Watch {
    pub(super) fn received(&self) -> Option<i32> {
        self.0.get().copied()
    }
}

/// Starts a run with the handlers already in place, so that no signal can fall between the two.
pub(super) fn guard<T>(
    start: impl FnOnce() -> Result<T, ConfigError>,
    canceller: fn(&T) -> Canceller,
) -> Result<(T, Watch), ConfigError> {
    let mut signals = arrivals();
    let run = start()?;

    let (canceller, first) = (canceller(&run), Arc::new(OnceLock::new()));
    let watch = Watch(first.clone());
    tokio::spawn(async move {
        let Some(number) = signals.next().await else { return };
        let _ = first.set(number);
        canceller.cancel();
        let since = Instant::now();
        // Off this thread: stderr may be a pipe that nobody reads.
        tokio::task::spawn_blocking(|| {
            output::note("stopping; if the agent or command has begun, its work so far is saved")
        });
        while let Some(number) = signals.next().await {
            if since.elapsed() >= PATIENCE {
                std::process::exit(exit::after_signal(number).into());
            }
        }
    });
    Ok((run, watch))
}

/// For work with nothing to save: a signal drops it, which removes its containers.
pub(super) async fn interruptible(work: impl Future<Output = exit::Outcome>) -> exit::Outcome {
    let mut signals = arrivals();
    tokio::select! {
        outcome = work => outcome,
        Some(number) = signals.next() => Ok(exit::after_signal(number)),
    }
}

/// The number of each signal that asks us to stop, from now on.
fn arrivals() -> impl Stream<Item = i32> + Unpin + use<> {
    // `nohup` must go on working.
    let numbers = [libc::SIGINT, libc::SIGTERM]
        .into_iter()
        .chain((!is_ignored(libc::SIGHUP)).then_some(libc::SIGHUP));
    select_all(numbers.filter_map(|number| {
        let mut arrivals = signal(SignalKind::from_raw(number)).ok()?;
        Some(poll_fn(move |cx| arrivals.poll_recv(cx)).map(move |()| number))
    }))
}

#[allow(unsafe_code, reason = "no safe call reads a signal's disposition without changing it")]
fn is_ignored(number: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &raw mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
