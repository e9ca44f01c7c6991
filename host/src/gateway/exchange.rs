//! One call from its admission to its charge. It has a task of its own, so that a client which hangs
//! up does not take the charge with it.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{CONTENT_TYPE, HeaderMap};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::call::Call;
use super::charge::Sent;
use super::dialect::Step;
use super::meter::Ticket;
use super::reply::{self, Answer, Response};
use super::tap::{Tap, Tapped};
use super::upstream::{Unanswered, fault, fault_in_stream};
use super::{Shared, recording};

/// How long a stream that nobody reads any more is followed, in the hope of its usage.
const ABANDONED_GRACE: Duration = Duration::from_secs(2);

/// How much of an error's body is passed on.
const MAX_ERROR_BYTES: usize = 64 << 10;

const QUEUED_CHUNKS: usize = 4;

pub(super) struct Exchange {
    shared: Arc<Shared>,
    ticket: Option<Ticket>,
    entry: Option<recording::Entry>,
    sent: Sent,
    /// When the provider last sent anything.
    heard: Instant,
}

/// Why a reply stopped before its end.
enum Cut {
    ByProvider(String),
    ByUs,
}

impl Exchange {
    /// A count of tokens has no ticket: it is neither charged nor held against the provider.
    pub(super) fn new(shared: Arc<Shared>, call: &Call, ticket: Option<Ticket>) -> Self {
        Self {
            entry: shared
                .plan
                .recorder
                .as_ref()
                .filter(|_| ticket.is_some())
                .map(|recorder| recorder.asked(call)),
            shared,
            ticket,
            sent: Sent::new(call),
            heard: Instant::now(),
        }
    }

    pub(super) async fn run(mut self, call: Call, respond: oneshot::Sender<Response>) {
        let shared = self.shared.clone();
        if shared.plan.upstream.spends() {
            self.note(|record| record.asked());
        }
        let answer = shared.closing.run_until_cancelled(shared.plan.upstream.ask(call)).await;
        let refusal = match answer {
            Some(Ok(answer)) if answer.status.is_success() => {
                return self.relay(answer, respond).await;
            }
            Some(Ok(answer)) => self.pass_error(answer).await,
            Some(Err(Unanswered::Refused(status, reason))) => reply::refusal(status, &reason),
            Some(Err(Unanswered::Ends(error))) => shared.stop(error),
            Some(Err(Unanswered::Failed { reason, was_sent })) => {
                self.note(|record| record.failed(&reason));
                self.ticket.take_if(|_| !was_sent).inspect(|_| {
                    self.sent.trace(&shared, &Value::Null, None, Some(("provider".into(), &reason)))
                });
                self.settle(&Tapped::default(), None, Some(&reason));
                reply::error(StatusCode::BAD_GATEWAY, &reason)
            }
            None => {
                self.settle(&Tapped::default(), None, Some("the run ended before the reply began"));
                return self.give_up(Value::Null);
            }
        };
        let _ = respond.send(refusal);
    }

    async fn pass_error(&mut self, answer: Answer) -> Response {
        let reading = answer.body.scan(0, |total, chunk| {
            *total += chunk.as_ref().map_or(0, Bytes::len);
            std::future::ready(chunk.ok().filter(|_| *total <= 2 * MAX_ERROR_BYTES).map(Vec::from))
        });
        let body =
            self.shared.closing.run_until_cancelled(reading.concat()).await.unwrap_or_default();
        // Not a part of it: the cut could fall inside a key, which the scrubber would then miss.
        let body = if body.len() > MAX_ERROR_BYTES {
            "the provider's error is too long to pass on".into()
        } else {
            String::from_utf8_lossy(&body)
        };
        let (status, body) = (answer.status, self.shared.plan.keys.any.text(&body));
        self.ticket.iter().for_each(|_| {
            self.sent.trace(&self.shared, &Value::Null, None, Some((status.as_str().into(), &body)))
        });
        if matches!(status.as_u16(), 429 | 529) {
            self.shared.plan.pool.iter().for_each(super::Pool::note_rate_limit);
        }
        match fault(status, &body) {
            Some(fault) => self.note(|record| record.failed(&fault)),
            None => {
                self.note(|record| record.answered());
                self.keep(
                    Some(status),
                    serde_json::from_str(&body).unwrap_or_else(|_| body.as_str().into()),
                    None,
                );
            }
        }
        self.shared
            .audit
            .write(json!({"type": "model", "model": self.sent.model, "status": status.as_u16()}));
        let mut response = reply::whole(status, reply::JSON, body);
        response.headers_mut().extend(self.passed_on(&answer.headers));
        if status == StatusCode::UNAUTHORIZED {
            // The agent would retry in the hope of a fresh key, and ours never changes.
            reply::forbid_retry(&mut response);
        }
        response
    }

    async fn relay(mut self, mut answer: Answer, respond: oneshot::Sender<Response>) {
        self.note(|record| record.answered());
        if self.ticket.is_some() {
            self.sent.answering(&self.shared);
        }
        let (sender, mut chunks) = mpsc::channel(QUEUED_CHUNKS);
        let mut response = Response::new(
            StreamBody::new(stream::poll_fn(move |cx| chunks.poll_recv(cx))).boxed_unsync(),
        );
        (*response.status_mut(), *response.headers_mut()) =
            (answer.status, self.passed_on(&answer.headers));
        let _ = respond.send(response);

        let is_stream = answer
            .headers
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(reply::EVENT_STREAM.as_bytes()));
        let (mut tap, mut scrubbed) = (
            Tap::new(self.sent.dialect, is_stream, self.sent.hides_usage),
            self.shared.plan.keys.distinctive.writer(Vec::new()),
        );
        let pass = async |bytes: &mut Vec<u8>| {
            drop(sender.send(Ok(Frame::data(Bytes::from(std::mem::take(bytes))))).await)
        };
        let mut heard = Instant::now();
        let passing = async {
            while let Some(chunk) = answer.body.next().await.transpose()? {
                heard = Instant::now();
                let _ = scrubbed.write_all(&tap.push(&chunk)?);
                pass(scrubbed.get_mut()).await;
            }
            let _ = scrubbed.write_all(tap.rest()).and_then(|()| scrubbed.finish());
            pass(scrubbed.get_mut()).await;
            Ok::<_, String>(())
        };
        let cut = tokio::select! {
            biased;
            passed = passing => passed.err().map(Cut::ByProvider),
            () = async { sender.closed().await; sleep(ABANDONED_GRACE).await } => Some(Cut::ByUs),
            () = self.shared.closing.cancelled() => Some(Cut::ByUs),
        };
        answer.body = stream::empty().boxed();

        let tapped = tap.finish();
        let fault = match (&cut, &tapped.step) {
            (_, Step::Failed) => fault_in_stream(&tapped.reply["error"])
                .map(|it| self.shared.plan.keys.any.text(&it)),
            (_, Step::Whole) | (Some(Cut::ByUs), _) => None,
            (Some(Cut::ByProvider(reason)), _) => {
                Some(format!("the provider's reply was cut: {reason}"))
            }
            (None, _) => Some(format!(
                "the provider's reply is not a whole {} reply; check its base URL",
                self.sent.dialect.api().name()
            )),
        };
        fault.iter().for_each(|fault| self.note(|record| record.failed(fault)));
        // Before the client sees the end, so that its next call meets the new total.
        let cost_usd = self.settle(&tapped, Some(&answer), fault.as_deref());
        self.heard = heard;
        match tapped.step {
            _ if fault.is_some() => {}
            Step::Whole => self.keep(Some(answer.status), tapped.reply, cost_usd),
            Step::Failed => self.keep(
                Some(StatusCode::BAD_REQUEST),
                json!({"error": tapped.reply["error"]}),
                None,
            ),
            Step::More => self.give_up(tapped.reply),
        }
        if let Some(Cut::ByProvider(reason)) = cut {
            let _ = self
                .shared
                .closing
                .run_until_cancelled(sender.send(Err(io::Error::other(reason))))
                .await;
        }
    }

    /// Gives the cost.
    fn settle(
        &mut self,
        tapped: &Tapped,
        answer: Option<&Answer>,
        fault: Option<&str>,
    ) -> Option<f64> {
        let ticket = self.ticket.take()?;
        let charge = self.sent.charge(&self.shared, tapped, answer);
        self.shared.audit.write(json!({
        "type": "model", "model": charge.model, "status": answer.map(|it| it.status.as_u16()), "duration_s": self.sent.began.elapsed().as_secs_f64(),
        "token_usage": charge.tokens, "cost_usd": charge.cost_usd, "is_estimate": charge.is_estimate,
    }));
        self.sent.trace(
            &self.shared,
            &tapped.reply,
            Some(&charge),
            fault.map(|said| ("provider".into(), said)),
        );
        self.shared
            .record()
            .named(&charge.model, &self.shared.plan.keys.all.with(&[]).text(&self.sent.model));
        ticket.charge(&charge, fault.is_none());
        charge.cost_usd
    }

    /// The client or the run has ended first.
    fn give_up(&mut self, so_far: Value) {
        if self.shared.plan.upstream.spends() {
            self.shared.record().silence = self.heard.elapsed();
        }
        self.keep(None, so_far, None);
    }

    fn keep(&mut self, status: Option<StatusCode>, reply: Value, cost_usd: Option<f64>) {
        if let Some((recorder, entry)) = self.shared.plan.recorder.as_ref().zip(self.entry.take()) {
            recorder.answered(entry, status, reply, cost_usd);
        }
    }

    fn note(&self, event: impl FnOnce(&mut super::shared::Record)) {
        if self.ticket.is_some() {
            event(&mut self.shared.record());
        }
    }

    fn passed_on(&self, headers: &HeaderMap) -> HeaderMap {
        let is_passed = |name: &str| {
            matches!(name, "request-id" | "x-request-id" | "x-should-retry")
                || ["retry-after", "anthropic-ratelimit-", "x-ratelimit-"]
                    .iter()
                    .any(|prefix| name.starts_with(prefix))
        };
        let keys = &self.shared.plan.keys;
        let kept = headers.iter().filter(|(name, value)| {
            (is_passed(name.as_str()) && !keys.any.is_in(value.as_bytes()))
                || (*name == CONTENT_TYPE && !keys.distinctive.is_in(value.as_bytes()))
        });
        kept.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}
