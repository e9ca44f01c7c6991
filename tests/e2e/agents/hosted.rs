//! The Responses API's hosted shell, on a stand-in that the official client accepts.

use std::process::Command;

use cofferdam::agent::ResponsesApi;
use cofferdam::{RunOptions, Runner, Workspace};
use nix::sys::signal::Signal;

use super::{Agent, Subject, write_plugin};
use crate::support::{KEY, Launch, repository, stdout_of};

const HANGING: [&str; 1] = ["tail -f /dev/null"];

fn count(subject: &Subject, request: &str) -> usize {
    subject.project.read("../requests").lines().filter(|line| line.starts_with(request)).count()
}

#[test]
fn the_official_client_accepts_the_stand_in_strictly() {
    let subject = Subject::new(Agent::Hosted, &["touch a b c d e"]);
    let program = r#"
import openai, sys
client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="k", _strict_response_validation=True)
skill = client.skills.retrieve(client.skills.create(files=[("s/SKILL.md", b"text")]).id)
box = client.containers.create(name="n", skills=[{"type": "skill_reference", "skill_id": skill.id}]).id
upload = client.containers.files.create(box, file=("up", b"bytes"))
tools = [{"type": "shell", "environment": {"type": "container_reference", "container_id": box}}]
events = list(client.responses.create(model="m", input=[{"role": "user", "content": "go"}], tools=tools, stream=True))
print(events[-1].response.output_text, len(list(client.containers.files.list(box))), client.containers.files.content.retrieve(upload.id, container_id=box).read())
client.containers.delete(box), client.skills.delete(skill.id)"#;
    let (clients, url) = (
        stdout_of(&mut Command::new(repository().join("scripts/fetch-clients"))),
        subject.project.read("../url"),
    );
    let flags = [
        &format!("--mount={clients}:/clients:ro"),
        "--env=PYTHONPATH=/clients",
        "--allow-host",
        url.trim_start_matches("http://"),
    ];
    let finished = subject
        .project
        .cofferdam(&[&["exec"], &flags[..], &["python3", "-c", program, &url]].concat())
        .finish();
    assert_eq!(finished.expect(0).out(), "Done. 6 b'bytes'");
}

#[test]
fn a_tree_goes_up_and_comes_back_through_the_filter_with_no_engine() {
    let subject = Subject::new(
        Agent::Hosted,
        &["ls -A > seen; ./deep/er/tool; mkdir new; touch new/a new/b new/c new/d cofferdam.toml"],
    );
    let project = &subject.project;
    project
        .write("deep/er/tool", "#!/bin/sh\necho ran >> deep/er/tool; exit")
        .write("same", "")
        .write(".env", format!("OPENAI_API_KEY={KEY}"));
    project.sh("chmod +x deep/er/tool; git init -q");
    subject
        .run(&["--agent-setting=memory_limit_mb=2000", "--effort=low"])
        .env("DOCKER_HOST", "unix:///nowhere")
        .finish()
        .expect(0)
        .said("success after");

    let result = project.result();
    let workspace = result.workspace.unwrap();
    assert_eq!(
        (workspace.added.len(), workspace.modified, workspace.refused[0].path.as_str()),
        (5, vec!["deep/er/tool".into()], "cofferdam.toml")
    );
    assert_eq!(project.sh("test -x deep/er/tool; grep -v workspace.tar seen"), "deep\nsame\nseen");
    assert!(
        result.sandbox.is_none()
            && result.spending.is_estimate
            && result.spending.cost_usd.is_some()
    );
    let requests = project.read("../requests");
    assert!(
        [r#""memory_limit": "4g""#, r#""type": "disabled""#, r#""effort": "low""#]
            .iter()
            .all(|it| requests.contains(it)),
        "{requests}"
    );
}

#[test]
fn a_skill_is_uploaded_once_until_it_changes_or_the_cache_is_cleared() {
    let subject = Subject::new(Agent::Hosted, &[]);
    let flags = [write_plugin(&subject.project), "--skill=greet"];
    for (change, uploads) in
        [("true", 1), ("true", 1), ("echo more >> ../kit/skills/greet/words.txt", 2)]
    {
        subject.project.sh(change);
        subject.run(&flags).finish().expect(0);
        assert_eq!(count(&subject, "POST /v1/skills"), uploads);
    }
    gc(&subject, &["--cache"]).finish().expect(0);
    assert_eq!(count(&subject, "DELETE /v1/skills"), 2);
}

/// With no engine, so that it clears nothing of the other tests'.
fn gc(subject: &Subject, flags: &[&str]) -> Command {
    let mut command = subject.project.cofferdam(&[&["gc"], flags].concat());
    command
        .envs(subject.run(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))))
        .env("DOCKER_HOST", "unix:///nowhere");
    command
}

#[test]
fn its_container_is_deleted_on_every_path_out() {
    let subject = Subject::new(Agent::Hosted, &HANGING);
    let balance =
        || count(&subject, "POST /v1/containers ") - count(&subject, "DELETE /v1/containers/");
    let interrupt = |signal| {
        let mut run = subject.run(&[]).start();
        run.await_line("Bash: tail").signal(signal);
        run.finish()
    };
    subject.run(&["--model=cut"]).finish().expect(3);
    subject.run(&["--idle-timeout=1s"]).finish();
    interrupt(Signal::SIGTERM).expect(143);
    assert_eq!(balance(), 0);

    interrupt(Signal::SIGKILL);
    assert_eq!(balance(), 1);
    assert!(gc(&subject, &[]).finish().expect(0).out().contains("removed hosted cntr_"));
    interrupt(Signal::SIGKILL);
    subject.run(&["--model=cut"]).finish().expect(3);
    assert_eq!(balance(), 0);

    let (project, runtime) = (&subject.project, tokio::runtime::Runtime::new().unwrap());
    let _run = runtime.block_on(async {
        let mut options = RunOptions::default();
        (options.workspace, options.agent.model) = (Some(Workspace::None), Some("gpt-5.5".into()));
        let environment = project
            .environment()
            .with("OPENAI_BASE_URL", project.read("../url"))
            .with("OPENAI_API_KEY", KEY);
        let mut run = Runner::new(environment).run(&ResponsesApi, "go", options).unwrap();
        run.next().await.unwrap();
        run
    });
    assert_eq!(balance(), 1);
    drop(runtime);
    assert_eq!(balance(), 0);
}

#[test]
fn a_file_that_the_provider_has_lost_does_not_cost_the_others() {
    let subject = Subject::new(Agent::Hosted, &["touch a.lost $(seq 40)"]);
    subject.run(&[]).finish().expect(3).said("has lost /mnt/data/a.lost");
    assert_eq!(subject.project.sh("ls | wc -l"), "40");
}
