//! The Claude Code parser on the real program's output. `streams/` holds what release 2.1.358
//! printed against a scripted model that reports 100 input and 20 output tokens a reply.

use std::sync::Arc;

use cofferdam::Message;
use cofferdam::agent::{Agent, ClaudeCode, Session, Task};
use cofferdam::message::MessageKind;
use serde_json::{Value, json};

fn parse(events: impl IntoIterator<Item = Value>) -> (Vec<Message>, Box<dyn Session>) {
    let mut session = ClaudeCode.prepare(&Task::new("go")).unwrap();
    (events.into_iter().flat_map(|event| session.parse(Arc::new(event))).collect(), session)
}

fn recorded(name: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(format!(
        "{}/tests/streams/claude-{name}.jsonl",
        env!("CARGO_MANIFEST_DIR")
    ));
    text.unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_recorded_stream_reads_as_its_snapshot() {
    let names = [
        "text",
        "tool-call",
        "permission-denied",
        "max-turns",
        "budget-cut",
        "401",
        "subagent",
        "background-killed",
        "progress",
    ];
    let mut shown = String::new();
    for name in names {
        let (messages, session) = parse(recorded(name));
        for message in &messages {
            assert_eq!(
                &serde_json::from_value::<Message>(serde_json::to_value(message).unwrap()).unwrap(),
                message
            );
        }
        let lines: Vec<_> = messages.iter().filter_map(Message::line).collect();
        let report = session.report();
        let denied: Vec<_> = report.permission_denials.iter().map(|it| &it.tool_name).collect();
        shown += &format!(
            "== {name}\n{}\n{:?}\ndenied {denied:?}\n\n",
            lines.join("\n"),
            session.verdict(),
        );
    }
    insta::assert_snapshot!(shown);
}

#[test]
fn a_heartbeat_names_the_real_call() {
    let (messages, _) = parse(recorded("progress"));
    let progress =
        messages.iter().find(|it| matches!(it.kind, MessageKind::ToolProgress { .. })).unwrap();
    assert!(
        matches!(&progress.kind, MessageKind::ToolProgress { tool_use_id, .. } if tool_use_id == "toolu_0001")
    );
    assert_eq!(progress.parent_tool_use_id, None);
}

#[test]
fn a_result_with_a_subagent_still_running_is_not_the_end() {
    let running = json!({"type": "system", "subtype": "background_tasks_changed", "tasks": [{}]});
    let result = json!({"type": "result", "is_error": false});
    assert!(!parse([running, result.clone()]).1.is_finished());
    assert!(parse([result]).1.is_finished());
}

#[test]
fn a_rate_limit_is_read_and_an_unknown_event_passes_through() {
    let events = [
        json!({"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 9}}),
        json!({"type": "new", "x": 1}),
    ];
    let (messages, _) = parse(events.clone());
    assert_eq!(
        messages[0].kind,
        MessageKind::RateLimit { status: "rejected".into(), resets_at: Some(9) }
    );
    assert_eq!(
        (&messages[1].kind, &*messages[1].raw),
        (&MessageKind::System { subtype: "new".into(), text: None }, &events[1])
    );
}
