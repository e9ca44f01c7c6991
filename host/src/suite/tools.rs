//! `inputs.tools`: calls that are kept from running, and answers to the agent's questions.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::judges::Asked;
use super::plan::Plan;
use super::source::Source;
use super::template::python_text;
use super::{store, yaml};
use crate::agent::{Agent, Decision, Feature, Task};
use crate::gateway::Question;
use crate::message::ToolCall;
use crate::result::{ErrorKind, RunError};
use crate::{ConfigError, text};

const FILE: &str = "tool_handlers.yaml";
const QUESTION: &str = "AskUserQuestion";
const DEFAULT_MODEL: &str = "claude-haiku-4-5-20251001";

/// Of one run. Later questions get their first option.
const MAX_QUESTIONS: usize = 200;

const SYSTEM: &str = "You stand in for a user whom a coding agent asks a question. Choose the option that fits the guidance and the case best.";

/// As whole words in their own letter case: prose that speaks of "reads" does not mean the tool `Read`.
static NAMED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\bmcp__[\w-]+\*?|\b(?:AskUserQuestion|Bash|Read|Write|Edit|Glob|Grep|Agent|Skill|WebFetch|WebSearch)\b").expect("the pattern is fixed")
});

#[derive(Deserialize, Default, Clone)]
#[serde(default)]
pub(super) struct Handler {
    #[serde(rename = "match")]
    subject: String,
    prompt: String,
    prompt_file: Option<PathBuf>,
    patterns: Vec<String>,
    input_filters: Vec<String>,
    env_checks: BTreeMap<String, EnvCheck>,
    #[serde(skip)]
    filters: Vec<Regex>,
}

#[derive(Deserialize, Clone)]
struct EnvCheck {
    must_contain: Vec<String>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Handlers {
    handlers: Vec<Handler>,
    case_overrides: Map<String, Value>,
    hook_model: Option<String>,
    #[serde(skip)]
    pub(super) sources: Vec<PathBuf>,
}

/// The handlers at work for one run of the agent.
pub(super) struct Desk {
    pub(super) plan: Arc<Plan>,
    pub(super) case: usize,
    /// The agent's variables.
    pub(super) env: BTreeMap<String, String>,
    /// Names the recordings of its answers.
    pub(super) name: String,
    pub(super) folder: PathBuf,
    pub(super) notes: Mutex<Notes>,
}

#[derive(Default)]
pub(super) struct Notes {
    asked: usize,
    /// With it the agent got an answer that nobody chose, so its run says nothing.
    pub(super) fault: Option<RunError>,
}

impl Handlers {
    pub(super) fn new(
        source: &Source,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>, ConfigError> {
        if source.file.inputs.tools.is_empty() {
            return Ok(None);
        }
        let mut all = match source
            .layers
            .iter()
            .map(|layer| layer.with_file_name(FILE))
            .find(|path| path.exists())
        {
            Some(path) => match serde_path_to_error::deserialize(yaml::read(&path)?) {
                Ok(all) => Self { sources: vec![path], ..all },
                Err(error) => return Err(ConfigError::File { path, reason: error.to_string() }),
            },
            None => Self { handlers: source.file.inputs.tools.clone(), ..Self::default() },
        };
        for (place, handler) in all.handlers.iter_mut().enumerate() {
            if let Some(path) = handler.prompt_file.as_ref().map(|path| source.root.join(path)) {
                handler.prompt += &text::read_file(&path, 1 << 20)?;
                all.sources.push(path);
            }
            let compile = |filter: &String| {
                RegexBuilder::new(filter)
                    .case_insensitive(true)
                    .build()
                    .map_err(|error| source.mistake(format!("input_filters: {error}")))
            };
            handler.filters =
                handler.input_filters.iter().map(compile).collect::<Result<_, _>>()?;
            if handler.patterns.is_empty() {
                handler.patterns =
                    NAMED.find_iter(&handler.subject).map(|it| it.as_str().into()).collect();
                let is_of_questions = handler.patterns.is_empty()
                    && handler.subject.to_lowercase().contains("question");
                handler.patterns.extend(is_of_questions.then(|| QUESTION.into()));
            }
            let is_idle = |pattern: &String| pattern == "Bash" && handler.filters.is_empty();
            if handler.patterns.is_empty() || handler.patterns.iter().any(is_idle) {
                let held: Vec<_> =
                    handler.patterns.iter().filter(|it| !is_idle(it)).cloned().collect();
                let held = if held.is_empty() {
                    "nothing".into()
                } else {
                    format!("only {}", held.join(", "))
                };
                warnings.push(format!("inputs.tools.{place} holds back {held}: for more, give it patterns, and for Bash input_filters, in {FILE}"));
            }
        }
        all.hook_model = all.hook_model.or(source.file.models.hook.clone());
        Asked::named(all.model())
            .map_err(|reason| source.mistake(format!("models.hook: {reason}")))?;
        Ok(Some(all))
    }

    fn model(&self) -> &str {
        self.hook_model.as_deref().unwrap_or(DEFAULT_MODEL)
    }

    /// An agent that cannot be intercepted asks no questions. A denial that it cannot keep is refused.
    pub(super) fn concern(&self, agent: &dyn Agent) -> bool {
        agent.abilities().has(Feature::Interception)
            || self.handlers.iter().flat_map(|it| &it.patterns).any(|pattern| pattern != QUESTION)
    }

    /// A task that asks as much of its agent as the real one.
    pub(super) fn rehearsal(plan: &Plan, agent: &dyn Agent, prompt: String) -> Task {
        let concerned = plan.handlers.iter().filter(|it| it.concern(agent));
        concerned.fold(Task::new(prompt), |task, _| task.on_tool_call(async |_| Decision::Proceed))
    }
}

impl Handler {
    fn takes(&self, call: &ToolCall) -> bool {
        let is_named = |pattern: &String| {
            pattern.strip_suffix('*').map_or(
                call.name == *pattern || call.name.starts_with(&format!("{pattern}__")),
                |start| call.name.starts_with(start),
            )
        };
        let command = call.input["command"].as_str().unwrap_or_default();
        self.patterns.iter().any(is_named)
            && (call.name != "Bash" || self.filters.iter().any(|filter| filter.is_match(command)))
    }

    fn lets_through(&self, env: &BTreeMap<String, String>) -> bool {
        let holds = |(name, check): (&String, &EnvCheck)| {
            env.get(name).is_some_and(|value| {
                check
                    .must_contain
                    .iter()
                    .any(|part| value.to_lowercase().contains(&part.to_lowercase()))
            })
        };
        !self.env_checks.is_empty() && self.env_checks.iter().all(holds)
    }
}

impl Desk {
    pub(super) async fn decide(self: Arc<Self>, call: ToolCall) -> Decision {
        let Some(all) = &self.plan.handlers else { return Decision::Proceed };
        match all.handlers.iter().find(|handler| handler.takes(&call)) {
            Some(handler) if call.name == QUESTION => {
                let mut answers = BTreeMap::new();
                for question in call.input["questions"].as_array().into_iter().flatten() {
                    let asked = question["question"].as_str().unwrap_or_default();
                    let answer = match all.case_overrides.get(asked) {
                        Some(answer) => Some(python_text(answer)),
                        None => self.choose(all, handler, question).await,
                    };
                    answers.extend(answer.map(|answer| (asked.to_owned(), answer)));
                }
                Decision::Answer(answers)
            }
            Some(handler) if !handler.lets_through(&self.env) => {
                Decision::Deny(format!("{} is blocked in this evaluation.", call.name))
            }
            _ => Decision::Proceed,
        }
    }

    /// `None` leaves the question to its first option.
    async fn choose(&self, all: &Handlers, handler: &Handler, question: &Value) -> Option<String> {
        let labels: Vec<_> = question["options"]
            .as_array()?
            .iter()
            .filter_map(|option| option["label"].as_str())
            .collect();
        let number = {
            let mut notes = self.notes.lock().unwrap_or_else(PoisonError::into_inner);
            notes.asked += 1;
            Some(notes.asked).filter(|&asked| asked <= MAX_QUESTIONS)?
        };
        let (case, asked) = (&self.plan.cases[self.case], Asked::named(all.model()).ok()?);
        let inputs: Vec<_> = if self.plan.file.is_batch() {
            &self.plan.cases[..]
        } else {
            std::slice::from_ref(case)
        }
        .iter()
        .map(|case| json!({"input": case.input().ok(), "answers": case.answers().ok()}))
        .collect();
        let prompt = format!(
            "Guidance:\n{}\n\nThe case:\n{}\n\nThe question:\n{question}",
            handler.prompt,
            text::abridge(&json!(inputs).to_string(), 200 << 10)
        );
        let schema = json!({"type": "object", "properties": {"label": {"type": "string", "enum": labels}}, "required": ["label"]});
        let question = Question {
            system: SYSTEM.into(),
            ..asked.question(
                ("submit_answer", schema),
                self.plan.scrubber.text(&prompt),
                Vec::new(),
            )
        };
        let (runner, mut options) = self.plan.helper(&format!("{}.answer-{number}", self.name));
        options.out = Some(self.folder.join(store::ANSWERS).join(number.to_string()));
        let fault = |kind, reason: &dyn std::fmt::Display| {
            RunError::new(
                kind,
                format_args!("the model that answers the agent's questions failed: {reason}"),
            )
        };
        let chosen = match runner.ask(question, options) {
            Ok(run) => {
                let run = run.finish().await;
                let label = run
                    .report
                    .structured_output
                    .as_ref()
                    .and_then(|it| it["label"].as_str())
                    .filter(|label| labels.contains(label));
                match &run.error {
                    Some(error) if error.kind == ErrorKind::Cancelled => Err(error.clone()),
                    Some(error) => Err(fault(ErrorKind::Provider, error)),
                    None => label
                        .map(String::from)
                        .ok_or_else(|| fault(ErrorKind::Provider, &"it chose none of the options")),
                }
            }
            Err(error) => Err(fault(ErrorKind::Host, &error)),
        };
        chosen
            .map_err(|error| {
                self.notes.lock().unwrap_or_else(PoisonError::into_inner).fault = Some(error)
            })
            .ok()
    }
}
