//! When traces are sent, and what becomes of a run when they cannot be.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use cofferdam::agent::ClaudeCode;
use cofferdam::telemetry::{Destination, Score};
use cofferdam::{RunOptions, Runner, Status, Workspace};
use nix::sys::signal::Signal;

use crate::support::collector::{Collector, tree};
use crate::support::model::{Server, write_head};
use crate::support::{Launch, Project, SUCCEED, docker};

const CALL: &str = r#"echo '{"type":"assistant","message":{"id":"m","model":"x","content":[{"type":"tool_use","id":"t","name":"Bash","input":{}}]}}'"#;

#[test]
fn it_is_off_unless_asked_for_and_then_needs_whole_settings() {
    let (project, collector) = (Project::new(), Collector::start());
    project.fake_agent(&[], SUCCEED).envs(collector.as_langfuse()).finish().expect(0);
    assert!(collector.requests().is_empty() && project.result().trace_id.is_none());
    project
        .cofferdam(&["score", "../out", "mine=1"])
        .envs(collector.as_langfuse())
        .finish()
        .expect(2)
        .said("no trace");
    project.sh("rm -r ../out");
    let otlp = ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.as_str());
    for (flag, variables, said) in [
        (
            "--telemetry",
            &[][..],
            "set LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY, or MLFLOW_TRACKING_URI, or OTEL",
        ),
        ("--telemetry", &[("LANGFUSE_PUBLIC_KEY", "pk")], "needs LANGFUSE_SECRET_KEY too"),
        (
            "--telemetry",
            &[("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")],
            "MLflow must start with http",
        ),
        ("--telemetry", &[otlp, ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")], "only http/protobuf"),
        ("--telemetry", &[otlp, ("OTEL_EXPORTER_OTLP_HEADERS", "canary")], "NAME=VALUE"),
        ("--telemetry-to=mlflow", &[otlp], "set MLFLOW_TRACKING_URI"),
    ] {
        project
            .fake_agent(&[flag], SUCCEED)
            .envs(variables.iter().copied())
            .finish()
            .expect(2)
            .assert_one_line(said);
    }
    assert!(!project.beside("out").exists());
}

#[test]
fn a_slow_collector_has_the_whole_trace_before_exit_however_the_run_ends() {
    for (ending, flag, code, status) in [
        (SUCCEED, "--timeout=1m", 0, "success"),
        ("tail -f /dev/null", "--timeout=2s", 1, "timeout"),
        ("tail -f /dev/null", "--timeout=1m", 130, "cancelled"),
    ] {
        // It asks for a second's wait before every request that it takes.
        let is_ready = AtomicBool::new(false);
        let (project, taken) = (Project::new(), Collector::start());
        let address = taken.url.trim_start_matches("http://").to_owned();
        let slow = Server::start(move |request, stream| {
            if !is_ready.fetch_not(Ordering::Relaxed) {
                return write_head(stream, "503 Busy", "retry-after: 1");
            }
            let mut onward = std::net::TcpStream::connect(&address)?;
            onward.write_all(&[request.head.as_bytes(), &request.bytes].concat())?;
            std::io::copy(&mut onward, stream).map(drop)
        });
        let mut run = project
            .fake_agent(&["--telemetry", flag], &format!("{CALL}; {ending}"))
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &slow.url)
            .start();
        if code == 130 {
            run.await_line("[tool_use]").signal(Signal::SIGINT);
        }
        assert!(!run.finish().expect(code).err().contains("telemetry lost"));
        assert_eq!(
            tree(&taken.spans(), ""),
            "invoke_agent claude-code[sandbox start, chat x[execute_tool Bash]]"
        );
        assert_eq!(taken.spans()[0].get("langfuse.observation.metadata.status"), status);
    }
}

#[test]
fn a_silent_dead_or_refusing_collector_costs_one_warning_and_nothing_else() {
    let silent = Server::start(|_, stream| stream.read_to_end(&mut Vec::new()).map(drop));
    let refusing = Server::start(|_, stream| write_head(stream, "401 No", "content-length: 0"));
    let rejecting = Server::start(|_, stream| {
        write_head(stream, "200 OK", "content-length: 4").and(stream.write_all(b"\x0a\x02\x08\x09"))
    });
    let login = Server::start(|_, stream| {
        write_head(stream, "200 OK", "x: y").and(stream.write_all(b"<html>"))
    });
    let dead = Server::start(|_, _| Ok(()));
    for (server, limit, said) in [
        (silent, "1s", "within 1s"),
        (refusing, "1m", "check its keys"),
        (rejecting, "1m", "rejected"),
        (login, "1m", "web page"),
        (dead, "1m", "connection"),
    ] {
        let project = Project::new();
        let mut run = project.fake_agent(
            &["--telemetry", "--telemetry-timeout", limit],
            &format!("{CALL}; {SUCCEED}"),
        );
        let finished = run
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &server.url)
            .finish()
            .expect(0)
            .said("telemetry lost 4 of")
            .said(said);
        assert_eq!(
            (
                finished.err().matches("warning").count(),
                project.result().status,
                project.result().warnings
            ),
            (1, Status::Success, vec![])
        );
    }
}

#[tokio::test]
async fn runners_share_a_destination_and_one_that_ends_does_not_end_the_others() {
    let (project, [first, second]) = (Project::new(), [(); 2].map(|()| Collector::start()));
    let to = |collector: &Collector| {
        let traces_url = format!("{}/v1/traces", collector.url);
        Runner::new(project.environment())
            .with_destination(Destination::Otlp { traces_url, headers: Default::default() })
    };
    let run = async |runner: &Runner| {
        let mut options = RunOptions::default();
        (options.workspace, options.sandbox.image) =
            (Some(Workspace::None), Some(docker::fake_agent_image().into()));
        options.gateway.script = Some(project.beside("unused.yaml"));
        runner.run(&ClaudeCode, SUCCEED, options).unwrap().finish().await
    };
    let (one, same, other) = (to(&first), to(&first), to(&second));
    let (_, result, _) = tokio::join!(run(&one), run(&same), run(&other));
    one.shutdown().await.unwrap();
    let score = |value| [Score { name: "mine".into(), value, comment: Some("Why.".into()) }];
    same.post_scores(&result, score(1.0)).unwrap();
    assert!(same.post_scores(&result, score(f64::NAN)).is_err());
    same.flush().await.and(other.shutdown().await).unwrap();
    assert_eq!((first.spans().len(), second.spans().len()), (5, 2));
    assert_eq!(first.span("score mine").get("gen_ai.evaluation.explanation"), "Why.");

    use opentelemetry::trace::{Span, Tracer};
    assert!(!opentelemetry::global::tracer("application").start("its own").is_recording());
}
