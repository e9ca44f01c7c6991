//! Credentials from env files: model keys go to the gateway alone, and the rest to the process alone.

use cofferdam::result::SkipReason::{EnvFile, ModelKey, SteersRun};

use crate::support::docker::docker;
use crate::support::model::Server;
use crate::support::{KEY, Launch, Project, reasons};

#[test]
fn a_file_in_the_workspace_serves_the_run_and_stays_out_of_it() {
    const COMMANDS: [&str; 2] = [
        r#"printf %s "$DEPLOY_TOKEN|$SIGNING_KEY" | sha256sum > hash; env; ls -A . conf > listing; echo X=1 | tee ci.vars conf/keys"#,
        "until [ -e /tmp/inspected ]; do sleep 0.05; done",
    ];
    let (project, model) = (Project::new(), Server::running(&COMMANDS));
    let pem = "-----BEGIN KEY-----\ncanaryAAAABBBBCCCCDDDDEEEEFFFFGGGG==\n-----END KEY-----";
    let file = format!("\u{feff}# CI\nexport DEPLOY_TOKEN=canary$cd#ef\nSIGNING_KEY=\"{pem}\"\n")
        .replace('\n', "\r\n");
    project
        .write("ci.vars", &file)
        .write("conf/keys", format!("ANTHROPIC_API_KEY='{KEY}'\nANTHROPIC_BASE_URL={}", model.url));

    let mut run = project
        .cofferdam(&["run", "go", "--out=../out", "--env-file=ci.vars", "--env-file=conf/keys"])
        .start();
    let container = run.await_line("Bash: until").container();
    assert!(
        !(docker(&["inspect", &container]) + &docker(&["exec", &container, "env"]))
            .contains("canary")
    );
    docker(&["exec", "--detach", &container, "touch", "/tmp/inspected"]);
    assert!(!run.finish().expect(0).out().contains("canary"));

    assert!(
        model
            .requests()
            .iter()
            .all(|request| request.head.contains(KEY) && !request.body.to_string().contains(KEY))
    );
    project.write("expected", format!("canary$cd#ef|{pem}"));
    assert_eq!(project.read("hash").trim_end(), project.sh("sha256sum < expected"));
    assert_eq!(
        (project.read("ci.vars"), project.read("listing")),
        (file, ".:\nconf\nhash\nlisting\n\nconf:\n".into())
    );
    let report = project.result().workspace.unwrap();
    assert_eq!(reasons(&report.left_out), [("ci.vars", EnvFile), ("conf/keys", ModelKey)].into());
    assert_eq!(reasons(&report.refused), [("ci.vars", SteersRun), ("conf/keys", SteersRun)].into());
    project.assert_run_folder_lacks("canary");
}

#[test]
fn each_source_wins_over_the_one_before() {
    let project = Project::new();
    project.write("one", "A=1\nB=1\nC=1\nD=1\nE=1\nBARE\nABSENT").write("two", "B=2\nC=2\nD=2");
    let flags = [
        "--unset-env=E",
        "--env=D=flag",
        "--forward-env=C",
        "--forward-env=D",
        "--env-file=one",
        "--env-file=two",
    ];
    let mut command =
        project.exec(&flags, "echo $A $B $C $D ${E-unset} $BARE ${ABSENT-unset} ${OTHER-unset}");
    let finished =
        command.envs(["A", "C", "D", "BARE", "OTHER"].map(|name| (name, "host"))).finish();
    assert_eq!(finished.expect(0).out(), "1 2 host flag unset host unset unset");
}

#[test]
fn a_link_to_an_env_file_is_guarded_with_it() {
    let project = Project::new();
    project.write("real", "TOKEN=canary").sh("ln -s real link");
    let finished = project
        .exec(&["--env-file=link"], "cat link 2>/dev/null || echo hidden; rm link; echo X=1 > link")
        .finish();
    assert_eq!(
        (finished.expect(0).out().as_str(), project.read("link").as_str()),
        ("hidden", "TOKEN=canary")
    );
}

#[test]
fn an_error_names_the_line_and_never_the_value() {
    let project = Project::new();
    project.write("bad", "A=1\n\ncanary secret value\n");
    let finished = project.cofferdam(&["run", "go", "--env-file=bad"]).finish().expect(2);
    finished.assert_one_line("cannot use the env file bad: line 3: ");
    assert!(!finished.err().contains("canary"));
}
