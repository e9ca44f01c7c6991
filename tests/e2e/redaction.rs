//! No secret in anything that a run writes or sends.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cofferdam::agent::{Cli, Task};
use cofferdam::{Redactor, RunOptions, Runner, Workspace};

use crate::agents::{Agent, Subject};
use crate::judge::judge;
use crate::support::collector::{Collector, SECRET_KEY};
use crate::support::model::Server;
use crate::support::{KEY, Launch, Project};

/// Each holds this, which no encoding but base64 changes.
const CORE: &str = "canary";

/// By the route that makes each known.
const PLANTED: [&str; 10] = [
    "flag-canary/0 1+\"2\\é",
    "forwarded-canary-345",
    "filed-canary-678",
    "canary9f8e7d6c5b4a",
    "configured-canary-901",
    "ambient-canary-234",
    "url-canary-567",
    "header-canary-890",
    "pattern-canary-42",
    "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFcanaryAASCBKcwggSjAgEAAoIBAQC7\n-----END KEY-----",
];

/// Prints each value of `values.json` in every way, to stdout and stderr. With an argument, also a byte at a time.
const SPILL: &str = r#"
import base64, json, os, sys, urllib.parse
for value in json.load(open("values.json")):
    forms = [value, json.dumps(value), urllib.parse.quote(value), urllib.parse.quote_plus(value)]
    if "pattern" not in value:
        forms += [base64.encodebytes(b"x" * pad + value.encode()).decode() for pad in (0, 46, 50)]
    for stream in 1, 2:
        os.write(stream, "\n".join(forms + [""]).encode())
    for byte in (value + "\n").encode() * (len(sys.argv) > 1):
        os.write(1, bytes([byte]))
print("ordinary: Ada Lovelace /run/agent.sock eu-central-1 max_tokens")
"#;

fn assert_clean(what: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes).replace("\\n", "").replace('\n', "");
    for pad in 0..3 {
        let encoded = STANDARD.encode(format!("{}{CORE}", "x".repeat(pad)));
        for sought in [CORE, &encoded[[0, 2, 3][pad]..(pad + CORE.len()) * 8 / 6]] {
            let found = text.find(sought).map(|at| {
                String::from_utf8_lossy(
                    &text.as_bytes()[at.saturating_sub(100)..text.len().min(at + 50)],
                )
            });
            assert_eq!(found, None, "in {what}");
        }
    }
}

#[test]
fn canaries_from_every_route_are_in_no_byte_that_any_agent_or_output_writes_or_sends() {
    let agents = [Agent::Claude, Agent::Codex, Agent::Pi, Agent::Cli, Agent::Cursor, Agent::Hosted];
    let formats = ["--format=jsonl", "--format=text", "--format=json"].into_iter().cycle();
    // The last prints them as its own output, where the others have them as a tool's.
    for (agent, format) in agents.map(Some).into_iter().chain([None]).zip(formats) {
        let subject = Subject::new(
            agent.unwrap_or(Agent::Cli),
            &["python3 spill.py; python3 spill.py > made.txt 2>&1"],
        );
        let (project, langfuse, otlp, model) =
            (&subject.project, Collector::start(), Collector::start(), Server::greeting());
        let values: Vec<_> = PLANTED.into_iter().chain([SECRET_KEY]).collect();
        project
            .write("values.json", serde_json::json!(values).to_string())
            .write("spill.py", SPILL);
        project.write(
            "../vars",
            format!(
                "DB_PASSWORD={}\nSTRIPE={}\nREGION=eu-central-1\nSIGNING_KEY=\"{}\"",
                PLANTED[2], PLANTED[3], PLANTED[9]
            ),
        );
        project.write(
            "cofferdam.toml",
            "redact_patterns = ['pattern-\\w+-\\d+']\nenv_files = ['../vars']",
        );
        let mut run = subject.run(&[
            format,
            "--telemetry",
            "--read-only",
            &format!("--trace-metadata=note={KEY}"),
        ]);
        if agent == Some(Agent::Hosted) {
            run.envs([("A_TOKEN", PLANTED[0]), ("C_SECRET", PLANTED[4])]);
        } else {
            project.sh(&format!(
                "printf '\\n[env]\\nC_SECRET = \"{}\"' >> cofferdam.toml",
                PLANTED[4]
            ));
            run.arg("--forward-env=B_TOKEN").arg(format!("--env=A_TOKEN={}", PLANTED[0]));
            run.arg(format!("--setup=python3 spill.py # {KEY}"));
        }
        run.args(
            (!matches!(agent, Some(Agent::Cursor | Agent::Hosted) | None))
                .then_some("--record=../tape.json"),
        );
        run.args(agent.is_none().then_some("--command=python3 spill.py {model}"));
        let (url, header) = (
            format!("postgres://me:{}@db/x", PLANTED[6]),
            format!("authorization=Bearer%20{}", PLANTED[7]),
        );
        let host = [
            ("B_TOKEN", PLANTED[1]),
            ("CI_JOB_TOKEN", PLANTED[5]),
            ("DATABASE_URL", &url),
            ("OTEL_EXPORTER_OTLP_HEADERS", &header),
            ("ANTHROPIC_API_KEY", KEY),
            ("GIT_AUTHOR_NAME", "Ada Lovelace"),
            ("SSH_AUTH_SOCK", "/run/agent.sock"),
        ];
        let host = || host.into_iter().chain(langfuse.as_langfuse()).chain(otlp.as_otlp());
        let ran = run.envs(host()).finish().expect(0);
        let judged = judge(project, &["--model=claude-x", "--telemetry"])
            .envs(host())
            .envs(model.variables())
            .finish()
            .expect(3);
        project
            .cofferdam(&["score", "../out", "mine=1", "--comment", PLANTED[5]])
            .envs(host())
            .finish()
            .expect(0);

        let name = format!("{agent:?}");
        [&ran.stdout, &ran.stderr, &judged.stdout, &judged.stderr]
            .iter()
            .for_each(|bytes| assert_clean(&name, bytes));
        for request in [&*langfuse, &*otlp, &model].into_iter().flat_map(Server::requests) {
            assert_clean(&format!("{name}: {}", request.head), &request.bytes);
        }
        // The agent's refused work is its own, and only secrets are taken out of it.
        for path in project
            .sh("find .. -type f -path '../out/*' -o -name tape.json -o -type f -path '../home/*'")
            .lines()
        {
            let text = project.read(path);
            assert_clean(
                &format!("{name}: {path}"),
                if path.contains("/refused/") { text.replace(PLANTED[8], "") } else { text }
                    .as_bytes(),
            );
        }
        for text in [
            project.read("../out/messages.jsonl"),
            otlp.requests().into_iter().map(|it| it.text).collect(),
            model.requests().remove(0).text,
        ] {
            assert!(
                text.matches("[REDACTED]").count() > 60
                    && text
                        .contains("ordinary: Ada Lovelace /run/agent.sock eu-central-1 max_tokens"),
                "{name}: {text}"
            );
        }
    }
}

#[test]
fn a_value_under_a_sensitive_key_is_blanked_everywhere_and_the_tool_still_gets_it() {
    let (project, collector) = (Project::new(), Collector::start());
    let call = serde_json::json!({"name": "mcp__db__open", "input": {"login": {"Password": "canary"}, "max_tokens": 4096}});
    project.write(
        "../script.json",
        serde_json::json!({"replies": [{"tool_calls": [call]}, {"text": "Done."}]}).to_string(),
    );
    project.write(
        "../mcp.json",
        crate::agents::mcp_config(
            "db",
            "open",
            "str(len(request['params']['arguments']['login']['Password']))",
            "python3",
        ),
    );
    let flags = [
        "run",
        "go",
        "--out=../out",
        "--script=../script.json",
        "--mcp-config=../mcp.json",
        "--telemetry",
        "--format=jsonl",
    ];
    assert_clean(
        "stdout",
        &project.cofferdam(&flags).envs(collector.as_otlp()).finish().expect(0).stdout,
    );
    project.assert_run_folder_lacks(CORE);
    let tool = collector.span("execute_tool mcp__db__open");
    assert_eq!(
        [tool.get("gen_ai.tool.call.arguments"), tool.get("gen_ai.tool.call.result")],
        [r#"{"login":{"Password":"[REDACTED]"},"max_tokens":4096}"#, "6"]
    );
}

#[tokio::test]
async fn a_redactor_changes_all_that_is_told_and_nothing_of_what_it_means() {
    let (project, mut options) = (Project::new(), RunOptions::default());
    (options.workspace, options.out) = (Some(Workspace::None), Some(project.beside("out")));
    options.agent.command = Some(r#"sh -c 'echo canary >&2; echo canary; echo "{\"type\": \"result\", \"success\": false, \"text\": \"canary\"}"'"#.parse().unwrap());
    options
        .redactors
        .push(Redactor::new(|text| text.replace(CORE, "bird").replace("result", "gone")));
    let task = Task::new("the canary").on_message(|message| {
        if format!("{message:?}").contains(CORE) { Err("it leaked") } else { Ok(()) }
    });
    let result =
        Runner::new(project.environment()).run(&Cli, task, options).unwrap().finish().await;
    assert_eq!(
        (
            result.error.unwrap().message.as_str(),
            project.sh("cat ../out/stderr.log ../out/prompt.txt").as_str()
        ),
        ("bird", "bird\nthe bird")
    );
    project.assert_run_folder_lacks(CORE);
}

#[test]
fn a_password_that_is_a_word_changes_no_status_rule_model_or_patch() {
    let subject = Subject::new(
        Agent::Claude,
        &["echo import postgres > db.py; cat db.py", "touch dropped-postgres-k3y-12345"],
    );
    let host = [
        ("DATABASE_URL", "postgres://me:postgres@db/x"),
        ("AUTH_ROLE", "assistant"),
        ("A_TOKEN", "k3y-12345"),
    ];
    let flags = ["--read-only", "--intercept=Bash(postgres-k3y) => No.", r"--redact-pattern=\d-\d"];
    let finished = subject.run(&flags).envs(host).finish().expect(0);
    let (result, said) = (subject.project.result(), finished.out());
    assert!(
        said.contains("[tool_output] import [REDACTED]")
            && said.contains("No.")
            && !said.contains("postgres"),
        "{said}"
    );
    assert_eq!(
        (result.workspace.unwrap().added, result.requested_model.as_deref()),
        (vec!["db.py".into()], Some("claude-sonnet-4-6"))
    );
    assert!(subject.project.read("../out/changes.patch").contains("+import postgres"));
}
