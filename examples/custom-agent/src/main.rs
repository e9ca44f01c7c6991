//! The whole `cofferdam` command with an agent of its own, which counts the lines of the files that
//! its prompt names:
//!
//! ```sh
//! cargo run --package custom-agent -- run --agent counter README.md
//! ```

use std::sync::Arc;

use cofferdam::agent::{
    Abilities, Agent, Brief, Endpoint, Feature, File, Launch, ModelAccess, Session,
};
use cofferdam::message::MessageKind;
use cofferdam::protocol::Spawn;
use cofferdam::result::{AgentReport, RunError};
use cofferdam::sandbox::layout::Layout;
use cofferdam::{ConfigError, Message};
use serde_json::Value;

const PROGRAM: &str = r#"lines=$(xargs cat | wc -l) && echo "{\"lines\": $lines}""#;

struct Counter;

impl Agent for Counter {
    fn name(&self) -> &str {
        "counter"
    }

    /// Any other option is refused for it.
    fn abilities(&self) -> Abilities {
        Abilities::new(ModelAccess::Any, &[Feature::Sandbox])
    }

    fn prepare(&self, brief: Brief) -> Result<Box<dyn Session>, ConfigError> {
        Ok(Box::new(Counting { files: brief.prompt, output: None }))
    }
}

struct Counting {
    files: String,
    output: Option<String>,
}

impl Session for Counting {
    fn launch(&mut self, layout: &Layout, _: Option<&Endpoint>) -> Launch {
        let mut launch =
            Launch::new(Spawn::new(["sh", &format!("{}/count.sh", layout.state)]), &self.files);
        launch.files.push(File::new("count.sh", PROGRAM));
        launch
    }

    fn parse(&mut self, event: Arc<Value>) -> Vec<Message> {
        let text = format!("{} lines", event["lines"]);
        self.output = Some(text.clone());
        vec![Message {
            kind: MessageKind::Result { success: true, text, num_turns: None },
            parent_tool_use_id: None,
            raw: event,
        }]
    }

    fn verdict(&self) -> Option<Result<(), RunError>> {
        self.output.as_ref().map(|_| Ok(()))
    }

    fn report(&self) -> AgentReport {
        let mut report = AgentReport::default();
        report.output.clone_from(&self.output);
        report
    }
}

fn main() -> std::process::ExitCode {
    cofferdam::cli::main(&[&Counter])
}
