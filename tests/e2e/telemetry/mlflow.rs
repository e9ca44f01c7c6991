//! A real run and its judge, in a real MLflow server.

use serde_json::{Value, json};

use super::{TREE, with_a_subagent};
use crate::agents::{Agent, Subject};
use crate::judge::{VERDICT, judge, scripted};
use crate::support::collector::{Span, tree};
use crate::support::model::Server;
use crate::support::{Launch, Project, repository};

#[test]
#[ignore = "installs and starts MLflow: make test-full"]
fn mlflow_has_the_tree_the_tokens_the_cost_and_the_scores() {
    let project = Project::new();
    let hold = "echo $MLFLOW_TRACKING_URI > ../url; echo ready; cat";
    let mut server = project
        .command(&repository().join("scripts/with-mlflow"), &["sh", "-c", hold])
        .envs(std::env::vars())
        .start();
    server.await_line("ready");
    let url = project.sh("cat ../url");
    let variables =
        [("MLFLOW_TRACKING_URI", url.as_str()), ("MLFLOW_EXPERIMENT_NAME", "our evals")];
    let get = |path: &str| {
        project
            .sh(&format!("curl --silent --fail --noproxy '*' '{url}/api/{path}'"))
            .parse::<Value>()
            .unwrap()
    };
    let read = |project: &Project| {
        get(&format!("3.0/mlflow/traces/get?trace_id=tr-{}", project.result().trace_id.unwrap()))["trace"].take()
    };
    let figure = |info: &Value, name: &str| {
        info["trace_metadata"][name].as_str().unwrap().parse::<Value>().unwrap()
    };

    with_a_subagent(&project)
        .args([
            "--trace-name=nightly",
            "--trace-user=ada",
            "--trace-metadata=case=7",
            "--telemetry-timeout=1m",
        ])
        .envs(variables)
        .finish()
        .expect(0);
    judge(&project, &[scripted(&project, "submit_judgment", VERDICT), "--telemetry"])
        .envs(variables)
        .finish()
        .expect(0);
    project
        .cofferdam(&["score", "../out", "mine=0.5", "--comment=Half."])
        .envs(variables)
        .finish()
        .expect(0);

    let trace = read(&project);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let span = |it: &Value| Span {
        name: text(&it["name"]),
        trace: text(&it["trace_id"]),
        id: text(&it["span_id"]),
        parent: text(&it["parent_span_id"]),
        start: it["start_time_unix_nano"].as_u64().unwrap(),
        attributes: Default::default(),
    };
    let mut spans: Vec<_> = trace["spans"].as_array().unwrap().iter().map(span).collect();
    spans.sort_by_key(|span| span.start);
    assert_eq!(tree(&spans, ""), TREE);

    let (info, tokens) = (&trace["trace_info"], project.result().spending.token_usage.unwrap());
    let usage = figure(info, "mlflow.trace.tokenUsage");
    assert_eq!([&usage["input_tokens"], &usage["output_tokens"]], [tokens.input, tokens.output]);
    assert_eq!(
        [
            &info["state"],
            &info["tags"]["mlflow.traceName"],
            &info["tags"]["case"],
            &info["trace_metadata"]["mlflow.trace.user"]
        ],
        ["OK", "nightly", "7", "ada"]
    );
    let experiment = get("2.0/mlflow/experiments/get-by-name?experiment_name=our%20evals");
    assert_eq!(
        info["trace_location"]["mlflow_experiment"]["experiment_id"],
        experiment["experiment"]["experiment_id"]
    );
    let scores = info["assessments"].as_array().unwrap().iter();
    let mut scores: Vec<_> = scores
        .map(|it| {
            json!([
                it["assessment_name"],
                it["feedback"]["value"],
                it["rationale"],
                it["source"]["source_type"]
            ])
        })
        .collect();
    scores.sort_by_key(Value::to_string);
    assert_eq!(
        scores,
        [json!(["mine", 0.5, "Half.", "CODE"]), json!(["right", 8.0, "Fine.", "LLM_JUDGE"])]
    );

    // With cached tokens, and at a price that MLflow's own table does not have.
    let (subject, model) = (Subject::new(Agent::Claude, &[]), Server::greeting());
    subject
        .run_against(&model, &["--telemetry", "--price=claude-sonnet-4-6=7,11"])
        .envs(variables)
        .finish()
        .expect(0);
    let info = &read(&subject.project)["trace_info"];
    assert_eq!(figure(info, "mlflow.trace.tokenUsage")["input_tokens"], 1005);
    assert_eq!(
        figure(info, "mlflow.trace.cost")["total_cost"].as_f64(),
        subject.project.result().spending.cost_usd
    );
    server.finish().expect(0);
}
