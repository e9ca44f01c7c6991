//! Anthropic's and OpenAI's own Python clients, with nothing configured, and a real LiteLLM proxy.

use std::process::Command;

use super::{assert_cost, python};
use crate::support::model::Server;
use crate::support::{KEY, Launch, Project, repository, stdout_of};

/// For each API, streamed and not, prints a conversation in which it answers any tool call.
const CLIENTS: &str = r#"
import anthropic, openai
claude, gpt = anthropic.Anthropic(max_retries=0), openai.OpenAI(max_retries=0)
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
def send(api, stream, final, **request):
    if not stream:
        return api.create(**request)
    with api.stream(**request) as events:
        list(events)
        return getattr(events, final)()

def messages(model, stream, history):
    reply = send(claude.messages, stream, "get_final_message", model=model, max_tokens=99, messages=history, tools=[{"name": "add", "input_schema": SCHEMA}])
    if reply.stop_reason != "tool_use":
        return reply.content[0].text
    call = reply.content[-1]
    history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "3"}]}]
    return f"{reply.content[0].text} {call.input} {messages(model, stream, history)}"

def responses(model, stream, history):
    reply = send(gpt.responses, stream, "get_final_response", model=model, input=history, tools=[{"type": "function", "name": "add", "parameters": SCHEMA}])
    if (call := reply.output[-1]).type != "function_call":
        return reply.output_text
    history += [*reply.output, {"type": "function_call_output", "call_id": call.call_id, "output": "3"}]
    return f"{reply.output_text} {json.loads(call.arguments)} {responses(model, stream, history)}"

def chat(model, stream, history):
    tools = [{"type": "function", "function": {"name": "add", "parameters": SCHEMA, "strict": True}}]
    reply = send(gpt.chat.completions, stream, "get_final_completion", model=model, messages=history, tools=tools).choices[0].message
    if not reply.tool_calls:
        return reply.content
    history += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "3"}]
    return f"{reply.content} {json.loads(reply.tool_calls[0].function.arguments)} {chat(model, stream, history)}"

for api in [messages, responses, chat]:
    for stream in [False, True]:
        print(api("claude-alias" if api is messages else "gpt-alias", stream, [{"role": "user", "content": "Add."}]))
"#;

fn clients(project: &Project, flags: &[&str]) -> Command {
    let folder = stdout_of(&mut Command::new(repository().join("scripts/fetch-clients")));
    let fixed = [&format!("--mount={folder}:/clients:ro"), "--env=PYTHONPATH=/clients"];
    python(project, &[&fixed, flags].concat(), CLIENTS)
}

#[test]
fn the_official_clients_use_tools_with_a_script_and_with_its_recording() {
    let project = Project::new();
    project.write(
        "script.yaml",
        "replies: [{text: Adding., tool_calls: [{name: add, input: {a: 1}}]}, {text: Three.}]",
    );
    let expected = ["Adding. {'a': 1} Three."; 6].join("\n");
    assert_eq!(
        clients(&project, &["--script=script.yaml", "--record=../calls.json"])
            .finish()
            .expect(0)
            .out(),
        expected
    );
    assert_eq!(clients(&project, &["--replay=../calls.json"]).finish().expect(0).out(), expected);
    assert_eq!(project.result().gateway.replay.unwrap().replayed_calls, 12);
}

#[test]
fn a_chat_stream_has_its_usage_chunk_only_if_the_client_asked() {
    let (model, project) = (Server::greeting(), Project::new());
    let program = r#"
for options in None, {"include_usage": True}:
    print(post({**ASK, "stream": True, "stream_options": options}, "/v1/chat/completions").read().count(b"data:"))"#;
    assert_eq!(
        python(&project, &[], program).envs(super::as_both(&model)).finish().expect(0).out(),
        "3\n4"
    );
    assert_cost(&project, 0.0009);
}

#[test]
#[ignore = "installs and starts LiteLLM: make test-full"]
fn the_official_clients_and_claude_work_through_litellm() {
    let (model, project) = (Server::greeting(), Project::new());
    let alias = |name, real, path| serde_json::json!({"model_name": name, "litellm_params": {"model": real, "api_base": format!("{}{path}", model.url), "api_key": KEY}});
    let config = serde_json::json!({"model_list": [alias("claude-alias", "anthropic/claude-sonnet-4-6", ""), alias("gpt-alias", "openai/gpt-5.4", "/v1")]});
    std::fs::write(project.beside("litellm.yaml"), config.to_string()).unwrap();
    let hold = "echo $LITELLM_BASE_URL > ../url; echo $LITELLM_API_KEY > ../key; echo ready; cat";
    let mut proxy = project
        .command(&repository().join("scripts/with-litellm"), &["../litellm.yaml", "sh", "-c", hold])
        .envs(std::env::vars())
        .start();
    proxy.await_line("ready");
    let (url, key) = (project.sh("cat ../url"), project.sh("cat ../key"));
    let variables =
        |path| [("LITELLM_BASE_URL", format!("{url}{path}")), ("LITELLM_API_KEY", key.clone())];

    let finished = clients(&project, &["--budget=5"]).envs(variables("/v1")).finish().expect(0);
    assert_eq!(finished.out(), ["Hello."; 6].join("\n"));
    let tokens = project.result().spending.token_usage.unwrap();
    assert_eq!((tokens.input, tokens.cache_read, tokens.output), (30, 6000, 54));
    assert_cost(&project, 2.0 * 0.00045 + 4.0 * 0.0003975);

    // The second is translated into OpenAI's API by the proxy.
    for (name, cost) in [("claude-alias", 0.00045), ("gpt-alias", 0.0003975)] {
        project.sh("rm -r ../out");
        project
            .cofferdam(&["run", "go", "--out=../out", "--budget=5", "--model", name])
            .envs(variables(""))
            .finish()
            .expect(0);
        assert_eq!(project.result().report.output.as_deref(), Some("Hello."));
        assert_cost(&project, cost);
        project.assert_run_folder_lacks(&key);
    }
    project
        .cofferdam(&["run", "go", "--model=claude-alias"])
        .envs(variables(""))
        .env("LITELLM_API_KEY", "sk-wrong-0123456789")
        .finish()
        .expect(3);
    proxy.finish().expect(0);
}
