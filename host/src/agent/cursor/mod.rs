//! Cursor's `cursor-agent`, from the image: its command line and its configuration.

mod permissions;
mod stream;

use std::sync::Arc;

use cofferdam_protocol::Spawn;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Abilities, Agent, Brief, Endpoint, Feature, File, Launch, ModelAccess, PermissionMode, Session,
    refuse,
};
use crate::result::{AgentReport, RunError, Spending};
use crate::sandbox::layout::Layout;
use crate::{ConfigError, Message};
use permissions::Permissions;
use stream::Stream;

const ACCESS: ModelAccess =
    ModelAccess::Own { key: "CURSOR_API_KEY", hosts: &["api2.cursor.sh", "*.api5.cursor.sh"] };

const FEATURES: &[Feature] = {
    use Feature::*;
    &[AppendSystemPrompt, Effort, ToolRules, PermissionMode, Skill, PluginSkills, Settings, Sandbox]
};

/// A model whose name ends in one of these has its effort built in.
const BUILT_IN_EFFORTS: [&str; 6] = ["minimal", "low", "medium", "high", "xhigh", "max"];

const HOME: &str = ".cursor";

/// Cursor's agent. Its key enters the sandbox, and what it spends is not metered.
#[derive(Debug, Clone, Copy)]
pub struct Cursor;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    binary: Option<String>,
}

impl Agent for Cursor {
    fn name(&self) -> &str {
        "cursor"
    }

    fn abilities(&self) -> Abilities {
        let permission_modes =
            &[PermissionMode::Plan, PermissionMode::DontAsk, PermissionMode::BypassPermissions];
        Abilities { permission_modes, ..Abilities::new(ACCESS, FEATURES) }
    }

    fn prepare(&self, brief: Brief) -> Result<Box<dyn Session>, ConfigError> {
        let (options, permissions) = (&brief.options, Permissions::of(&brief)?);
        let mut argv =
            vec![options.settings::<Settings>()?.binary.unwrap_or("cursor-agent".into())];
        // Its own sandbox cannot start inside ours.
        argv.extend(
            "--print --output-format stream-json --trust --sandbox disabled"
                .split(' ')
                .map(String::from),
        );
        let model = match (&options.model, &options.effort) {
            (Some(model), Some(effort)) => {
                Some(with_effort(model, effort).map_err(|reason| refuse("--effort", reason))?)
            }
            (None, Some(_)) => {
                return Err(refuse(
                    "--effort",
                    "for cursor it is a part of the model's name, so give --model too",
                ));
            }
            (model, None) => model.clone(),
        };
        argv.extend(model.into_iter().flat_map(|model| ["--model".into(), model]));
        // With --force only denials count, so a list of what is allowed goes without it.
        match options.permission_mode {
            Some(PermissionMode::Plan) => argv.extend(["--mode", "plan"].map(String::from)),
            Some(PermissionMode::DontAsk) => {}
            _ if permissions.is_allowlist => {}
            _ => argv.push("--force".into()),
        }
        Ok(Box::new(CursorSession { brief, argv, permissions, stream: Stream::default() }))
    }
}

fn with_effort(model: &str, effort: &str) -> Result<String, String> {
    if !effort.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err("it is one word".into());
    }
    let (name, parameters) = model
        .split_once('[')
        .map_or((model, ""), |(name, rest)| (name, rest.trim_end_matches(']')));
    match name
        .trim_end_matches("-fast")
        .rsplit_once('-')
        .map(|it| it.1)
        .filter(|it| BUILT_IN_EFFORTS.contains(it))
    {
        Some(built_in) if built_in == effort => return Ok(model.into()),
        Some(built_in) => return Err(format!("the model's name has the effort {built_in} in it")),
        None => {}
    }
    let others = parameters
        .split(',')
        .map(str::trim)
        .filter(|it| !it.is_empty() && !it.starts_with("effort="));
    Ok(format!("{name}[{}effort={effort}]", others.map(|it| format!("{it},")).collect::<String>()))
}

struct CursorSession {
    brief: Brief,
    argv: Vec<String>,
    permissions: Permissions,
    stream: Stream,
}

impl Session for CursorSession {
    fn launch(&mut self, layout: &Layout, _: Option<&Endpoint>) -> Launch {
        let mut spawn = Spawn::new(&self.argv);
        spawn.argv.extend(["--workspace".into(), layout.workspace.clone()]);
        spawn.env.insert("CURSOR_CONFIG_DIR".into(), format!("{}/{HOME}", layout.state));
        // Behind a proxy it can hang on HTTP/2.
        let config = json!({"version": 1, "editor": {"vimMode": false}, "permissions": {"allow": [], "deny": []}, "network": {"useHttp1ForAgent": true}});
        let mut files = self.brief.plugin_files();
        files.push(File::new(format!("{HOME}/cli-config.json"), config.to_string()));

        let orders = self
            .brief
            .system_prompts()
            .map(|text| format!("<instructions>\n{text}\n</instructions>\n\n"));
        let prompt = orders.unwrap_or_default() + &self.brief.prompt_with_skill(&layout.state);
        let mut launch = Launch { files, ..Launch::new(spawn, prompt) };
        self.permissions.lend(&mut launch, &layout.state);
        launch
    }

    fn parse(&mut self, event: Arc<Value>) -> Vec<Message> {
        self.stream.parse(&event)
    }

    fn verdict(&self) -> Option<Result<(), RunError>> {
        self.stream.outcome.verdict_if_begun()
    }

    fn is_finished(&self) -> bool {
        self.stream.outcome.verdict.is_some()
    }

    fn report(&self) -> AgentReport {
        self.stream.outcome.report.clone()
    }

    fn spending(&self) -> Option<Spending> {
        Some(Spending { token_usage: Some(self.stream.usage?), ..Spending::default() })
    }

    fn warnings(&self) -> Vec<String> {
        self.permissions.warnings.clone()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_effort_is_a_parameter_of_the_model_unless_its_name_has_one() {
        let high = |model| super::with_effort(model, "high");
        assert_eq!(high("m").unwrap(), "m[effort=high]");
        assert_eq!(high("m[effort=low, a=b]").unwrap(), "m[a=b,effort=high]");
        assert_eq!(high("m-high-fast").unwrap(), "m-high-fast");
        assert!(high("m-low[a=b]").is_err());
    }
}
