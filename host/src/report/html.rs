//! One page that needs no other file. Its data is JSON, which its script shows only as text. Each run's details
//! are a block of their own, parsed when they are opened.

use std::collections::HashMap;
use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde_json::json;
use serde_json::ser::{Formatter, Serializer};
use sha2::{Digest, Sha256};

use super::{comparisons, detail, figures};
use crate::suite::SuiteResult;

const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = concat!(
    include_str!("page/dom.js"),
    include_str!("page/plot.js"),
    include_str!("page/grid.js"),
    include_str!("page/trial.js"),
    include_str!("page/main.js")
);

/// For the details of all trials together, and of one.
const DETAIL_BYTES: usize = 32 << 20;
const TRIAL_BYTES: std::ops::RangeInclusive<usize> = 4 << 10..=4 << 20;

/// Writes the report of these runs, side by side.
pub fn html(results: &[SuiteResult], out: &mut impl Write) -> io::Result<()> {
    let hash = STANDARD.encode(Sha256::digest(SCRIPT));
    write!(
        out,
        "<!doctype html>\n<!-- cofferdam -->\n<html lang=\"en\"><head><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
        <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{hash}'\">\n\
        <title>Cofferdam report</title><style>{STYLE}</style></head><body><noscript>This report needs JavaScript.</noscript>\n"
    )?;
    let count = results.iter().map(|result| result.trials.len()).sum::<usize>();
    let (room, mut blocks) = (
        (DETAIL_BYTES / count.max(1)).clamp(*TRIAL_BYTES.start(), *TRIAL_BYTES.end()),
        HashMap::new(),
    );
    for (place, (result, label)) in results.iter().zip(figures::labels(results)).enumerate() {
        let mut details = Vec::new();
        for folders in result.trials.iter().map(detail::run_folders) {
            let (each, mut own) = (room / folders.len().max(1), Vec::new());
            for folder in folders {
                let next = blocks.len();
                // The trials of a batch share theirs.
                own.push(*blocks.entry(folder.clone()).or_insert(next));
                if blocks.len() > next {
                    block(
                        out,
                        &format!("id=\"detail-{next}\""),
                        &detail::of_run(
                            &folder,
                            if detail::is_batch(&folder) { *TRIAL_BYTES.end() } else { each },
                        ),
                    )?;
                }
            }
            details.push(own);
        }
        #[derive(Serialize)]
        struct Run<'a> {
            label: String,
            spent: String,
            details: Vec<Vec<usize>>,
            result: &'a SuiteResult,
        }
        block(
            out,
            &format!("class=\"run\" id=\"run-{place}\""),
            &Run { label, spent: figures::spent(result), details, result },
        )?;
    }
    block(out, "id=\"comparisons\"", &json!(comparisons(results)))?;
    writeln!(out, "<script>{SCRIPT}</script></body></html>")
}

fn block(out: &mut impl Write, attributes: &str, data: &impl Serialize) -> io::Result<()> {
    write!(out, "<script type=\"application/json\" {attributes}>")?;
    data.serialize(&mut Serializer::with_formatter(&mut *out, Inert))?;
    writeln!(out, "</script>")
}

/// JSON with no `<` in it, so that nothing can end its element early.
struct Inert;

impl Formatter for Inert {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        out.write_all(text.replace('<', "\\u003c").as_bytes())
    }
}
