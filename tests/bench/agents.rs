//! Times each agent from the start of a command to its first model request, in Cofferdam and under a
//! bare `docker run` of the same image with the same flags.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::median;

const ROUNDS: usize = 11;
const KEY: &str = "sk-bench-0123456789";

/// Every agent gives up at once on this.
const REFUSAL: &str = "HTTP/1.1 429 No\r\nx-should-retry: false\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n\
    {\"error\":{\"type\":\"insufficient_quota\",\"code\":\"insufficient_quota\",\"message\":\"Timed.\"}}";

const CLAUDE: &str = "-e CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 -e CLAUDE_CODE_DISABLE_AUTO_MEMORY=1 \
    --entrypoint /opt/cofferdam/agents/claude-code/claude IMAGE --print --output-format=stream-json --verbose --strict-mcp-config \
    --no-session-persistence --setting-sources= --permission-mode=bypassPermissions --disallowedTools=WebSearch,WebFetch --model=gpt-5.5 hi";

const CODEX: &str = "--entrypoint /opt/cofferdam/agents/codex/codex IMAGE exec --json --skip-git-repo-check --ephemeral \
    --sandbox=danger-full-access -m gpt-5.5 -c analytics.enabled=false -c web_search=disabled -c model_provider=mine \
    -c model_providers.mine={name='mine',base_url='URL/v1',env_key='OPENAI_API_KEY'} hi";

const PI: &str = "-v FOLDER/models.json:/tmp/models.json:ro -e PI_CODING_AGENT_DIR=/tmp --entrypoint node IMAGE \
    /opt/cofferdam/agents/pi/dist/cli.js --mode json --print --no-session --offline --no-approve --no-extensions --no-skills \
    --no-prompt-templates --no-themes --no-context-files --provider mine --model gpt-5.5 hi";

/// Says whether the target is met.
pub(crate) fn run() -> bool {
    // The engine's own address on its default network, which both sides can reach.
    let inspected = Command::new("docker").args(["network", "inspect", "bridge"]).output().unwrap();
    let subnet = serde_json::from_slice::<Value>(&inspected.stdout).unwrap()[0]["IPAM"]["Config"]
        [0]["Subnet"]
        .take();
    let listener = TcpListener::bind((
        subnet.as_str().unwrap().split('/').next().unwrap().replace(".0.0", ".0.1"),
        0,
    ))
    .unwrap();
    let (url, (sender, arrivals)) =
        (format!("http://{}", listener.local_addr().unwrap()), mpsc::channel());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            if crate::read_request(&mut BufReader::new(&stream)).unwrap_or(false) {
                sender.send(Instant::now()).unwrap();
            }
            let _ = stream.write_all(REFUSAL.as_bytes());
        }
    });
    let folder = tempfile::tempdir().unwrap();
    let provider = json!({"baseUrl": format!("{url}/v1"), "api": "openai-completions", "apiKey": KEY, "models": [{"id": "gpt-5.5"}]});
    std::fs::write(
        folder.path().join("models.json"),
        json!({"providers": {"mine": provider}}).to_string(),
    )
    .unwrap();
    let variables = [
        format!("ANTHROPIC_BASE_URL={url}"),
        format!("OPENAI_BASE_URL={url}"),
        format!("ANTHROPIC_API_KEY={KEY}"),
        format!("OPENAI_API_KEY={KEY}"),
    ];
    let variables = variables.iter().flat_map(|variable| ["--env", variable]);

    let time = |command: &mut Command| {
        let began = Instant::now();
        let output = command.current_dir(folder.path()).stdin(Stdio::null()).output().unwrap();
        let arrived = arrivals
            .recv_timeout(Duration::from_secs(1))
            .unwrap_or_else(|_| panic!("{command:?} asked no model: {output:?}"));
        arrivals.try_iter().for_each(drop);
        ((arrived - began).as_secs_f64(), output.stdout)
    };
    println!("| Agent | `docker run`, s | Cofferdam, s | Ratio |\n|---|---|---|---|");
    let ratios = [("claude-code", CLAUDE), ("codex", CODEX), ("pi", PI)].map(|(agent, line)| {
        let mut ours = Command::new(env!("CARGO_BIN_EXE_cofferdam"));
        ours.args(["run", "hi", "--model=gpt-5.5", "--format=json", "--agent", agent])
            .args(variables.clone());
        ours.env_remove("LITELLM_API_KEY")
            .env_remove("CLAUDE_CODE_USE_VERTEX")
            .env("no_proxy", "*");
        let image =
            serde_json::from_slice::<Value>(&time(&mut ours).1).unwrap()["sandbox"]["image"].take();
        let line = line
            .replace("IMAGE", image.as_str().unwrap())
            .replace("FOLDER", folder.path().to_str().unwrap())
            .replace("URL", &url);
        let mut bare = Command::new("docker");
        bare.args(["run", "--rm"]).args(variables.clone()).args(line.split(' '));

        let rounds: Vec<_> = (0..ROUNDS).map(|_| [time(&mut bare).0, time(&mut ours).0]).collect();
        let [bare, ours] =
            [0, 1].map(|side| median(rounds.iter().map(|round| round[side]).collect()));
        println!("| {agent} | {bare:.2} | {ours:.2} | {:.2} |", ours / bare);
        ours / bare
    });
    let met = ratios.iter().all(|&ratio| ratio <= 1.0);
    println!("Target (no slower): {}", if met { "met" } else { "MISSED" });
    met
}
