//! Traces and scores. MLflow is the real server; Langfuse and other collectors are stood in for.

mod delivery;
mod mlflow;
mod spans;

use std::process::Command;

use serde_json::json;

use crate::support::Project;

/// The tree of [`with_a_subagent`].
const TREE: &str = "invoke_agent claude-code[sandbox start, setup, \
    chat claude-sonnet-4-6[execute_tool Agent[invoke_agent subagent[chat claude-haiku-4-5[execute_tool Bash], chat claude-haiku-4-5]]], \
    chat claude-sonnet-4-6]";

/// A run of the real Claude Code, whose subagent runs one command.
fn with_a_subagent(project: &Project) -> Command {
    let call = json!({"name": "Agent", "input": {"description": "Sub", "prompt": "SUBTASK", "run_in_background": false}});
    let sub = json!([{"tool_calls": [{"name": "Bash", "input": {"command": "echo from-the-tool"}}]}, {"text": "Sub is done."}]);
    let script = json!({"replies": [{"tool_calls": [call]}, {"text": "Done."}], "conversations": [{"when": "SUBTASK", "replies": sub}]});
    project.write("../script.json", script.to_string());
    let mut command = project.cofferdam(&[
        "run",
        "Do the task",
        "--out=../out",
        "--script=../script.json",
        "--telemetry",
        "--setup=true",
    ]);
    command.args(["--model=claude-sonnet-4-6", "--subagent-model=claude-haiku-4-5"]);
    command
}
