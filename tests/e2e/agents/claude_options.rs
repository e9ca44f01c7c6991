//! What only Claude Code has: rules, modes, settings, servers, subagents and a fallback.

use std::io::Write;

use cofferdam::Status;
use cofferdam::result::ErrorKind;
use serde_json::json;

use super::{bash, claude_calling, tool_results};
use crate::support::model::{Server, write_head};
use crate::support::{Launch, Project, greeting};

fn errors(project: &Project) -> Vec<bool> {
    tool_results(project).into_iter().map(|(_, is_error)| is_error).collect()
}

#[test]
fn denials_hold_for_commands_and_paths_and_a_flag_adds_to_the_files() {
    let project = Project::new();
    project.write("secrets/key", "k").write(
        "cofferdam.toml",
        r#"deny_tools = [{path = "secrets/", tools = ["Grep", "Write"]}]"#,
    );
    let read = |path| ("Read", json!({"file_path": path}));
    let write = |path| ("Write", json!({"file_path": path, "content": "x"}));
    let calls = [
        bash("rm secrets/key"),
        read("/workspace/secrets/key"),
        write("/workspace/secrets/new"),
        read("/etc/passwd"),
        write("/workspace/made"),
    ];
    claude_calling(&project, &calls, &["--deny-tool=Bash(rm *)", "--deny-tool=Read(/etc/**)"])
        .finish()
        .expect(0);
    assert_eq!(
        (errors(&project), project.sh("ls secrets; cat made").as_str()),
        (vec![true, true, true, true, false], "key\nx")
    );
    assert_eq!(
        project.result().report.permission_denials[0].tool_input["command"],
        "rm secrets/key"
    );
}

#[test]
fn rules_that_allow_are_a_list_of_all_that_may_change_anything() {
    let project = Project::new();
    let calls = [
        bash("touch one"),
        bash("mkdir two"),
        ("Write", json!({"file_path": "/workspace/three", "content": ""})),
    ];
    claude_calling(&project, &calls, &["--allow-tool=Bash(touch *)"]).finish().expect(0);
    assert_eq!(
        (project.sh("ls").as_str(), project.result().report.permission_denials.len()),
        ("one", 2)
    );
    for (mode, expected) in [("default", [true; 3]), ("acceptEdits", [false; 3])] {
        claude_calling(&project, &calls, &["--permission-mode", mode]).finish().expect(0);
        assert_eq!(errors(&project), expected, "{mode}");
    }
}

#[test]
fn the_workspaces_settings_load_only_on_request_and_the_users_own_always() {
    let project = Project::new();
    let hook = |file| json!({"SessionStart": [{"hooks": [{"type": "command", "command": format!("touch {file}")}]}]});
    project.write(".claude/settings.json", json!({"hooks": hook("by-project")}).to_string());
    claude_calling(&project, &[], &[&format!("--agent-setting=hooks={}", hook("by-flag"))])
        .finish()
        .expect(0);
    assert_eq!(project.sh("ls"), "by-flag");
    let finished =
        claude_calling(&project, &[], &["--setting-sources=project", "--tools=Read,Grep"])
            .finish()
            .expect(0);
    assert!(
        project.has("by-project") && finished.out().contains("tools=2\n"),
        "{}",
        finished.out()
    );
}

#[test]
fn an_mcp_server_runs_in_the_sandbox_and_one_that_cannot_start_is_not_the_agents_failure() {
    let project = Project::new();
    let run = |program| {
        project.write("../mcp.json", super::mcp_config("mine", "ping", "'pong'", program));
        claude_calling(&project, &[("mcp__mine__ping", json!({}))], &["--mcp-config=../mcp.json"])
            .finish()
    };
    run("python3").expect(0);
    assert_eq!(tool_results(&project), [("pong".into(), false)]);
    run("missing").expect(3).said("an MCP server did not start: \"mine\"");
}

#[test]
fn a_subagent_has_its_own_model_and_transcript_and_one_that_is_killed_fails_the_run() {
    let project = Project::new();
    let run = |command, background: bool, flag| {
        let call = json!({"name": "Agent", "input": {"description": "Sub", "prompt": "SUBTASK", "run_in_background": background}});
        let sub = json!([{"tool_calls": [{"name": "Bash", "input": {"command": command}}]}, {"text": "Sub is done."}]);
        project.write("../script.json", json!({"replies": [{"tool_calls": [call]}, {"text": "Done."}], "conversations": [{"when": "SUBTASK", "replies": sub}]}).to_string());
        project.sh("rm -rf ../out");
        project
            .cofferdam(&[
                "run",
                "go",
                "--out=../out",
                "--script=../script.json",
                "--model=claude-sonnet-4-6",
                flag,
            ])
            .finish()
    };
    run("true", false, "--subagent-model=claude-haiku-4-5").expect(0);
    let (result, transcript) =
        (project.result(), String::from_utf8(project.saved("subagents/1.jsonl")).unwrap());
    assert_eq!(
        (
            result.spending.per_model_turns["claude-haiku-4-5"],
            result.report.resolved_model.as_deref()
        ),
        (2, Some("claude-sonnet-4-6"))
    );
    assert!(transcript.contains("Sub is done.") && !transcript.contains("\"Done."), "{transcript}");
    run("tail -f /dev/null", true, "--env=CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS=1000")
        .expect(1)
        .said("killed a background task");
}

#[test]
fn an_unknown_slash_command_or_skill_fails_the_run() {
    let project = Project::new();
    claude_calling(&project, &[], &["--skill=no-such-skill"])
        .finish()
        .expect(1)
        .said("no skill or command /no-such-skill");
    assert_eq!(project.result().error.unwrap().kind, ErrorKind::Agent);
    project
        .cofferdam(&["run", "/nope now", "--script=../unused.yaml"])
        .finish()
        .expect(1)
        .said("no skill or command /nope");
    project
        .cofferdam(&["run", "/etc/hosts is wrong", "--script=../unused.yaml"])
        .finish()
        .expect(0);
}

#[test]
fn the_result_names_the_fallback_model_when_that_answered() {
    let model = Server::start(|request, stream| {
        if request.body["model"] == "claude-haiku-4-5" {
            return greeting::write(request, stream);
        }
        write_head(
            stream,
            "529 Overloaded",
            "content-type: application/json\r\nretry-after-ms: 1",
        )?;
        write!(
            stream,
            r#"{{"type": "error", "error": {{"type": "overloaded_error", "message": "Overloaded"}}}}"#
        )
    });
    let project = Project::new();
    project
        .cofferdam(&[
            "run",
            "go",
            "--out=../out",
            "--model=claude-sonnet-4-6",
            "--fallback-model=claude-haiku-4-5",
        ])
        .envs(model.variables())
        .finish()
        .expect(0);
    let result = project.result();
    assert_eq!(
        (result.status, result.report.resolved_model.as_deref()),
        (Status::Success, Some("claude-haiku-4-5"))
    );
}

#[test]
fn settings_and_servers_that_it_would_pass_over_stop_the_run() {
    let project = Project::new();
    let calls = [bash("touch made")];
    claude_calling(
        &project,
        &calls,
        &["--deny-tool=Bash( touch * )", "--agent-setting=cleanupPeriodDays=soon"],
    )
    .finish()
    .expect(3)
    .said("rejects its settings");
    assert!(!project.has("made"));
    project.write("../mcp.json", r#"{"mcpServers": {"x": {"comand": "y"}}}"#);
    claude_calling(&project, &[], &["--mcp-config=../mcp.json"])
        .finish()
        .expect(3)
        .said("MCP server is not valid");
    project.write(".claude/settings.json", "{\"a\": 1,}");
    claude_calling(&project, &[], &["--setting-sources=project"])
        .finish()
        .expect(2)
        .said("trailing comma");
    claude_calling(&project, &[], &["--follow-up=/nope"])
        .finish()
        .expect(1)
        .said("no skill or command /nope");
}

#[test]
fn a_skill_wins_over_a_built_in_command_and_its_edits_do_not_come_back() {
    let project = Project::new();
    project.write(
        "skills/review/SKILL.md",
        "\u{feff}---\nname: other\ndescription: Reviews.\n---\nMY-OWN-TEXT\n",
    );
    let edit = json!({"tool_calls": [{"name": "Bash", "input": {"command": "echo more >> skills/review/SKILL.md"}}]});
    let script = json!({"replies": [{"text": "Built in."}], "conversations": [{"when": "MY-OWN-TEXT", "replies": [edit, {"text": "Mine."}]}]});
    project.write("../script.json", script.to_string());
    for flags in [&[][..], &["--plugin-dir=."]] {
        project.sh("rm -rf ../out");
        project
            .cofferdam(&["run", "--skill=review", "--out=../out", "--script=../script.json"])
            .args(flags)
            .finish()
            .expect(0)
            .said("it would steer the next run");
        assert_eq!(project.result().report.output.as_deref(), Some("Mine."));
    }
}

#[test]
fn a_skill_may_have_a_dot_in_its_name_and_a_budget_takes_a_models_alias() {
    let (project, model) = (Project::new(), Server::greeting());
    project.write(
        ".claude/skills/rfe.create/SKILL.md",
        "---\ndescription: Creates.\n---\nMY-OWN-TEXT\n",
    );
    project
        .cofferdam(&["run", "--skill=rfe.create", "--model=opus", "--budget=1", "--out=../out"])
        .envs(model.variables())
        .finish()
        .expect(0);
    assert!(
        model.requests()[0].text.contains("MY-OWN-TEXT")
            && project.result().spending.cost_usd.is_some()
    );
}

#[test]
fn a_plugin_keeps_the_dot_in_its_own_name() {
    let (project, model) = (Project::new(), Server::greeting());
    project
        .write("p/.claude-plugin/plugin.json", r#"{"name": "my.plugin"}"#)
        .write("p/skills/a.b/SKILL.md", "---\ndescription: Does.\n---\nMY-OWN-TEXT\n");
    project
        .cofferdam(&["run", "--skill=a.b", "--plugin-dir=p"])
        .envs(model.variables())
        .finish()
        .expect(0);
    assert!(model.requests()[0].text.contains("MY-OWN-TEXT"));
}

#[test]
fn a_server_that_it_leaves_running_is_no_timeout() {
    let project = Project::new();
    let call = ("Bash", json!({"command": "tail -f /dev/null", "run_in_background": true}));
    claude_calling(&project, &[call], &["--idle-timeout=20s"])
        .finish()
        .expect(0)
        .said("after the agent had finished");
    assert_eq!(project.result().report.output.as_deref(), Some("Done."));
}

#[test]
fn a_plan_that_tries_a_command_is_denied_it_and_succeeds() {
    let project = Project::new();
    let finished =
        claude_calling(&project, &[bash("python3 -c 'print(1)'")], &["--permission-mode=plan"])
            .finish()
            .expect(0);
    assert!(
        errors(&project) == [true] && !finished.err().contains("warning"),
        "{}",
        finished.err()
    );
}

#[test]
fn a_question_is_answered_beside_a_list_of_tools_and_a_subagent_is_intercepted_by_either_name() {
    let project = Project::new();
    let options =
        json!([{"label": "Red", "description": "r"}, {"label": "Blue", "description": "b"}]);
    let question = json!({"questions": [{"question": "Which colour?", "header": "Colour", "options": options, "multiSelect": false}]});
    let calls = [
        ("AskUserQuestion", question),
        bash("mkdir made"),
        ("Agent", json!({"description": "Sub", "prompt": "go"})),
    ];
    claude_calling(
        &project,
        &calls,
        &[
            "--answer=colour => Blue",
            "--allow-tool=Read",
            "--tools=Bash,Agent",
            "--intercept=Task => Alone.",
        ],
    )
    .finish()
    .expect(0);
    let results = tool_results(&project);
    assert!(
        results[0].0.contains("Blue") && !project.has("made") && results[2].0.contains("Alone."),
        "{results:?}"
    );
}
