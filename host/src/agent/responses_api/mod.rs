//! OpenAI's Responses API with a hosted shell. The agent runs at the provider, and is driven from here.

mod container;
mod drive;
mod service;
mod skills;
mod stream;
mod transfer;

use std::sync::Arc;

use cofferdam_protocol::Spawn;
use futures_util::FutureExt;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Abilities, Agent, Brief, Endpoint, Feature, Launch, ModelAccess, Session, refuse};
use crate::context::Context;
use crate::gateway::Account;
use crate::result::{AgentReport, ErrorKind, RunError};
use crate::sandbox::layout::Layout;
use crate::{ConfigError, Message};
use drive::Order;
use service::Service;
use stream::Stream;

const FEATURES: &[Feature] = {
    use Feature::*;
    &[SystemPrompt, AppendSystemPrompt, Effort, Skill, PluginSkills, Settings]
};

/// The sizes that a container can have, in gibibytes.
const MEMORY_TIERS: [u64; 4] = [1, 4, 16, 64];

/// A model with a shell in a container of OpenAI's. The workspace is sent there.
#[derive(Debug, Clone, Copy)]
pub struct ResponsesApi;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    memory_limit_mb: Option<u64>,
    network_policy: Option<Map<String, Value>>,
}

impl Agent for ResponsesApi {
    fn name(&self) -> &str {
        "responses-api"
    }

    fn abilities(&self) -> Abilities {
        let efforts = &["minimal", "low", "medium", "high", "xhigh"];
        Abilities { efforts, needs_model: true, ..Abilities::new(ModelAccess::Hosted, FEATURES) }
    }

    fn prepare(&self, brief: Brief) -> Result<Box<dyn Session>, ConfigError> {
        let Settings { memory_limit_mb, network_policy } = brief.options.settings()?;
        let tier = MEMORY_TIERS.into_iter().find(|tier| tier << 10 >= memory_limit_mb.unwrap_or(0));
        let tier =
            tier.ok_or_else(|| refuse("--agent-setting", "memory_limit_mb is at most 65536"))?;
        let network = network_policy.map_or(json!({"type": "disabled"}), Value::Object);
        let skills = brief
            .plugins
            .iter()
            .flat_map(|plugin| plugin.skills.iter().map(|skill| plugin.files_of(skill)));
        let order = Order {
            model: brief.options.model.clone().unwrap_or_default(),
            effort: brief.options.effort.clone(),
            instructions: brief.system_prompts(),
            prompt: match &brief.skill {
                Some(skill) => {
                    format!("Use the {} skill.\n\n{}", skill.name, brief.prompt).trim_end().into()
                }
                None => brief.prompt.clone(),
            },
            skills: skills.collect(),
            container: json!({"memory_limit": format!("{tier}g"), "network_policy": network}),
        };
        Ok(Box::new(HostedSession { order: Some(order), stream: Stream::default() }))
    }
}

const LATE: &str = "not all files came back in time";

struct HostedSession {
    order: Option<Order>,
    stream: Stream,
}

impl Session for HostedSession {
    fn launch(&mut self, _: &Layout, _: Option<&Endpoint>) -> Launch {
        let hosted = self
            .order
            .take()
            .map(|order| Box::new(|hosting| drive::run(order, hosting).boxed()) as _);
        Launch { hosted, ..Launch::new(Spawn::default(), "") }
    }

    fn parse(&mut self, event: Arc<Value>) -> Vec<Message> {
        self.stream.parse(&event)
    }

    /// The files come back after the result, and the driver ends by itself.
    fn is_finished(&self) -> bool {
        false
    }

    fn verdict(&self) -> Option<Result<(), RunError>> {
        let verdict = self.stream.outcome.verdict.clone()?;
        Some(if self.stream.owes_files {
            verdict.and(Err(RunError::new(ErrorKind::Provider, LATE)))
        } else {
            verdict
        })
    }

    fn has_answered(&self) -> bool {
        self.stream.outcome.verdict == Some(Ok(()))
    }

    fn report(&self) -> AgentReport {
        self.stream.outcome.report.clone()
    }

    fn warnings(&self) -> Vec<String> {
        self.stream
            .warnings
            .iter()
            .cloned()
            .chain(self.stream.owes_files.then(|| LATE.into()))
            .collect()
    }
}

/// Deletes the containers that dead processes left with this account, and if asked the cached
/// skills. Gives their ids.
pub(crate) async fn sweep(
    context: &Context,
    account: Account,
    takes_skills: bool,
) -> Result<Vec<String>, String> {
    let service = Service::new(account);
    let mut removed = container::sweep(context, &service).await?;
    if takes_skills {
        removed.extend(skills::forget_all(context, &service).await?);
    }
    Ok(removed)
}
