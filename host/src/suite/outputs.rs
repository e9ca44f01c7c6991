//! What a trial left: saved in its folder under the format's names, and gathered as the judges' `outputs`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use serde_json::{Map, Value, json};
use walkdir::WalkDir;

use super::case::{Case, INPUTS};
use super::events;
use super::plan::Plan;
use super::store::{EVENTS, MODIFIED, RUN_RESULT};
use super::template::python_text;
use crate::run_folder::{self, STDERR, STDOUT};
use crate::{RunResult, text};

/// Of one file or log, and of all the files of a trial. Judges get only the names of further files.
const FILE_BYTES: u64 = 16 << 20;
const TOTAL_BYTES: u64 = 64 << 20;

/// Changes in these folders are no part of the work.
const NOT_WORK: [&str; 6] =
    [".claude", ".work", ".staged-plugins", "subagents", "hooks", ".cursor"];
const CACHES: [&str; 4] = ["__pycache__", "node_modules", ".venv", ".pytest_cache"];

pub(super) fn gather(
    plan: &Plan,
    case: &Case,
    workspace: &Path,
    folder: &Path,
    run: &RunResult,
    events: Vec<Value>,
) -> io::Result<Value> {
    let (metrics, is_given) =
        (metrics(run), |trace: &str| plan.file.traces.get(trace) != Some(&false));
    run_folder::save(folder, RUN_RESULT, &metrics)?;
    run_folder::save(folder, EVENTS, &events)?;
    let mut collector =
        Collector { plan, workspace: &workspace.canonicalize()?, folder, room: TOTAL_BYTES };
    if let Some(name) = INPUTS.into_iter().find(|name| case.folder.join(name).is_file()) {
        collector.keep(&case.folder.join(name), name)?;
    }
    let mut outputs = collector.files(run)?;
    // In the same way as the files, so that what is expected still equals what was written.
    let (secrets, mut expected) =
        (plan.scrubber.with(&[]), of_case(case).map_err(io::Error::other)?);
    expected.values_mut().for_each(|value| _ = secrets.json(value));
    outputs.extend(expected);

    let log = |name| {
        Ok::<_, io::Error>(
            String::from_utf8_lossy(&tail(&folder.join(name), FILE_BYTES)?).into_owned(),
        )
    };
    let (stdout, tools) =
        (log(STDOUT)?, plan.file.outputs.iter().filter_map(|output| output.tool.as_deref()));
    let is_wanted = |call: &&Value| {
        tools.clone().any(|tool| call["name"].as_str().is_some_and(|name| name.contains(tool)))
    };
    let calls = events::calls(events::replies(&events))
        .filter(is_wanted)
        .map(|call| json!({"name": call["name"], "input": call["input"]}));
    outputs.insert("tool_calls".into(), calls.collect());
    let conversation =
        if events.is_empty() { stdout.clone() } else { events::said(&events, &["text"]) };
    outputs.insert("conversation".into(), conversation.into());
    outputs.insert("events".into(), if is_given("events") { events.into() } else { json!([]) });
    let logs = [("stdout", stdout), ("stderr", log(STDERR)?)]
        .into_iter()
        .filter(|(name, text)| is_given(name) && !text.is_empty());
    outputs.extend(logs.map(|(name, text)| (name.into(), text.into())));
    let figures = ["exit_code", "duration_s", "cost_usd", "num_turns", "token_usage"]
        .into_iter()
        .filter(|_| is_given("metrics"));
    outputs.extend(figures.map(|name| (name.into(), metrics[name].clone())));
    Ok(outputs.into())
}

pub(super) fn tail(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    let start = file.metadata()?.len().saturating_sub(limit);
    io::Seek::seek(&mut file, io::SeekFrom::Start(start))?;
    file.read_to_end(&mut bytes).map(|_| bytes)
}

pub(super) fn tokens(it: crate::message::TokenUsage) -> Value {
    json!({"input": it.input, "output": it.output, "cache_read": it.cache_read, "cache_create": it.cache_write})
}

/// An agent that failed never has the code 0, whatever its process said.
fn metrics(run: &RunResult) -> Value {
    let (spending, code) = (&run.spending, run.exit_code.map_or(-1, i16::from));
    let tokens = spending.token_usage.map(tokens);
    json!({
        "exit_code": match run.status {
            crate::Status::Success => 0,
            crate::Status::Timeout => -1,
            _ => if code == 0 { 1 } else { code },
        },
        "duration_s": run.duration_s, "token_usage": tokens, "cost_usd": spending.cost_usd, "num_turns": spending.num_turns,
        "per_model_usage": spending.per_model_usage, "per_model_turns": spending.per_model_turns,
        "permission_denials": run.report.permission_denials, "error": run.error.as_ref().map(|error| &error.message),
    })
}

fn of_case(case: &Case) -> Result<Map<String, Value>, crate::ConfigError> {
    let (input, annotations, mut outputs) = (case.input()?, case.annotations()?, Map::new());
    let fields = input
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| format!("**{key}**: {}", python_text(value)));
    outputs.insert("inputs".into(), fields.collect::<Vec<_>>().join("\n\n").into());
    for (key, name) in annotations
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key, value.as_str()?)))
    {
        let is_in_case = |path: &std::path::PathBuf| {
            path.is_file()
                && case.folder.canonicalize().is_ok_and(|folder| path.starts_with(folder))
        };
        let text = case
            .folder
            .join(name)
            .canonicalize()
            .ok()
            .filter(is_in_case)
            .and_then(|path| text::read_file(&path, FILE_BYTES).ok());
        outputs.extend(text.map(|text| (format!("annotation_{key}_content"), text.into())));
    }
    outputs.insert("annotations".into(), annotations);
    Ok(outputs)
}

struct Collector<'a> {
    plan: &'a Plan,
    /// Its real path.
    workspace: &'a Path,
    folder: &'a Path,
    room: u64,
}

impl Collector<'_> {
    fn files(&mut self, run: &RunResult) -> io::Result<Map<String, Value>> {
        let (mut outputs, mut files, mut modified, workspace) =
            (Map::new(), Map::new(), Map::new(), self.workspace);
        let roots: Vec<std::path::PathBuf> = self
            .plan
            .output_paths()
            .map(|path| workspace.join(path).components().collect())
            .collect();
        // No link is followed, at its end or on the way.
        let is_real = |path: &Path| path.canonicalize().is_ok_and(|real| real == path);
        for root in roots.iter().filter(|root| is_real(root)) {
            let stem = root.file_name().unwrap_or_default().to_string_lossy();
            for entry in WalkDir::new(root)
                .sort_by_file_name()
                .into_iter()
                .flatten()
                .filter(|it| it.file_type().is_file() && it.path().to_str().is_some())
            {
                let name =
                    entry.path().strip_prefix(workspace).unwrap_or(entry.path()).to_string_lossy();
                let content = self.keep(entry.path(), &name)?;
                if entry.depth() <= 1
                    && content.is_string()
                    && !outputs.contains_key(&format!("{stem}_file"))
                {
                    outputs.extend([
                        (format!("{stem}_content"), content.clone()),
                        (format!("{stem}_file"), name.as_ref().into()),
                    ]);
                }
                files.insert(name.into(), content);
            }
        }
        let is_work = |name: &&String| {
            !NOT_WORK.iter().any(|it| Path::new(name).starts_with(it))
                && !name.split('/').any(|part| CACHES.contains(&part))
        };
        for name in
            run.workspace.iter().flat_map(|it| it.added.iter().chain(&it.modified)).filter(is_work)
        {
            let path = workspace.join(name);
            if is_real(&path) && path.is_file() && !roots.iter().any(|root| path.starts_with(root))
            {
                let content = self.keep(&path, &format!("{MODIFIED}/{name}"))?;
                modified.extend(content.is_string().then(|| (name.clone(), content.clone())));
                files.insert(format!("{MODIFIED}/{name}"), content);
            }
        }
        outputs.extend((!modified.is_empty()).then(|| ("modified_files".into(), modified.into())));
        outputs.insert("files".into(), files.into());
        Ok(outputs)
    }

    /// Saves a file without its secrets, and gives what a judge gets of it.
    fn keep(&mut self, source: &Path, name: &str) -> io::Result<Value> {
        let secrets = self.plan.scrubber.with(&[]);
        let target = self.folder.join(secrets.text(name));
        fs::create_dir_all(target.parent().unwrap_or(self.folder))?;
        let mut saved = secrets.writer(io::BufWriter::new(File::create(&target)?));
        let size = io::copy(&mut File::open(source)?, &mut saved)?;
        saved.finish()?;
        let text =
            (size <= FILE_BYTES.min(self.room)).then(|| fs::read_to_string(&target).ok()).flatten();
        self.room -= text.as_ref().map_or(0, |_| size);
        Ok(text.map_or_else(
            || json!({"_binary": true, "path": name, "name": name.rsplit('/').next()}),
            Value::from,
        ))
    }
}
