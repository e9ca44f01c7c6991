//! A suite in a real MLflow server.

use serde_json::{Value, json};

use super::{GOOD, eval, resume, scripted};
use crate::support::{Launch, repository};

#[test]
fn mlflow_that_is_not_there_changes_no_verdict() {
    let project = scripted(&format!("{GOOD}mlflow: {{experiment: e}}"), &[("a", "echo good")]);
    eval(&project, &[]).finish().expect(0).said("nothing is logged to MLflow");
    let server = crate::support::model::Server::start(|_, stream| {
        crate::support::model::write_head(stream, "500 Oops", "x: y")
    });
    eval(&project, &[])
        .env("MLFLOW_TRACKING_URI", &server.url)
        .finish()
        .expect(0)
        .said("not whole in MLflow");
}

#[test]
#[ignore = "installs and starts MLflow: make test-full"]
fn mlflow_has_one_run_with_the_metrics_the_tags_and_the_files() {
    let project = scripted(
        &format!(
            "{GOOD}  - {{name: 'odd: name?', check: return 2}}\nmlflow: {{tags: {{team: 7}}}}"
        ),
        &[("a b#", "echo good"), ("b", "echo bad")],
    );
    let mut server = project
        .command(
            &repository().join("scripts/with-mlflow"),
            &["sh", "-c", "echo $MLFLOW_TRACKING_URI > ../url; echo ready; cat"],
        )
        .envs(std::env::vars())
        .start();
    server.await_line("ready");
    let url = project.sh("cat ../url");
    for _ in 0..2 {
        assert!(
            !resume(&project, &["--resume"])
                .env("MLFLOW_TRACKING_URI", &url)
                .finish()
                .expect(1)
                .err()
                .contains("MLflow")
        );
    }
    let read = "import json, mlflow; [run] = mlflow.search_runs(experiment_names=['Demo'], output_format='list'); uri = run.info.artifact_uri\n\
        print(json.dumps([run.info.run_name, run.info.status, run.data.metrics, run.data.tags, mlflow.artifacts.load_text(uri + '/summary.yaml'), \
        sorted(it.path for it in mlflow.MlflowClient().list_artifacts(run.info.run_id, 'inputs'))]))";
    let mut client = project.command(&repository().join("target/mlflow/bin/python"), &["-c", read]);
    let run: Value = client
        .envs([("MLFLOW_TRACKING_URI", url.as_str()), ("MLFLOW_DISABLE_TELEMETRY", "true")])
        .finish()
        .expect(0)
        .out()
        .parse()
        .unwrap();
    assert_eq!(
        json!([
            run[0],
            run[1],
            run[2]["good/pass_rate"],
            run[2]["odd_ name_/mean"],
            run[3]["team"],
            run[3]["regressions_detected"],
            run[4],
            run[5]
        ]),
        json!([
            "out",
            "FINISHED",
            0.5,
            2.0,
            "7",
            "yes",
            project.read("../out/summary.yaml"),
            ["inputs/a b_", "inputs/b"]
        ])
    );
    server.finish();
}
