//! Frames off a byte stream, with a watch on the peer's silence.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::Disconnect;
use crate::{DecodeError, Decoder, Frame};

const READ_BYTES: usize = 256 << 10;

/// Silence is counted in ticks and not read off the clock, so that a side which was itself
/// suspended does not blame its peer on waking.
const TICKS: u32 = 8;

/// Reads a peer's frames.
pub struct Incoming<F, R> {
    stream: R,
    decoder: Decoder<F>,
    chunk: Vec<u8>,
    watch: Option<(Duration, Interval)>,
    silent_ticks: u32,
}

impl<F: Frame, R: AsyncRead + Unpin> Incoming<F, R> {
    /// A reader that waits for ever, until [`set_timeout`](Self::set_timeout).
    pub fn new(stream: R) -> Self {
        Self {
            stream,
            decoder: Decoder::new(),
            chunk: Vec::with_capacity(READ_BYTES),
            watch: None,
            silent_ticks: 0,
        }
    }

    /// Gives the peer up after this long without a byte.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.silent_ticks = 0;
        self.watch = timeout.map(|timeout| {
            let period = (timeout / TICKS).max(Duration::from_millis(1));
            let mut ticks = interval_at(Instant::now() + period, period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            (timeout, ticks)
        });
    }

    /// The next line: a frame, or why it is not one. Safe to cancel.
    pub async fn next(&mut self) -> Result<Result<F, DecodeError>, Disconnect> {
        loop {
            if let Some(frame) = self.decoder.next() {
                return Ok(frame);
            }
            self.chunk.clear();
            tokio::select! {
                biased;
                read = self.stream.read_buf(&mut self.chunk) => {
                    if read? == 0 {
                        return Err(Disconnect::Closed);
                    }
                    self.silent_ticks = 0;
                    self.decoder.push(&self.chunk);
                }
                timeout = tick(&mut self.watch) => {
                    self.silent_ticks += 1;
                    if self.silent_ticks > TICKS {
                        return Err(Disconnect::Silent(timeout));
                    }
                }
            }
        }
    }
}

async fn tick(watch: &mut Option<(Duration, Interval)>) -> Duration {
    let Some((timeout, ticks)) = watch else { return std::future::pending().await };
    ticks.tick().await;
    *timeout
}
