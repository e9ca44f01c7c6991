//! `inputs.tools`, on the real Claude Code.

use serde_json::{Value, json};

use super::{eval, scripted};
use crate::support::{Launch, Project};

fn question(text: &str) -> Value {
    let options =
        ["Red", "Green", "Blue"].map(|label| json!({"label": label, "description": label}));
    json!({"question": text, "header": "Colour", "options": options, "multiSelect": false})
}

fn run(project: &Project, calls: &[(&str, Value)], choice: &str, code: i32) -> Vec<String> {
    let replies = calls
        .iter()
        .map(|(name, input)| json!({"tool_calls": [{"name": name, "input": input}]}))
        .chain([json!({"text": "Done."})]);
    let answers = json!({"when": "Prefer the sea", "replies": [{"tool_calls": [{"name": "submit_answer", "input": {"label": choice}}]}]});
    project.write(
        "../script.json",
        json!({"replies": replies.collect::<Value>(), "conversations": [answers]}).to_string(),
    );
    eval(project, &["--script=../script.json"]).finish().expect(code);
    let events: Vec<Value> = serde_json::from_slice(&project.saved("cases/a/events.json")).unwrap();
    events.iter().filter_map(|event| event["content"].as_str().map(String::from)).collect()
}

#[test]
fn handlers_answer_questions_and_hold_calls_back() {
    let project = scripted("", &[("a", "")]);
    let tools = "[{match: Questions to the user, prompt: Prefer the sea}, {match: 'Any reads and writes of Jira, by script or with Write'}]";
    project.write("eval.yaml", format!("execution: {{prompt: go, env: {{JIRA: https://Test.example}}}}\ndataset: {{path: cases}}\ninputs: {{tools: {tools}}}"));
    let ask = ("AskUserQuestion", json!({"questions": [question("First?"), question("Second?")]}));
    let files = [
        ("Read", json!({"file_path": "/workspace/input.yaml"})),
        ("Write", json!({"file_path": "/workspace/x", "content": "x"})),
    ];
    let said = run(&project, &[ask.clone(), files[0].clone(), files[1].clone()], "Blue", 0);
    assert!(
        said[0].contains(r#""First?"="Blue", "Second?"="Blue""#)
            && said[1].contains("script")
            && said[2].contains("Write is blocked"),
        "{said:?}"
    );

    let handlers = "case_overrides: {First?: Green}\nhandlers:\n- {patterns: [AskUserQuestion], prompt: Prefer the sea}\n\
        - {patterns: [Bash], input_filters: [JIRA], env_checks: {JIRA: {must_contain: [test]}}}\n- {patterns: [Bash], input_filters: [push], env_checks: {JIRA: {must_contain: [stage]}}}";
    project.write("tool_handlers.yaml", handlers);
    let [passes, held, free] = ["echo jira push", "echo Push", "echo free"]
        .map(|command| ("Bash", json!({"command": command})));
    let said = run(&project, &[ask.clone(), passes, held, free], "Blue", 0);
    assert!(
        said[0].contains(r#""First?"="Green", "Second?"="Blue""#)
            && said[2].contains("Bash is blocked"),
        "{said:?}"
    );
    assert_eq!([&said[1], &said[3]], ["jira push", "free"]);

    eval(&project, &["--script=../script.json", "--agent=codex"])
        .finish()
        .expect(2)
        .said("codex cannot honour");
    project.write(
        "tool_handlers.yaml",
        "handlers: [{patterns: [AskUserQuestion], prompt: Prefer the sea}]",
    );
    run(&project, &[ask], "Pink", 3);
}
