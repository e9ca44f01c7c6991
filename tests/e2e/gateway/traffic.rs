//! What is passed on to a provider and back, and what is not.

use std::io::Write;
use std::sync::{Mutex, mpsc};

use super::{PRELUDE, python};
use crate::support::model::{Server, write_head};
use crate::support::{KEY, Launch, Project};

#[test]
fn a_reply_is_passed_on_before_it_is_whole() {
    let (go_on, permission) = mpsc::channel::<()>();
    let permission = Mutex::new(permission);
    let model = Server::start(move |_, stream| {
        write_head(stream, "200 OK", "content-type: text/event-stream")?;
        write!(stream, "data: first\n\ndata: {}", &KEY[..12])?;
        let _ = permission.lock().unwrap().recv();
        writeln!(stream, "{}", &KEY[12..])
    });
    let project = Project::new();
    let mut run = python(&project, &[], "for line in post({}): print(line.decode(), end='')")
        .envs(model.variables())
        .start();
    run.await_line("data: first");
    drop(go_on);
    assert_eq!(run.finish().expect(0).out(), "data: first\n\ndata: [REDACTED]");
}

#[test]
fn only_inference_with_the_runs_own_token_reaches_the_provider() {
    let model =
        Server::start(|_, stream| write_head(stream, "200 OK", "content-type: application/json"));
    let program = r#"
print(*(response.status for response in [
    post({}, headers={"x-api-key": "another"}),
    post({}, "/v1/files"),
    post({}, "/v1/messages/../files"),
    post({"tools": [{"type": "web_search_20250305"}]}),
    post({}, "/v1/messages/count_tokens?api_base=x", {"anthropic-beta": "b", "x-forward-to": "x"}),
]))"#;
    let project = Project::new();
    let flags = [
        &format!("--env=ANTHROPIC_AUTH_TOKEN={KEY}\r\n"),
        &format!("--env=ANTHROPIC_BASE_URL={}/proxy/v1/", model.url),
    ];
    assert_eq!(
        python(&project, &flags.map(String::as_str), program).finish().expect(0).out(),
        "401 404 404 400 200"
    );
    let [request] = &model.requests()[..] else { panic!("expected one request") };
    assert!(
        request.head.starts_with("POST /proxy/v1/messages/count_tokens HTTP"),
        "{}",
        request.head
    );
    assert!(
        request.head.contains(&format!("authorization: Bearer {KEY}\r\n"))
            && request.head.contains("anthropic-beta: b")
    );
    assert!(!request.head.contains("x-forward-to") && !request.head.contains("x-api-key"));
}

#[test]
fn a_redirect_does_not_take_the_key_elsewhere() {
    let elsewhere = Server::start(|_, stream| write_head(stream, "200 OK", "x: y"));
    let location = format!("location: {}/v1/messages", elsewhere.url);
    let model =
        Server::start(move |_, stream| write_head(stream, "307 Temporary Redirect", &location));
    let finished = python(&Project::new(), &[], "print(post({}).status)")
        .envs(model.variables())
        .finish()
        .expect(0);
    assert_eq!((finished.out().as_str(), elsewhere.requests().len()), ("307", 0));
}

#[test]
fn a_provider_feature_goes_through_once_it_is_allowed() {
    let (model, project) = (Server::greeting(), Project::new());
    let program = "print(post({**ASK, 'tools': [{'type': 'web_search_20250305'}]}).status)";
    let run = |flags| python(&project, flags, program).envs(model.variables()).finish().expect(0);
    assert_eq!(run(&[]).said("--allow-provider-feature web_search_20250305").out(), "400");
    assert_eq!(run(&["--allow-provider-feature=web_search"]).out(), "200");
}

#[test]
fn a_placeholder_is_worth_nothing_in_another_run() {
    let (model, project) = (Server::greeting(), Project::new());
    let run = |program: &str| {
        python(&project, &[], program).envs(model.variables()).finish().expect(0).out()
    };
    let token = run("print(os.environ['ANTHROPIC_API_KEY'])");
    assert_eq!(run(&format!("print(post(ASK, headers={{'x-api-key': '{token}'}}).status)")), "401");
}

#[test]
fn a_timeout_before_the_providers_first_answer_is_not_the_agents() {
    let model = Server::start(|_, stream| std::io::copy(stream, &mut std::io::sink()).map(drop));
    let project = Project::new();
    let script = format!("exec python3 - <<'END'{PRELUDE}post({{}})\nEND");
    let arguments =
        ["run", "--timeout=4s", "--image", crate::support::docker::fake_agent_image(), &script];
    let finished = project.cofferdam(&arguments).envs(model.variables()).finish().expect(3);
    assert!(finished.err().ends_with("the provider never answered"), "{}", finished.err());
}

#[test]
fn a_later_outage_is_the_providers_and_an_error_about_the_request_is_not() {
    let model = Server::start(|request, stream| match request.body["user"].as_str() {
        Some("stall") => std::io::copy(stream, &mut std::io::sink()).map(drop),
        Some(code) => {
            write_head(stream, "200 OK", "content-type: text/event-stream")?;
            writeln!(
                stream,
                r#"data: {{"type": "response.failed", "response": {{"error": {{"code": "{code}", "message": "Why."}}}}}}"#
            )
        }
        None => crate::support::greeting::write(request, stream),
    });
    let cases = [
        ("stall", 3, "the provider sent nothing for"),
        ("server_error", 3, "in the middle of a reply: Why."),
        ("context_length_exceeded", 1, "gave no result"),
    ];
    for (user, code, said) in cases {
        let script = format!(
            "exec python3 - <<'END'{PRELUDE}post(ASK).read()\npost({{**ASK, 'user': '{user}'}}, '/v1/responses').read()\nEND"
        );
        let arguments =
            ["run", "--timeout=6s", "--image", crate::support::docker::fake_agent_image(), &script];
        Project::new()
            .cofferdam(&arguments)
            .envs(super::as_both(&model))
            .finish()
            .expect(code)
            .said(said);
    }
}
