//! Claude Code, headless: its files and its command line.

mod stream;

use std::sync::Arc;

use cofferdam_protocol::Spawn;
use serde_json::Value;

use super::{Agent, Dialect, Endpoint, Launch, Session, Task, Volatile};
use crate::gateway::OPENROUTER_SCHEME;
use crate::package::{Architecture, Build, Libc, Package, Platform};
use crate::result::{AgentReport, RunError};
use crate::sandbox::layout::Layout;
use crate::{ConfigError, Message};
use stream::Stream;

const NAME: &str = "claude-code";
const PROGRAM: &str = "claude";
const VERSION: &str = "2.1.358";

/// Each npm package's suffix, platform and hash. Change them together with `VERSION`.
const BUILDS: [(&str, Architecture, Libc, &str); 4] = [
    (
        "x64",
        Architecture::Amd64,
        Libc::Glibc,
        "sha512-hJzq7K+oWwLZAe6VlpCAvk2WE3ZQKybzSveBE3a+9VD5ICQHkoc+J5wu1aiabJuTafMImHES9i9CQYI6LfF1KA==",
    ),
    (
        "arm64",
        Architecture::Arm64,
        Libc::Glibc,
        "sha512-Ygp6cwBQruDgABJMGuNqU9vzBke06TY2XnS6TWr+7LgQfiKSBwqrrTFmKCICdVQRZIw1+Z8OToxAMqvUq+caEg==",
    ),
    (
        "x64-musl",
        Architecture::Amd64,
        Libc::Musl,
        "sha512-4tCEWyxuCRkLzTjMtkGpLcbHZPBKBbZ0Wv/EgXGQEln1CGYOmo1Vv6lJ50dzXUAMryX0qF7YQp/BMDDna7eqxA==",
    ),
    (
        "arm64-musl",
        Architecture::Arm64,
        Libc::Musl,
        "sha512-5Pep2fW9+VIUCm02ZZGPMealGtbLFRvCQQFboxEml0q3SxGb4UXFzBtRb5LKW27aqBVRjmW40K/06P6ADmOGdA==",
    ),
];

const ARGUMENTS: [&str; 8] = [
    "--print",
    "--output-format=stream-json",
    "--verbose",
    // Otherwise hooks in the workspace's own settings would run at start-up.
    "--setting-sources=",
    "--strict-mcp-config",
    "--no-session-persistence",
    // The sandbox is the boundary, and there is nobody to ask.
    "--permission-mode=bypassPermissions",
    "--disallowedTools=WebSearch,WebFetch",
];

const VARIABLES: [(&str, &str); 6] = [
    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    ("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1"),
    // `@/path` in a prompt stays text.
    ("CLAUDE_CODE_DISABLE_FILE_MENTIONS", "1"),
    // Otherwise a refused model is swapped for an older one, and the run succeeds on that.
    ("CLAUDE_CODE_NO_MODEL_FALLBACK", "1"),
    // Its own ten spend minutes on a key that is simply wrong.
    ("CLAUDE_CODE_MAX_RETRIES", "4"),
    // Lets it bypass permissions as root.
    ("IS_SANDBOX", "1"),
];

/// The models that it picks by itself, for subagents and small jobs.
const OTHER_MODELS: [&str; 5] = [
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
];

/// What it tells the model of the day, the machine, the repository and its own state.
const VOLATILE: Volatile = Volatile {
    patterns: &[
        r"(?s)<system-reminder>.*?</system-reminder>",
        r"x-anthropic-billing-header:.*",
        r"(?m)^[ -]*(?:OS Version|Platform|Shell|(?:Primary w|W)orking directory|Is (?:directory )?a git repo\w*):.*",
        r"(?s)gitStatus:.*",
        r"(?s)<usage>.*?</usage>",
    ],
    later_system_messages: true,
};

/// Anthropic's Claude Code.
#[derive(Debug, Clone, Copy)]
pub struct ClaudeCode;

impl Agent for ClaudeCode {
    fn name(&self) -> &str {
        NAME
    }

    fn package(&self) -> Option<Package> {
        let build = |(suffix, architecture, libc, integrity)| Build {
            platform: Platform { architecture, libc },
            npm_name: format!("@anthropic-ai/claude-code-linux-{suffix}"),
            integrity,
            files: &[PROGRAM],
        };
        let dockerfile = include_str!("../../../../images/claude-code/Dockerfile");
        Some(Package {
            name: NAME,
            version: VERSION,
            dockerfile,
            program: PROGRAM,
            needs: &["bash"],
            builds: BUILDS.map(build).into(),
        })
    }

    fn dialect(&self) -> Dialect {
        Dialect::Messages
    }

    fn volatile(&self) -> Volatile {
        VOLATILE
    }

    fn prepare(&self, task: &Task) -> Result<Box<dyn Session>, ConfigError> {
        Ok(Box::new(ClaudeSession { task: task.clone(), stream: Stream::default() }))
    }
}

struct ClaudeSession {
    task: Task,
    stream: Stream,
}

impl Session for ClaudeSession {
    fn launch(&self, layout: &Layout, model: &Endpoint) -> Launch {
        let mut spawn = Spawn::new([format!("{}/{PROGRAM}", layout.agent)]);
        spawn.argv.extend(ARGUMENTS.map(String::from));
        spawn.argv.extend(self.task.model.iter().map(|model| format!("--model={model}")));
        spawn.env.extend(VARIABLES.map(|(name, value)| (name.into(), value.into())));
        // Where `HOME` is the user's own, this keeps it from their login and settings.
        spawn.env.insert("CLAUDE_CONFIG_DIR".into(), format!("{}/.claude", layout.state));
        spawn.env.extend(model.variables());
        // Its own choices would go to Anthropic, for which there may be no key.
        if let Some(model) = self.task.model.as_ref().filter(|it| it.starts_with(OPENROUTER_SCHEME))
        {
            spawn.env.extend(OTHER_MODELS.map(|name| (name.into(), model.clone())));
        }
        // On stdin a prompt has no size limit, and cannot be taken for a flag.
        Launch { spawn, stdin: self.task.prompt.clone().into_bytes() }
    }

    fn parse(&mut self, event: Arc<Value>) -> Vec<Message> {
        self.stream.parse(&event)
    }

    fn is_finished(&self) -> bool {
        self.stream.is_finished()
    }

    fn report(&self) -> AgentReport {
        self.stream.report()
    }

    fn verdict(&self) -> Option<Result<(), RunError>> {
        self.stream.verdict()
    }
}
