//! A request's failure, and the one place where outcomes become frames.

use std::error::Error;
use std::fmt::Display;
use std::io;

use cofferdam_protocol::link::Link;
use cofferdam_protocol::{ErrorCode, Event, Id};

/// Messages quote paths that the host chose, and must still fit in a frame.
const MESSAGE_CHARS: usize = 4096;

#[derive(Debug)]
pub(crate) struct Failure {
    code: ErrorCode,
    message: String,
}

impl Failure {
    pub(crate) fn new(code: ErrorCode, message: impl Display) -> Self {
        Self { code, message: clip(message) }
    }

    /// For `map_err`: an I/O error, after what was being done.
    pub(crate) fn during(action: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |error| {
            let code = match error.kind() {
                io::ErrorKind::NotFound => ErrorCode::NotFound,
                io::ErrorKind::PermissionDenied => ErrorCode::PermissionDenied,
                _ => ErrorCode::Failed,
            };
            // The tar crate keeps the system's reason some levels down.
            let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
            let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
            Self::new(code, format_args!("cannot {action}: {error}{cause}"))
        }
    }

    pub(crate) fn into_event(self, id: Option<Id>) -> Event {
        Event::Error { id, code: self.code, message: self.message }
    }
}

pub(crate) fn clip(message: impl Display) -> String {
    message.to_string().chars().take(MESSAGE_CHARS).collect()
}

pub(crate) fn send(link: &Link, event: &Event) {
    link.send(event).expect("every text in an event is clipped far below the frame limit");
}

/// Sends the request's answer, or its error.
pub(crate) fn reply(link: &Link, id: Id, outcome: Result<Event, Failure>) {
    send(link, &outcome.unwrap_or_else(|failure| failure.into_event(Some(id))));
}

/// Sends `done`, or the request's error.
pub(crate) fn done(link: &Link, id: Id, outcome: Result<(), Failure>) {
    reply(link, id, outcome.map(|()| Event::Done { id }));
}
