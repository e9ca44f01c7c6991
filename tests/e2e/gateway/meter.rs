//! What each call is charged.

use std::io::Write;

use cofferdam::message::TokenUsage;

use super::{as_both, assert_cost, audit, python};
use crate::support::model::{Server, write_head};
use crate::support::{Launch, Project};

#[test]
fn cached_tokens_count_once_in_every_api_streamed_or_not() {
    let (model, project) = (Server::greeting(), Project::new());
    let program = r#"
for path, model in [("messages", "claude-sonnet-4-6"), ("responses", "gpt-5.4"), ("chat/completions", "gpt-4o")]:
    for stream in [False, True]:
        assert b"Hello." in post({**ASK, "model": model, "stream": stream}, "/v1/" + path).read()"#;
    python(&project, &[], program).envs(as_both(&model)).finish().expect(0);

    let spending = project.result().spending;
    assert_eq!(
        (spending.num_turns, spending.is_estimate, spending.models_used.len()),
        (Some(6), false, 3)
    );
    for usage in spending.per_model_usage.values() {
        assert_eq!(
            usage.tokens,
            TokenUsage { input: 10, output: 18, cache_read: 2000, cache_write: 0 }
        );
    }
    let each = [(3.0, 0.3, 15.0), (2.5, 0.25, 15.0), (2.5, 1.25, 10.0)]
        .map(|(input, read, output)| 5.0 * input + 1000.0 * read + 9.0 * output);
    assert_cost(&project, 2.0 * each.iter().sum::<f64>() / 1e6);
    assert_eq!(audit(&project, "model").len(), 6);
}

#[test]
fn a_price_comes_from_the_provider_then_the_user_and_is_never_made_up() {
    let model = Server::start(|request, stream| {
        write_head(stream, "200 OK", "content-type: application/json")?;
        let cost = if request.body["model"] == "told" { r#", "cost": 0.25"# } else { "" };
        write!(
            stream,
            r#"{{"content": [], "usage": {{"input_tokens": 1000, "output_tokens": 0{cost}}}}}"#
        )
    });
    let project = Project::new();
    let ask = |flags, name| {
        python(&project, flags, &format!("post({{**ASK, 'model': '{name}'}}).read()"))
            .envs(model.variables())
            .finish()
            .expect(0)
    };

    ask(&["--price=told=1,1"], "told");
    assert_cost(&project, 0.25);
    project.write("cofferdam.toml", r#"prices = ["claude-sonnet-4-6=100,1"]"#);
    ask(&[], "claude-sonnet-4-6");
    assert_cost(&project, 0.1);
    ask(&[], "my-alias").said("--price my-alias=INPUT,OUTPUT");
    let result = project.result();
    assert_eq!(
        (result.spending.cost_usd, result.gateway.unpriced_models),
        (None, vec!["my-alias".into()])
    );
    assert_eq!(result.spending.token_usage.unwrap().input, 1000);
}

#[test]
fn a_stream_that_the_agent_drops_is_charged_as_an_estimate_and_trips_the_budget() {
    let model = Server::start(|_, stream| {
        write_head(stream, "200 OK", "content-type: text/event-stream")?;
        writeln!(
            stream,
            r#"data: {{"type":"message_start","message":{{"usage":{{"input_tokens":100000}}}}}}"#
        )?;
        writeln!(
            stream,
            r#"data: {{"type":"content_block_delta","delta":{{"text":"{}"}}}}"#,
            "word".repeat(50)
        )?;
        std::io::copy(stream, &mut std::io::sink()).map(drop)
    });
    let project = Project::new();
    let program = "while (reply := post({**ASK, 'max_tokens': 64000, 'stream': True})).status == 200: reply.readline(); reply.close()";
    python(&project, &["--budget=0.5"], program)
        .envs(model.variables())
        .finish()
        .expect(1)
        .said("the budget of $0.5 is spent");

    let spending = project.result().spending;
    assert_eq!((model.requests().len(), spending.is_estimate), (2, true));
    let tokens = spending.token_usage.unwrap();
    assert!(tokens.input == 200_000 && tokens.output >= 100, "{tokens:?}");
}

#[test]
fn a_provider_that_never_gives_usage_is_estimated_and_trips_the_budget() {
    let model = Server::start(|_, stream| {
        write_head(stream, "200 OK", "content-type: text/event-stream")?;
        let text = "word".repeat(100);
        write!(
            stream,
            "data: {{\"choices\":[{{\"delta\":{{\"content\":\"{text}\"}},\"finish_reason\":\"stop\"}}]}}\n\ndata: [DONE]\n\n"
        )
    });
    let project = Project::new();
    let program = "while (reply := post({**ASK, 'stream': True}, '/v1/chat/completions')).status == 200: reply.read()";
    python(&project, &["--budget=0.004"], program).envs(as_both(&model)).finish().expect(1);

    let result = project.result();
    assert_eq!((result.status, result.spending.is_estimate), (cofferdam::Status::Budget, true));
    assert_eq!((model.requests().len(), result.spending.token_usage.unwrap().output), (3, 300));
    assert!(audit(&project, "model").iter().all(|call| call["is_estimate"] == true));
}

#[test]
fn calls_in_a_loop_past_the_deadline_all_count() {
    let (model, project) = (Server::greeting(), Project::new());
    let program = "import signal\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\nos.fork()\nwhile True: post({**ASK, 'stream': True}).read()";
    python(&project, &["--timeout=2s"], program).envs(model.variables()).finish().expect(124);
    let (spending, calls) = (project.result().spending, model.requests().len() as u64);
    assert_eq!(
        (spending.num_turns, spending.token_usage.unwrap().total()),
        (Some(calls), calls * 1014)
    );
}

#[test]
fn a_cut_call_to_a_model_that_only_the_provider_prices_leaves_the_budget_in_force() {
    let model = Server::start(|request, stream| {
        if request.body["user"] == "cut" {
            return Ok(());
        }
        write_head(stream, "200 OK", "content-type: application/json")?;
        write!(
            stream,
            r#"{{"content": [], "usage": {{"input_tokens": 30, "output_tokens": 100, "cost": 1}}}}"#
        )
    });
    let project = Project::new();
    let program = r#"
from concurrent.futures import ThreadPoolExecutor
ASK["model"] = "openrouter:/nobody/unlisted"
post(ASK).read()
post({**ASK, "user": "cut"}).read()
list(ThreadPoolExecutor(30).map(lambda ask: post(ask).read(), [ASK] * 30))"#;
    python(&project, &["--budget=4"], program)
        .envs([
            ("OPENROUTER_BASE_URL", model.url.as_str()),
            ("OPENROUTER_API_KEY", crate::support::KEY),
        ])
        .finish()
        .expect(1);
    let spending = project.result().spending;
    assert!(
        spending.is_estimate && (4.0..5.0).contains(&spending.cost_usd.unwrap()),
        "{spending:?}"
    );
}

#[test]
fn a_proxys_cost_of_zero_is_not_believed() {
    let model = Server::start(|_, stream| {
        write_head(
            stream,
            "200 OK",
            "content-type: application/json\r\nx-litellm-response-cost: 0.0",
        )?;
        write!(
            stream,
            r#"{{"content": [], "usage": {{"input_tokens": 1000, "server_tool_use": {{"web_search_requests": 2}}}}}}"#
        )
    });
    let project = Project::new();
    python(&project, &["--price=claude-sonnet-4-6=1,1"], "post(ASK).read()")
        .envs(model.variables())
        .finish()
        .expect(0);
    assert_cost(&project, 0.021);
}
