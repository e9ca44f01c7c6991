//! The two ends of a flow-controlled channel.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use base64::Engine;
use bytes::{Buf, BytesMut};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::PollSemaphore;

use super::{Disconnect, Link};
use crate::codec::to_line;
use crate::{Channel, Close, Credit, Data, End, Id, Payload, WINDOW_BYTES, base64_engine};

/// Small enough to stay under the frame limit even when every byte is escaped.
const CHUNK_BYTES: usize = 64 << 10;

/// The frames that `Request` and `Event` share, so that a channel need not know its side.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum StreamFrame {
    Data(Data),
    End(End),
    Credit(Credit),
    Close(Close),
}

/// Base64 needs no escaping, so it is written straight into the line. Sending it through serde's
/// byte-by-byte check would take longer than all the rest of a copy.
fn data_line(id: Id, channel: Channel, bytes: &[u8]) -> Vec<u8> {
    const ENDING: &[u8] = b"\"}\n";
    let line_for = |payload| to_line(&StreamFrame::Data(Data { id, channel, payload }));
    if let Some(text) = Payload::as_text(bytes) {
        return line_for(Payload::Text(text.to_owned()));
    }
    let mut line = line_for(Payload::Base64(Vec::new()));
    let (start, length) = (line.len() - ENDING.len(), bytes.len().div_ceil(3) * 4);
    line.reserve_exact(length);
    line.resize(start + length, 0);
    base64_engine()
        .encode_slice(bytes, &mut line[start..])
        .expect("the room was worked out just above");
    line.extend_from_slice(ENDING);
    line
}

#[derive(Default)]
pub(super) struct Inbound {
    buffer: BytesMut,
    /// Bytes that were read and not yet credited.
    owed: usize,
    end: Option<Ending>,
    waker: Option<Waker>,
}

#[derive(Clone, Copy)]
enum Ending {
    Whole,
    Aborted,
}

impl Inbound {
    pub(super) fn receive(&mut self, bytes: &[u8]) -> Result<(), &'static str> {
        if self.end.is_some() {
            return Ok(());
        }
        if self.buffer.len() + self.owed + bytes.len() > WINDOW_BYTES {
            return Err("more data came than the window allows");
        }
        self.buffer.extend_from_slice(bytes);
        self.wake();
        Ok(())
    }

    pub(super) fn end(&mut self, aborted: bool) {
        self.end.get_or_insert(if aborted { Ending::Aborted } else { Ending::Whole });
        self.wake();
    }

    pub(super) fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

#[derive(Default)]
pub(super) struct Outbound {
    /// Bytes that were sent and not yet credited.
    in_flight: usize,
    closed: bool,
    waker: Option<Waker>,
}

impl Outbound {
    pub(super) fn credit(&mut self, bytes: usize) {
        self.in_flight = self.in_flight.saturating_sub(bytes);
        self.wake();
    }

    pub(super) fn close(&mut self) {
        self.closed = true;
        self.wake();
    }

    pub(super) fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

fn lost(reason: Disconnect) -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, reason)
}

/// The receiving end of a channel. Dropping it tells the sender to stop.
///
/// It reads as ended only when the sender finished. A sender that gave up, or a lost connection,
/// is an error.
pub struct Reader {
    link: Link,
    id: Id,
    channel: Channel,
}

impl Reader {
    pub(super) fn new(link: Link, id: Id, channel: Channel) -> Self {
        Self { link, id, channel }
    }
}

impl AsyncRead for Reader {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { link, id, channel } = &*self;
        let table = &mut *link.table();
        let Some(inbound) = table.inbound.get_mut(&(*id, *channel)) else {
            return Poll::Ready(Err(io::ErrorKind::NotConnected.into()));
        };
        if inbound.buffer.is_empty() {
            return match (inbound.end, &table.disconnect) {
                (Some(Ending::Whole), _) => Poll::Ready(Ok(())),
                (Some(Ending::Aborted), _) => Poll::Ready(Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "the sender gave up before the end",
                ))),
                (None, Some(reason)) => Poll::Ready(Err(lost(reason.clone()))),
                (None, None) => {
                    inbound.waker = Some(cx.waker().clone());
                    Poll::Pending
                }
            };
        }
        let count = inbound.buffer.len().min(buf.remaining());
        buf.put_slice(&inbound.buffer[..count]);
        inbound.buffer.advance(count);
        inbound.owed += count;
        if inbound.owed >= WINDOW_BYTES / 4 && inbound.end.is_none() {
            let credit =
                Credit { id: *id, channel: *channel, bytes: std::mem::take(&mut inbound.owed) };
            link.enqueue(to_line(&StreamFrame::Credit(credit)), None);
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let inbound = self.link.table().inbound.remove(&(self.id, self.channel));
        if inbound.is_some_and(|inbound| inbound.end.is_none()) {
            let close = Close { id: self.id, channel: self.channel };
            self.link.enqueue(to_line(&StreamFrame::Close(close)), None);
        }
    }
}

/// The sending end of a channel. `shutdown` ends it; dropping it first aborts it.
///
/// A write waits while the window is full, and fails with `BrokenPipe` once the receiver has closed.
pub struct Writer {
    link: Link,
    id: Id,
    channel: Channel,
    slots: PollSemaphore,
}

impl Writer {
    pub(super) fn new(link: Link, id: Id, channel: Channel) -> Self {
        let slots = PollSemaphore::new(link.data_slots.clone());
        Self { link, id, channel, slots }
    }

    /// The room in the window, once there is any.
    fn poll_room(&self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let table = &mut *self.link.table();
        if let Some(reason) = &table.disconnect {
            return Poll::Ready(Err(lost(reason.clone())));
        }
        match table.outbound.get_mut(&(self.id, self.channel)) {
            Some(outbound) if !outbound.closed => {
                if outbound.in_flight < WINDOW_BYTES {
                    return Poll::Ready(Ok(WINDOW_BYTES - outbound.in_flight));
                }
                outbound.waker = Some(cx.waker().clone());
                Poll::Pending
            }
            _ => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
        }
    }

    fn end(&self, aborted: bool) {
        if self.link.table().outbound.remove(&(self.id, self.channel)).is_some() {
            let end = End { id: self.id, channel: self.channel, aborted };
            self.link.enqueue(to_line(&StreamFrame::End(end)), None);
        }
    }
}

impl AsyncWrite for Writer {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.poll_room(cx))?.min(buf.len()).min(CHUNK_BYTES);
        let Some(slot) = ready!(self.slots.poll_acquire(cx)) else {
            return Poll::Ready(Err(lost(self.link.disconnected().unwrap_or(Disconnect::Closed))));
        };
        if let Some(outbound) = self.link.table().outbound.get_mut(&(self.id, self.channel)) {
            outbound.in_flight += count;
        }
        self.link.enqueue(data_line(self.id, self.channel, &buf[..count]), Some(slot));
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.end(false);
        Poll::Ready(Ok(()))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.end(true);
    }
}
