//! The gateway, as programs in the sandbox and providers meet it.

mod budget;
mod clients;
mod egress;
mod meter;
mod providers;
mod replay;
mod traffic;

use std::process::Command;

use serde_json::Value;

use crate::support::model::Server;
use crate::support::{KEY, Project, docker};

/// Defines `post`, which gives the response whatever its status, and `ASK`, a small request.
const PRELUDE: &str = r#"
import json, os, urllib.request, urllib.error
ASK = {"model": "claude-sonnet-4-6", "max_tokens": 100, "messages": [{"role": "user", "content": "Hi."}]}
def post(body, path="/v1/messages", headers={}):
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], **headers}
    request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + path, json.dumps(body).encode(), headers)
    try:
        return urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        return error
"#;

/// Each of these runs has the run folder to itself.
fn python(project: &Project, flags: &[&str], program: &str) -> Command {
    docker::base_image();
    let _ = std::fs::remove_dir_all(project.beside("out"));
    project.cofferdam(
        &[&["exec", "--out=../out"], flags, &["python3", "-uc", &format!("{PRELUDE}{program}")]]
            .concat(),
    )
}

/// One server as both Anthropic and OpenAI.
fn as_both(model: &Server) -> Vec<(&str, &str)> {
    [model.variables(), [("OPENAI_BASE_URL", &model.url), ("OPENAI_API_KEY", KEY)]].concat()
}

fn audit(project: &Project, kind: &str) -> Vec<Value> {
    let log = String::from_utf8(project.saved("audit.jsonl")).unwrap();
    log.lines().map(|line| line.parse::<Value>().unwrap()).filter(|it| it["type"] == kind).collect()
}

#[track_caller]
fn assert_cost(project: &Project, expected: f64) {
    let cost = project.result().spending.cost_usd;
    assert!(cost.is_some_and(|cost| (cost - expected).abs() < 1e-9), "{cost:?} is not {expected}");
}
