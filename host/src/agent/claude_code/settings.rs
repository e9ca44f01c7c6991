//! Claude Code's `settings.json`. For one wrong value it passes over the whole file in silence.

use serde_json::{Map, Value};

use crate::ConfigError;
use crate::agent::Brief;
use crate::agent::brief::read_json;

const STYLE: &str = "outputStyle";

/// The usual style, under a name that only our file would give it.
const USUAL_STYLE: &str = "Default";

pub(super) struct Settings(Map<String, Value>);

impl Settings {
    pub(super) fn of(brief: &Brief) -> Result<Self, ConfigError> {
        let files =
            brief.settings_files().filter(|file| file.exists()).map(|file| read_json(&file));
        let files = files.collect::<Result<Vec<_>, _>>()?;
        let mut settings = brief.options.agent_settings.clone();
        if !settings.is_empty() {
            let styles = settings
                .get(STYLE)
                .into_iter()
                .chain(files.iter().rev().filter_map(|file| file.get(STYLE)));
            let style = styles.into_iter().next().filter(|&it| it != "default").cloned();
            settings.insert(STYLE.into(), style.unwrap_or(USUAL_STYLE.into()));
        }
        // Otherwise a plan's commands go to a classifier, and the run fails where there is none.
        settings.entry("useAutoModeDuringPlan").or_insert(false.into());
        Ok(Self(settings))
    }

    /// The style that its first event names if it has taken the user's settings.
    pub(super) fn proof(&self) -> Option<Value> {
        self.0.get(STYLE).cloned()
    }

    pub(super) fn text(&self) -> String {
        Value::from(self.0.clone()).to_string()
    }
}
