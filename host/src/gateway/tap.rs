//! Reads a reply as it passes, streamed or not, into the whole that it comes to.

use serde_json::Value;

use super::dialect::{Dialect, Step};

/// Far above any model's longest reply.
const MAX_REPLY_BYTES: usize = 64 << 20;

pub(super) struct Tap {
    dialect: Dialect,
    is_stream: bool,
    /// A stream's unfinished line, or all of another reply.
    pending: Vec<u8>,
    reply: Value,
    step: Step,
    /// What the model has written, for an estimate.
    written_bytes: u64,
}

pub(super) struct Tapped {
    pub(super) reply: Value,
    pub(super) step: Step,
    pub(super) written_bytes: u64,
}

impl Tap {
    pub(super) fn new(dialect: Dialect, is_stream: bool) -> Self {
        Self {
            dialect,
            is_stream,
            pending: Vec::new(),
            reply: Value::Null,
            step: Step::More,
            written_bytes: 0,
        }
    }

    pub(super) fn push(&mut self, mut bytes: &[u8]) -> Result<(), &'static str> {
        while let Some(end) = memchr::memchr2(b'\n', b'\r', bytes).filter(|_| self.is_stream) {
            self.pending.extend_from_slice(&bytes[..end]);
            self.take_line();
            bytes = &bytes[end + 1..];
        }
        self.pending.extend_from_slice(bytes);
        let is_too_long = self.pending.len() as u64 + self.written_bytes > MAX_REPLY_BYTES as u64;
        if is_too_long { Err("the provider's reply is over 64 MiB") } else { Ok(()) }
    }

    pub(super) fn finish(mut self) -> Tapped {
        if self.is_stream {
            self.take_line();
        } else {
            self.reply = serde_json::from_slice(&self.pending).unwrap_or_default();
            self.written_bytes = self.pending.len() as u64;
            self.step =
                if self.dialect.api().is_reply(&self.reply) { Step::Whole } else { Step::More };
        }
        Tapped { reply: self.reply, step: self.step, written_bytes: self.written_bytes }
    }

    /// All three APIs put each event's JSON on one line.
    fn take_line(&mut self) {
        if let Some(Ok(event)) =
            self.pending.strip_prefix(b"data:").map(serde_json::from_slice::<Value>)
        {
            self.written_bytes +=
                text_bytes(&event["delta"]) + text_bytes(&event["choices"][0]["delta"]);
            let step = self.dialect.api().absorb(&mut self.reply, event);
            if self.step != Step::Failed && step != Step::More {
                self.step = step;
            }
        }
        self.pending.clear();
    }
}

fn text_bytes(delta: &Value) -> u64 {
    match delta {
        Value::String(text) => text.len() as u64,
        Value::Array(items) => items.iter().map(text_bytes).sum(),
        Value::Object(fields) => {
            fields.iter().filter(|(name, _)| *name != "type").map(|(_, it)| text_bytes(it)).sum()
        }
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stream_reads_the_same_wherever_it_is_cut_and_with_any_line_ending() {
        let whole = json!({"id": "m", "content": [{"type": "text", "text": "héllo"}], "stop_reason": "end_turn", "stop_sequence": null, "usage": {"input_tokens": 1, "output_tokens": 2}});
        let stream = Dialect::Messages.stream(whole.clone());
        for (ending, size) in
            ["\n", "\r\n"].into_iter().flat_map(|ending| (1..40).map(move |size| (ending, size)))
        {
            let mut tap = Tap::new(Dialect::Messages, true);
            stream
                .replace('\n', ending)
                .as_bytes()
                .chunks(size)
                .for_each(|chunk| tap.push(chunk).unwrap());
            let Tapped { reply, step, .. } = tap.finish();
            assert!(
                step == Step::Whole
                    && reply["content"] == whole["content"]
                    && reply["usage"] == whole["usage"]
            );
        }
    }
}
