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

use super::call::{Call, tokens_in};
use super::dialect::{Step, Used};
use super::meter::{Charge, Ticket};
use super::reply::{self, Answer, Response};
use super::tap::{Tap, Tapped};
use super::upstream::{Unanswered, fault};
use super::{Shared, recording};
use crate::message::TokenUsage;

/// How long a stream that nobody reads any more is followed, in the hope of its usage.
const ABANDONED_GRACE: Duration = Duration::from_secs(2);

/// How fast a model is taken to write when none of its output was seen.
const UNSEEN_TOKENS_PER_S: u64 = 50;

/// How much of an error's body is passed on.
const MAX_ERROR_BYTES: usize = 64 << 10;

const QUEUED_CHUNKS: usize = 4;

/// What is kept of a call once its body has gone.
pub(super) struct Exchange {
    shared: Arc<Shared>,
    ticket: Option<Ticket>,
    entry: Option<recording::Entry>,
    dialect: super::Dialect,
    model: String,
    request_bytes: u64,
    most_output: u64,
    began: Instant,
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
            dialect: call.route.dialect,
            model: call.model().into(),
            request_bytes: call.bytes,
            most_output: call.most_output(),
            began: Instant::now(),
        }
    }

    pub(super) async fn run(mut self, call: Call, respond: oneshot::Sender<Response>) {
        let shared = self.shared.clone();
        self.note(|record| record.asked());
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
                self.ticket.take_if(|_| !was_sent);
                self.settle(None, &HeaderMap::new(), false);
                reply::error(StatusCode::BAD_GATEWAY, &reason)
            }
            None => return self.settle(None, &HeaderMap::new(), true),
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
        match fault(status, &body) {
            Some(fault) => self.note(|record| record.failed(&fault)),
            None => {
                self.note(|record| record.answered());
                self.keep(
                    status,
                    serde_json::from_str(&body).unwrap_or_else(|_| body.as_str().into()),
                );
            }
        }
        self.shared
            .audit
            .write(json!({"type": "model", "model": self.model, "status": status.as_u16()}));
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
            Tap::new(self.dialect, is_stream),
            self.shared.plan.keys.distinctive.writer(Vec::new()),
        );
        let pass = async |bytes: &mut Vec<u8>| {
            drop(sender.send(Ok(Frame::data(Bytes::from(std::mem::take(bytes))))).await)
        };
        let passing = async {
            while let Some(chunk) = answer.body.next().await.transpose()? {
                tap.push(&chunk)?;
                let _ = scrubbed.write_all(&chunk);
                pass(scrubbed.get_mut()).await;
            }
            let _ = scrubbed.finish();
            pass(scrubbed.get_mut()).await;
            Ok::<_, String>(())
        };
        let cut = tokio::select! {
            biased;
            passed = passing => passed.err().map(Cut::ByProvider),
            () = async { sender.closed().await; sleep(ABANDONED_GRACE).await } => Some(Cut::ByUs),
            () = self.shared.closing.cancelled() => Some(Cut::ByUs),
        };
        drop(answer.body);

        let tapped = tap.finish();
        let fault = match (&cut, &tapped.step) {
            (_, Step::Failed) => Some("the provider failed in the middle of a reply".into()),
            (_, Step::Whole) | (Some(Cut::ByUs), _) => None,
            (Some(Cut::ByProvider(reason)), _) => {
                Some(format!("the provider's reply was cut: {reason}"))
            }
            (None, _) => Some(format!(
                "the provider's reply is not a whole {} reply; check its base URL",
                self.dialect.api().name()
            )),
        };
        fault.iter().for_each(|fault| self.note(|record| record.failed(fault)));
        if tapped.step == Step::Whole {
            self.keep(answer.status, tapped.reply.clone());
        }
        // Before the client sees the end, so that its next call meets the new total.
        self.settle(Some(tapped), &answer.headers, fault.is_none());
        if let Some(Cut::ByProvider(reason)) = cut {
            let _ = self
                .shared
                .closing
                .run_until_cancelled(sender.send(Err(io::Error::other(reason))))
                .await;
        }
    }

    fn settle(&mut self, tapped: Option<Tapped>, headers: &HeaderMap, is_turn: bool) {
        let Some(ticket) = self.ticket.take() else { return };
        let Tapped { reply, step, written_bytes } =
            tapped.unwrap_or(Tapped { reply: Value::Null, step: Step::More, written_bytes: 0 });
        let reported =
            self.dialect.used(&reply).filter(|used| step == Step::Whole || used.tokens.total() > 0);
        let is_estimate = reported.is_none() || step != Step::Whole;
        let guess = TokenUsage { input: tokens_in(self.request_bytes), ..TokenUsage::default() };
        let mut used = reported.unwrap_or(Used { tokens: guess, ..Used::default() });
        if is_estimate {
            let unseen = if written_bytes == 0 {
                self.began.elapsed().as_secs() * UNSEEN_TOKENS_PER_S
            } else {
                0
            };
            used.tokens.output =
                used.tokens.output.max(tokens_in(written_bytes).max(unseen).min(self.most_output));
        }

        // LiteLLM's reply has the alias, and its headers the model and perhaps the cost.
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let replied = reply["model"].as_str().filter(|model| !model.is_empty());
        let names: Vec<_> = [header("x-litellm-model-name"), replied, Some(&self.model)]
            .into_iter()
            .flatten()
            .collect();
        let listed = self.shared.plan.prices.cost(&names, &used);
        let said = used.cost_usd.or_else(|| header("x-litellm-response-cost")?.parse().ok());
        // It also says 0 for a model that it has no price for.
        let is_credible = |&cost: &f64| {
            cost.is_finite()
                && (cost > 0.0 || (cost == 0.0 && header("x-litellm-model-name").is_none()))
        };
        let cost_usd = said.filter(is_credible).filter(|_| !is_estimate).or(listed);

        let model = crate::text::one_line(
            &self.shared.plan.keys.all.text(replied.unwrap_or(&self.model)),
            256,
        );
        self.shared.audit.write(json!({
            "type": "model", "model": model, "status": 200, "duration_s": self.began.elapsed().as_secs_f64(),
            "token_usage": used.tokens, "cost_usd": cost_usd, "is_estimate": is_estimate,
        }));
        if cost_usd.is_none() {
            self.shared.unpriced(&self.model);
        }
        ticket.charge(&Charge { model, tokens: used.tokens, cost_usd, is_estimate, is_turn });
    }

    fn keep(&mut self, status: StatusCode, reply: Value) {
        if let Some((recorder, entry)) = self.shared.plan.recorder.as_ref().zip(self.entry.take()) {
            recorder.answered(entry, status, reply);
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
