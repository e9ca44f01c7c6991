//! `--replay`: answers each call with its recorded reply, and has no provider to fall back on.

use std::collections::HashMap;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use hyper::StatusCode;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::matching::{Matcher, Part, Volatile, chain, excerpts};
use super::{Asked, Recording};
use crate::ConfigError;
use crate::gateway::call::Call;
use crate::gateway::dialect::Item;
use crate::gateway::reply::Answer;
use crate::result::{Drift, ErrorKind, ReplayReport, RunError};
use crate::secret::Scrubber;

/// How long, beyond its recorded time, a reply waits for calls that came before it.
const PATIENCE: Duration = Duration::from_secs(10);

/// The agent's time to act on one reply before it gets another that overlapped it.
const SETTLING: Duration = Duration::from_millis(250);

const MAX_DRIFT: usize = 100;

pub(in crate::gateway) struct Player {
    recording: Recording,
    matcher: Matcher,
    scrubber: Scrubber,
    /// The calls with each key, in order.
    by_key: HashMap<[u128; 2], Vec<usize>>,
    /// For each call, the first of its conversation.
    roots: Vec<usize>,
    began: OnceLock<Instant>,
    state: watch::Sender<State>,
}

struct State {
    /// For each call, whether its request has come and whether its reply has gone.
    done: Vec<[bool; 2]>,
    /// Nothing before this place in the order is waited for any more.
    given_up_to: u64,
    drift: Vec<Drift>,
}

impl Player {
    pub(in crate::gateway) fn load(
        path: &Path,
        volatile: Volatile,
        scrubber: Scrubber,
    ) -> Result<Self, ConfigError> {
        let refuse = |reason| ConfigError::File { path: path.to_owned(), reason };
        let (recording, matcher) = (
            Recording::read(path).map_err(refuse)?,
            Matcher::new(volatile).map_err(|error| refuse(error.to_string()))?,
        );
        let (mut by_key, mut heads, mut ends) =
            (HashMap::<_, Vec<_>>::new(), HashMap::new(), Vec::<(u128, bool)>::new());
        for (number, call) in recording.calls.iter().enumerate() {
            let head = || {
                matcher
                    .head(call.api, &call.model, &recording.tools[call.tools])
                    .iter()
                    .fold(0, chain)
            };
            let head = *heads.entry((call.api, &call.model, call.tools)).or_insert_with(head);
            let (before, mut has_begun) =
                call.continues.map_or((0, false), |earlier| ends[earlier]);
            let end = call
                .adds
                .iter()
                .filter_map(|item| matcher.part(item, &mut has_begun))
                .fold(before, |so_far, part| chain(so_far, &part));
            ends.push((end, has_begun));
            by_key.entry([head, end]).or_default().push(number);
        }
        let mut roots = Vec::new();
        for (number, call) in recording.calls.iter().enumerate() {
            roots.push(call.continues.map_or(number, |earlier| roots[earlier]));
        }
        by_key
            .values_mut()
            .for_each(|calls| calls.sort_by_key(|&number| recording.calls[number].order));
        let state = State {
            done: vec![[false; 2]; recording.calls.len()],
            given_up_to: 0,
            drift: Vec::new(),
        };
        Ok(Self {
            recording,
            matcher,
            scrubber,
            by_key,
            roots,
            began: OnceLock::new(),
            state: watch::Sender::new(state),
        })
    }

    pub(in crate::gateway) async fn answer(&self, call: &Call) -> Result<Answer, RunError> {
        let (asked, began) =
            (Asked::new(call, &self.scrubber), *self.began.get_or_init(Instant::now));
        let parts = [
            self.matcher.head(asked.api, &asked.model, &asked.tools),
            self.matcher.parts(&asked.conversation),
        ];
        let alike = self.by_key.get(&parts.each_ref().map(|parts| parts.iter().fold(0, chain)));
        let mut found = None;
        self.state.send_modify(|state| {
            let mut unused =
                alike.into_iter().flatten().copied().filter(|&number| !state.done[number][0]);
            // Two prompts may differ in nothing but an id.
            let is_exact = |&number: &usize| {
                last_prompt(&self.recording.calls[number].adds) == last_prompt(&asked.conversation)
            };
            found = unused.clone().find(is_exact).or_else(|| unused.next());
            if let Some(number) = found {
                state.done[number][0] = true;
                state.drift.extend(self.drift(number, &asked).take(MAX_DRIFT - state.drift.len()));
            }
        });
        let number = found.ok_or_else(|| self.divergence(&parts.concat(), alike.is_some()))?;

        let recorded = &self.recording.calls[number];
        if recorded.status.is_some() {
            self.await_turn(number, began).await;
        }
        self.state.send_modify(|state| state.done[number][1] = true);
        let reply = recorded.reply.clone();
        Ok(match recorded.status.and_then(|status| StatusCode::from_u16(status).ok()) {
            Some(status) => {
                Answer { recorded_usd: recorded.cost_usd, ..Answer::of(call, status, reply) }
            }
            None if reply.is_null() => std::future::pending().await,
            None => Answer::unfinished(call, reply),
        })
    }

    /// What an agent does next can depend on which subagent finished first, so replies keep their order.
    async fn await_turn(&self, number: usize, began: Instant) {
        let (calls, this) = (&self.recording.calls, &self.recording.calls[number]);
        let is_due = |state: &State| {
            // A conversation that was over by then, and has not begun now, has been skipped.
            let matters = |&other: &usize| {
                state.done[self.roots[other]][0] || calls[other].order[1] > this.order[0]
            };
            let events = (0..calls.len())
                .filter(matters)
                .flat_map(|other| calls[other].order.into_iter().zip(state.done[other]));
            events.into_iter().all(|(place, is_done)| {
                is_done || !(state.given_up_to..this.order[1]).contains(&place)
            })
        };
        let deadline =
            Instant::now().max(began + Duration::from_secs(this.at_s.min(86_400))) + PATIENCE;
        if timeout_at(deadline, async { drop(self.state.subscribe().wait_for(is_due).await) })
            .await
            .is_err()
        {
            self.state
                .send_modify(|state| state.given_up_to = state.given_up_to.max(this.order[1]));
        }
        if calls.iter().any(|other| (this.order[0]..this.order[1]).contains(&other.order[1])) {
            sleep(SETTLING).await;
        }
    }

    /// The tool results since the model's last turn that are not as they were. Their order may differ.
    fn drift(&self, number: usize, asked: &Asked) -> impl Iterator<Item = Drift> {
        let latest = |conversation: Vec<&Item>| {
            let since =
                conversation.into_iter().rev().take_while(|item| !matches!(item, Item::Model(_)));
            since
                .filter_map(|item| {
                    if let Item::ToolResult(text) = item {
                        Some(self.matcher.steady(text))
                    } else {
                        None
                    }
                })
                .collect::<Vec<_>>()
        };
        let (mut recorded, mut now) = (
            latest(self.recording.conversation(number)),
            latest(asked.conversation.iter().collect()),
        );
        now.retain(|text| {
            recorded.iter().position(|it| it == text).map(|at| recorded.remove(at)).is_none()
        });
        recorded.into_iter().zip(now).map(move |(recorded, now)| {
            let [recorded, now] = excerpts(&recorded, &now);
            Drift { call: number, recorded, now }
        })
    }

    /// Compares the request with the recorded one that is most like it.
    fn divergence(&self, parts: &[Part], was_used_up: bool) -> RunError {
        let state = self.state.borrow();
        // A call can be next only when the one that it continues has been answered.
        let could_be_next = |&number: &usize| {
            !state.done[number][0]
                && self.recording.calls[number]
                    .continues
                    .is_none_or(|earlier| state.done[earlier][0])
        };
        let candidates = (0..state.done.len()).filter(could_be_next).take(100).map(|number| {
            let call = &self.recording.calls[number];
            let head = self.matcher.head(call.api, &call.model, &self.recording.tools[call.tools]);
            (number, [head, self.matcher.parts(self.recording.conversation(number))].concat())
        });
        let distance = |(_, recorded): &(usize, Vec<Part>)| {
            recorded.len().abs_diff(parts.len())
                + recorded.iter().zip(parts).filter(|(a, b)| a != b).count()
        };
        let place = match candidates.min_by_key(distance) {
            _ if was_used_up => "this request was made more often than it was recorded".into(),
            None => format!(
                "it has no call after the {} that were made",
                state.done.iter().filter(|it| it[0]).count()
            ),
            Some((number, recorded)) => {
                let same = recorded.iter().zip(parts).take_while(|(a, b)| a == b).count();
                let (then, now) = (recorded.get(same), parts.get(same));
                let [then_text, now_text] =
                    excerpts(then.map_or("", |it| &it.1), now.map_or("", |it| &it.1));
                format!(
                    "the {} differs from that of call {number}: recorded {then_text:?}, now {now_text:?}",
                    now.or(then).map_or("request", |it| it.0)
                )
            }
        };
        RunError::new(
            ErrorKind::Divergence,
            format_args!("the run has left its recording: {place}; record it again with --record"),
        )
    }

    pub(in crate::gateway) fn report(&self) -> ReplayReport {
        let state = self.state.borrow();
        ReplayReport {
            recorded_calls: state.done.len(),
            replayed_calls: state.done.iter().filter(|done| done[0]).count(),
            drift: state.drift.clone(),
        }
    }
}

fn last_prompt(conversation: &[Item]) -> Option<&Item> {
    conversation.iter().rfind(|item| matches!(item, Item::User(_)))
}
