//! Taking part in a run of Claude Code, by options and from the library.

use cofferdam::agent::{ClaudeCode, Decision, Task};
use cofferdam::message::MessageKind;
use cofferdam::result::ErrorKind;
use cofferdam::{Run, RunOptions, Runner, Status, Workspace};
use serde_json::{Value, json};

use super::{bash, claude_calling, tool_results};
use crate::support::{Launch, Project};

fn question(text: &str) -> (&'static str, Value) {
    let options = ["Red", "Blue"].map(|label| json!({"label": label, "description": label}));
    (
        "AskUserQuestion",
        json!({"questions": [{"question": text, "header": "Colour", "options": options, "multiSelect": false}]}),
    )
}

fn start(project: &Project, calls: &[(&str, Value)], task: Task) -> Run {
    claude_calling(project, calls, &[]);
    let mut options = RunOptions::default();
    (options.workspace, options.out) =
        (Some(Workspace::Dir(project.path(""))), Some(project.beside("out")));
    options.gateway.script = Some(project.beside("script.json"));
    Runner::new(project.environment()).run(&ClaudeCode, task, options).unwrap()
}

#[test]
fn calls_are_intercepted_questions_answered_and_prompts_follow() {
    let project = Project::new();
    let calls = [
        bash("touch one # jira"),
        bash("touch two"),
        question("Which colour for the wall?"),
        question("And the door?"),
    ];
    let flags = [
        "--intercept=Bash(ji+ra) => Ticket 7 was made.",
        "--answer=WALL => Blue",
        "--follow-up=More.",
        "--follow-up=And more.",
    ];
    claude_calling(&project, &calls, &flags).finish().expect(0);
    let results = tool_results(&project);
    for ((said, _), expected) in results.iter().zip(["Ticket 7 was made.", "", "Blue", "Red"]) {
        assert!(said.contains(expected), "{results:?}");
    }
    let result = project.result();
    assert_eq!(
        (project.sh("ls").as_str(), result.report.output.as_deref(), result.exit_code),
        ("two", Some("Done thrice."), Some(0))
    );
}

#[test]
fn interception_holds_in_a_background_subagent_and_in_the_turn_that_it_wakes() {
    let project = Project::new();
    let call = |command| json!({"tool_calls": [{"name": "Bash", "input": {"command": command}}]});
    let agent = json!({"tool_calls": [{"name": "Agent", "input": {"description": "Sub", "prompt": "SUBTASK", "run_in_background": true}}]});
    let conversations = json!([{"when": "SUBTASK", "replies": [call("sleep 1"), call("touch by-sub"), {"text": "Sub is done."}]}]);
    project.write("../script.json", json!({"replies": [agent, {"text": "Waiting."}, call("touch by-main"), {"text": "Done."}], "conversations": conversations}).to_string());
    project
        .cofferdam(&[
            "run",
            "go",
            "--out=../out",
            "--script=../script.json",
            "--intercept=Bash(touch) => Kept.",
        ])
        .finish()
        .expect(0);
    assert_eq!(
        (
            tool_results(&project).iter().filter(|it| it.0.contains("Kept.")).count(),
            project.sh("ls").as_str()
        ),
        (2, "")
    );
}

#[tokio::test]
async fn a_callback_decides_on_each_call() {
    let project = Project::new();
    let task = Task::new("go").on_tool_call(async |call| match call.input["command"].as_str() {
        Some("touch one") => Decision::Rewrite(json!({"command": "touch rewritten"})),
        Some("touch two") => Decision::Deny("Not that.".into()),
        Some(_) => Decision::Proceed,
        None => Decision::Answer([("Which?".into(), "Green".into())].into()),
    });
    let result = start(
        &project,
        &[bash("touch one"), bash("touch two"), bash("touch three"), question("Which?")],
        task,
    )
    .finish()
    .await;
    assert_eq!((result.status, project.sh("ls").as_str()), (Status::Success, "rewritten\nthree"));
    assert!(tool_results(&project)[3].0.contains("Green"));
}

#[tokio::test]
async fn prompts_are_streamed_into_a_running_sandbox() {
    let (project, (sender, mut prompts)) = (Project::new(), tokio::sync::mpsc::unbounded_channel());
    let mut run = start(
        &project,
        &[],
        Task::new("go").follow_ups(futures_util::stream::poll_fn(move |cx| prompts.poll_recv(cx))),
    );
    let (mut sender, mut said) = (Some(sender), Vec::new());
    while let Some(message) = run.next().await {
        if let MessageKind::Result { text, .. } = message.kind {
            sender
                .take()
                .iter()
                .for_each(|sender| sender.send(format!("You said {text}")).unwrap());
            said.push(text);
        }
    }
    assert_eq!(
        (run.finish().await.status, said),
        (Status::Success, vec!["Done.".into(), "Done again.".into()])
    );
}

#[tokio::test]
async fn an_error_from_the_callback_on_messages_stops_the_agent_with_a_partial_result() {
    let project = Project::new();
    let task = Task::new("go").on_message(|message| match message.line() {
        Some(line) if line.contains("tail") => Err("seen enough"),
        _ => Ok(()),
    });
    let result =
        start(&project, &[bash("touch begun"), bash("tail -f /dev/null")], task).finish().await;
    let error = result.error.clone().unwrap();
    assert_eq!(
        (result.status, error.kind, result.is_partial, project.has("begun")),
        (Status::Cancelled, ErrorKind::Callback, true, true)
    );
    assert!(error.message.ends_with("seen enough") && result == project.result());
}
