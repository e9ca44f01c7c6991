//! Every agent. Claude Code, Codex and pi are the real ones; Cursor and OpenAI's containers are stood in for.

mod claude_control;
mod claude_options;
mod cli;
mod cursor;
mod hosted;
mod options;
mod table;

use std::process::Command;

use cofferdam::Message;
use cofferdam::message::MessageKind;
use serde_json::{Value, json};

use crate::support::model::Server;
use crate::support::{KEY, Launch, Project, Running, repository};

#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Agent {
    Claude,
    Codex,
    Pi,
    Cli,
    Cursor,
    Hosted,
}

/// An agent whose model runs some shell commands, one a turn, and then says "Done.". If it is given
/// the skill of [`write_plugin`] with its arguments, it says "Skilled.".
pub(crate) struct Subject {
    agent: Agent,
    pub(crate) project: Project,
    commands: String,
    _service: Option<Running>,
}

impl Subject {
    pub(crate) fn new(agent: Agent, commands: &[&str]) -> Self {
        let (project, listed) = (Project::new(), json!(commands).to_string());
        let (name, field) = match agent {
            Agent::Claude => ("Bash", "command"),
            Agent::Codex => ("exec_command", "cmd"),
            _ => ("bash", "command"),
        };
        let calls = commands
            .iter()
            .map(|command| json!({"tool_calls": [{"name": name, "input": {field: command}}]}));
        let skilled =
            json!([{"when": "SKILL-TEXT for some arguments", "replies": [{"text": "Skilled."}]}]);
        let script = json!({"replies": calls.chain([json!({"text": "Done."})]).collect::<Value>(), "conversations": skilled});
        project.write("../script.json", script.to_string());
        let service = (agent == Agent::Hosted).then(|| {
            let mut service = project
                .command("python3".as_ref(), &["-c", include_str!("hosted_service.py"), &listed])
                .start();
            service.await_line("ready");
            service
        });
        Self { agent, project, commands: listed, _service: service }
    }

    pub(crate) fn run(&self, flags: &[&str]) -> Command {
        let has_gateway = !matches!(self.agent, Agent::Cursor | Agent::Hosted);
        self.command(
            &[if has_gateway { &["--script=../script.json"][..] } else { &[] }, flags].concat(),
        )
    }

    /// With this server in the script's place.
    pub(crate) fn run_against(&self, model: &Server, flags: &[&str]) -> Command {
        let mut command = self.command(flags);
        command
            .envs(model.variables())
            .envs([("OPENAI_BASE_URL", model.url.as_str()), ("OPENAI_API_KEY", KEY)]);
        command
    }

    /// `cofferdam eval` in the place of `run`.
    pub(crate) fn eval(&self) -> Command {
        let has_gateway = !matches!(self.agent, Agent::Cursor | Agent::Hosted);
        self.launch(&["eval"], if has_gateway { &["--script=../script.json"] } else { &[] })
    }

    fn command(&self, flags: &[&str]) -> Command {
        self.launch(&["run", "some arguments"], flags)
    }

    fn launch(&self, words: &[&str], flags: &[&str]) -> Command {
        let mount = |file: &str| format!("--mount={}/{file}:/opt/agent:ro", repository().display());
        let own = match self.agent {
            Agent::Claude => ["--model=claude-sonnet-4-6", "--env=CLAUDE_CODE_MAX_RETRIES=1"]
                .map(String::from)
                .into(),
            Agent::Codex => ["--agent=codex", "--model=gpt-5.5"].map(String::from).into(),
            Agent::Pi => ["--agent=pi", "--model=gpt-5.5"].map(String::from).into(),
            Agent::Hosted => ["--agent=responses-api", "--model=gpt-5.5"].map(String::from).into(),
            Agent::Cli => vec![
                "--agent=cli".into(),
                "--model=gpt-5.5".into(),
                "--command=python3 /opt/agent {model}".into(),
                mount("examples/cli-agent.py"),
            ],
            Agent::Cursor => vec![
                "--agent=cursor".into(),
                "--agent-setting=binary=/opt/agent".into(),
                "--forward-env=CURSOR_API_KEY".into(),
                format!("--env=COMMANDS={}", self.commands),
                mount("tests/e2e/agents/fake_cursor.py"),
            ],
        };
        let _ = std::fs::remove_dir_all(self.project.beside("out"));
        let mut command = self.project.cofferdam(words);
        command
            .arg("--out=../out")
            .args(own)
            .args(flags)
            .env("CURSOR_API_KEY", "cursor-canary-0123456789");
        if self.agent == Agent::Hosted {
            command
                .env("OPENAI_BASE_URL", self.project.read("../url"))
                .env("OPENAI_API_KEY", KEY)
                .env("COFFERDAM_CACHE_DIR", self.project.beside("cache"));
        }
        command
    }
}

/// Gives the flag that loads it.
fn write_plugin(project: &Project) -> &'static str {
    project.write("../kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    project.write(
        "../kit/skills/greet/SKILL.md",
        "---\nname: greet\ndescription: Greets people.\n---\nSKILL-TEXT for $ARGUMENTS\n",
    );
    project
        .write("../kit/skills/greet/words.txt", "hello")
        .write("../kit/eval/answers.txt", "not for the agent");
    "--plugin-dir=../kit"
}

fn messages(project: &Project) -> Vec<Message> {
    String::from_utf8(project.saved("messages.jsonl"))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Each with whether it was an error.
fn tool_results(project: &Project) -> Vec<(String, bool)> {
    let result = |message: Message| match message.kind {
        MessageKind::ToolResult { content, is_error, .. } => Some((content, is_error)),
        _ => None,
    };
    messages(project).into_iter().filter_map(result).collect()
}

/// `cofferdam run` of Claude Code, whose model makes these calls, one a turn.
fn claude_calling(project: &Project, calls: &[(&str, Value)], flags: &[&str]) -> Command {
    let calls =
        calls.iter().map(|(name, input)| json!({"tool_calls": [{"name": name, "input": input}]}));
    let last = ["Done.", "Done again.", "Done thrice."].map(|text| json!({"text": text}));
    project.write(
        "../script.json",
        json!({"replies": calls.chain(last).collect::<Value>()}).to_string(),
    );
    let _ = std::fs::remove_dir_all(project.beside("out"));
    project.cofferdam(&[&["run", "go", "--out=../out", "--script=../script.json"], flags].concat())
}

fn bash(command: &str) -> (&'static str, Value) {
    ("Bash", json!({"command": command}))
}

/// For a server with one tool, whose reply is this Python expression.
pub(crate) fn mcp_config(server: &str, tool: &str, reply: &str, program: &str) -> String {
    const SERVER: &str = r#"
import json, sys
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
    "tools/list": {"tools": [{"name": sys.argv[1], "inputSchema": {"type": "object"}}]},
}
for request in map(json.loads, sys.stdin):
    if request["method"] == "tools/call":
        RESULTS["tools/call"] = {"content": [{"type": "text", "text": eval(sys.argv[2])}]}
    if "id" in request:
        outcome = {"result": RESULTS[request["method"]]} if request["method"] in RESULTS else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)"#;
    json!({"mcpServers": {server: {"command": program, "args": ["-c", SERVER, tool, reply]}}})
        .to_string()
}
