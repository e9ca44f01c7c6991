//! The limits on cost, tokens and turns.

use std::sync::{Arc, Barrier};

use cofferdam::Status;
use cofferdam::result::ErrorKind;

use super::{assert_cost, python};
use crate::support::model::Server;
use crate::support::{Launch, Project, docker, greeting};

/// Of the greeting from claude-sonnet-4-6.
const REPLY_USD: f64 = 0.00045;

#[test]
fn fifty_loops_at_once_end_at_most_one_reply_over_and_every_call_counts() {
    let (model, project) = (Server::greeting(), Project::new());
    // The request is long enough for the 1,005 tokens that the model says it has.
    let script = r#"
        printf '{"model":"claude-sonnet-4-6","max_tokens":9,"stream":true,"system":"%1100s"}' > /tmp/ask
        for i in $(seq 50); do
            while curl -fsS -o /dev/null -H "x-api-key: $ANTHROPIC_API_KEY" -d @/tmp/ask $ANTHROPIC_BASE_URL/v1/messages; do :; done &
        done 2>/dev/null
        echo kept > work; wait"#;
    project
        .exec(&["--budget=0.2", "--image", docker::tools_image()], script)
        .envs(model.variables())
        .finish()
        .expect(1);

    let (result, calls) = (project.result(), model.requests().len());
    assert_eq!(
        (result.status, result.is_partial, project.read("work").as_str()),
        (Status::Budget, true, "kept\n")
    );
    assert_eq!(
        (calls as f64, result.spending.num_turns),
        ((0.2 / REPLY_USD).ceil(), Some(calls as u64))
    );
    assert_cost(&project, calls as f64 * REPLY_USD);
}

#[test]
fn calls_go_together_while_the_budget_covers_them() {
    let all_here = Arc::new(Barrier::new(20));
    let model = Server::start(move |request, stream| {
        all_here.wait();
        greeting::write(request, stream)
    });
    let program = "from concurrent.futures import ThreadPoolExecutor\nprint(sum(b'Hello' in it.read() for it in ThreadPoolExecutor(20).map(post, [ASK] * 20)))";
    assert_eq!(
        python(&Project::new(), &["--timeout=1m"], program)
            .envs(model.variables())
            .finish()
            .expect(0)
            .out(),
        "20"
    );
}

#[test]
fn a_lone_call_goes_while_anything_is_left_and_one_that_will_not_stop_is_stopped() {
    for (flag, calls, status) in [
        ("--budget=0.0000001", 1, Status::Budget),
        ("--max-tokens=2029", 3, Status::Budget),
        ("--max-turns=2", 2, Status::MaxTurns),
    ] {
        let (model, project) = (Server::greeting(), Project::new());
        python(&project, &[flag], "while True: post(ASK).read()")
            .envs(model.variables())
            .finish()
            .expect(143)
            .said(flag.split('=').next().unwrap());
        assert_eq!((model.requests().len(), project.result().status), (calls, status), "{flag}");
    }
}

#[test]
fn claude_ends_at_its_limit_and_its_work_is_kept() {
    for (flag, status) in [("--budget=0.001", Status::Budget), ("--max-turns=2", Status::MaxTurns)]
    {
        let (model, project) =
            (Server::running(&["touch one", "touch two", "touch three"]), Project::new());
        project
            .cofferdam(&["run", "go", "--out=../out", "--model=claude-sonnet-4-6", flag])
            .envs(model.variables())
            .finish()
            .expect(1);
        let result = project.result();
        assert_eq!(
            (result.status, result.spending.num_turns, model.requests().len()),
            (status, Some(2), 2)
        );
        assert!(project.has("two") && !project.has("three"));
    }
}

#[test]
fn the_default_budget_counts_claudes_default_model() {
    let (model, project) = (Server::greeting(), Project::new());
    project.cofferdam(&["run", "go", "--out=../out"]).envs(model.variables()).finish().expect(0);
    let result = project.result();
    assert!(
        result.spending.cost_usd.is_some() && result.gateway.budget_usd == Some(20.0),
        "{:?}",
        result.warnings
    );
}

#[test]
fn the_users_own_budget_is_refused_for_a_model_with_no_price() {
    let (model, project) = (Server::greeting(), Project::new());
    let how = "--price my-alias=INPUT,OUTPUT";
    project
        .cofferdam(&["run", "go", "--model=my-alias", "--budget=5"])
        .envs(model.variables())
        .finish()
        .expect(2)
        .assert_one_line(how);

    let program = "print(post(ASK).status, post({**ASK, 'model': 'my-alias'}).status)";
    let ask = |flags| python(&project, flags, program).envs(model.variables()).finish().expect(0);
    assert_eq!(
        (ask(&["--budget=5"]).said(how).out().as_str(), model.requests().len()),
        ("200 400", 1)
    );
    assert_eq!(ask(&["--budget=5", "--price=my-alias=1,2"]).out(), "200 200");
}

#[test]
fn an_agent_whose_model_turns_out_to_have_no_price_has_not_been_tested() {
    let (model, project) = (Server::running(&["true"]), Project::new());
    let mut run =
        project.cofferdam(&["run", "go", "--model=my-alias", "--budget=5", "--out=../out"]);
    run.envs([("LITELLM_BASE_URL", model.url.as_str()), ("LITELLM_API_KEY", crate::support::KEY)])
        .finish()
        .expect(3);
    assert_eq!(
        (project.result().error.unwrap().kind, model.requests().len()),
        (ErrorKind::Price, 1)
    );
}
