//! A run's model calls in a file, and a model that answers from such a file.
//!
//! Each call is stored as what it adds to an earlier one, with its reply made whole. So the file
//! reads as a transcript, and no secret can hide across the pieces of a stream.

mod matching;
mod player;
mod recorder;

use std::fs::File;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::Call;
use super::dialect::{Dialect, Item, items};
use crate::secret::Scrubber;
use crate::text;
pub use matching::Volatile;
pub(super) use player::Player;
pub(super) use recorder::{Entry, Recorder};

const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 512 << 20;

/// Where a request demands a tool or a form of reply. These are kept with its tools.
const DEMANDS: [&str; 6] = [
    "/tool_choice",
    "/function_call",
    "/response_format",
    "/text/format",
    "/output_format",
    "/output_config/format",
];

#[derive(Serialize, Deserialize)]
struct Recording {
    cofferdam_recording: u32,
    calls: Vec<Recorded>,
    /// Each set of tools once.
    tools: Vec<Vec<Value>>,
}

#[derive(Serialize, Deserialize)]
struct Recorded {
    api: Dialect,
    model: String,
    /// An index into the sets of tools.
    tools: usize,
    /// The earlier call whose whole conversation comes before `adds`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    continues: Option<usize>,
    adds: Vec<Item>,
    /// `None` if the client or the run gave the call up, and then the reply is what had come.
    status: Option<u16>,
    reply: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cost_usd: Option<f64>,
    /// The places of its request and its reply, among those of all calls.
    order: [u64; 2],
    /// When its reply was whole, in seconds from the first request.
    at_s: u64,
}

/// What of a request is recorded and compared, with no secret in it.
struct Asked {
    api: Dialect,
    model: String,
    tools: Vec<Value>,
    conversation: Vec<Item>,
}

impl Asked {
    fn new(call: &Call, scrubber: &Scrubber) -> Self {
        let mut tools: Vec<_> =
            items(&call.body["tools"]).chain(items(&call.body["functions"])).cloned().collect();
        let demands = DEMANDS.into_iter().filter_map(|name| Some((name, call.body.pointer(name)?)));
        let is_set = |(_, value): &(_, &Value)| {
            !value.is_null() && **value != "auto" && value["type"] != "auto"
        };
        tools.extend(
            demands.filter(is_set).map(|(name, value)| json!({"name": name, "value": value})),
        );
        for tool in &mut tools {
            tool.as_object_mut().map(|fields| fields.shift_remove("cache_control"));
            scrubber.json(tool);
        }
        let mut conversation = call.route.dialect.api().conversation(&call.body);
        conversation.iter_mut().for_each(|item| _ = scrubber.in_place(item.text_mut()));
        Self { api: call.route.dialect, model: scrubber.text(call.model()), tools, conversation }
    }
}

impl Recording {
    fn read(path: &Path) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            cofferdam_recording: u32,
        }

        let text = File::open(path)
            .and_then(|file| text::read(file, MAX_FILE_BYTES))
            .map_err(|error| error.to_string())?;
        let (text, broken) = (text.trim_start_matches('\u{feff}'), |error| {
            format!("it is not a recording: {error}")
        });
        let version = serde_json::from_str::<Versioned>(text).map_err(broken)?.cofferdam_recording;
        if version != VERSION {
            return Err(format!(
                "it has version {version}, and this release reads {VERSION}: upgrade Cofferdam"
            ));
        }
        let recording: Self = serde_json::from_str(text).map_err(broken)?;
        let is_broken = |(number, call): &(usize, &Recorded)| {
            call.tools >= recording.tools.len()
                || (call.status == Some(200) && !call.api.api().is_reply(&call.reply))
                || call.continues.is_some_and(|earlier| earlier >= *number)
                || call.status.is_some_and(|status| !(200..600).contains(&status))
        };
        match recording.calls.iter().enumerate().find(is_broken) {
            Some((number, _)) => {
                Err(format!("call {number} has a wrong `tools`, `continues`, `status` or `reply`"))
            }
            None => Ok(recording),
        }
    }

    fn conversation(&self, number: usize) -> Vec<&Item> {
        let chain: Vec<_> =
            std::iter::successors(Some(number), |&at| self.calls[at].continues).collect();
        chain.into_iter().rev().flat_map(|at| &self.calls[at].adds).collect()
    }
}
