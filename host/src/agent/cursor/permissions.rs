//! Rules as a `.cursor/cli.json`. Where Cursor cannot say the same, it is made to allow less.

use serde_json::json;

use crate::ConfigError;
use crate::agent::brief::{read, read_json};
use crate::agent::event::texts;
use crate::agent::rule::{Place, Rule};
use crate::agent::{Brief, File, Launch, PermissionMode, refuse};

const PATH: &str = ".cursor/cli.json";

/// A rule for all of each kind.
const EVERYTHING: [&str; 5] = ["Read(**)", "Write(**)", "Shell(**)", "WebFetch(*)", "Mcp(*:*)"];

#[derive(Default)]
pub(super) struct Permissions {
    file: Option<File>,
    /// The project's own file, which that one covers.
    own: String,
    pub(super) is_allowlist: bool,
    pub(super) warnings: Vec<String>,
}

/// A rule in Cursor's words.
struct Translation {
    /// A denial takes them all, and an allowance the first.
    rules: Vec<String>,
    /// Whether it covers more than the original.
    is_wider: bool,
}

impl Permissions {
    pub(super) fn of(brief: &Brief) -> Result<Self, ConfigError> {
        let [allowed, denied] = brief.rules();
        if allowed.is_empty() && denied.is_empty() {
            return Ok(Self::default());
        }
        if brief.is_bound {
            return Err(refuse(
                "--bind",
                format!("cursor's rules go in {PATH}, and yours would be overwritten"),
            ));
        }
        let untranslatable =
            |rule| refuse("--deny-tool", format!("cursor has no rule like {rule}"));
        let deny = denied
            .iter()
            .map(|rule| translate(rule).map(|it| it.rules).ok_or_else(|| untranslatable(rule)));
        let mut deny = deny.collect::<Result<Vec<_>, _>>()?.concat();
        let own =
            brief.workspace.as_ref().map(|folder| folder.join(PATH)).filter(|file| file.is_file());
        deny.extend(
            own.as_deref()
                .map(read_json)
                .transpose()?
                .iter()
                .flat_map(|own| texts(&own["permissions"]["deny"])),
        );

        let (mut allow, mut warnings) = (Vec::new(), Vec::new());
        for rule in &allowed {
            match translate(rule).filter(|it| !it.is_wider) {
                Some(exact) => allow.extend(exact.rules.into_iter().take(1)),
                None => warnings
                    .push(format!("cursor cannot allow just {rule}, so that rule allows nothing")),
            }
        }
        if allowed.is_empty() {
            let only_reads = matches!(
                brief.options.permission_mode,
                Some(PermissionMode::DontAsk | PermissionMode::Plan)
            );
            allow = EVERYTHING.map(String::from).into();
            allow.truncate(if only_reads { 1 } else { EVERYTHING.len() });
        }
        let is_unmentioned =
            |all: &&str| !allow.iter().any(|rule| rule.split('(').next() == all.split('(').next());
        deny.extend(EVERYTHING.into_iter().filter(is_unmentioned).map(String::from));
        let file =
            File::new(PATH, json!({"permissions": {"allow": allow, "deny": deny}}).to_string());
        let own = own.as_deref().map(read).transpose()?.unwrap_or_default();
        Ok(Self { file: Some(file), own, is_allowlist: !allowed.is_empty(), warnings })
    }

    /// Puts the file in place, and has git see the project's own there, or none, so that no commit has ours.
    pub(super) fn lend(&mut self, launch: &mut Launch, state: &str) {
        let Some(file) = self.file.take() else { return };
        launch.lent.push(file);
        let own = crate::text::shell_word(&format!("{state}/.cofferdam/own"));
        let files = [
            ("own", self.own.clone()),
            ("ignore", format!("/{PATH}")),
            ("attributes", format!("/{PATH} filter=own")),
        ];
        launch
            .files
            .extend(files.map(|(name, text)| File::new(format!(".cofferdam/{name}"), text)));
        let config = [
            ("core.excludesFile", format!("{state}/.cofferdam/ignore")),
            ("core.attributesFile", format!("{state}/.cofferdam/attributes")),
            ("filter.own.clean", format!("cat {own}")),
        ];
        launch.spawn.env.insert("GIT_CONFIG_COUNT".into(), config.len().to_string());
        for (index, (key, value)) in config.into_iter().enumerate() {
            launch.spawn.env.extend([
                (format!("GIT_CONFIG_KEY_{index}"), key.into()),
                (format!("GIT_CONFIG_VALUE_{index}"), value),
            ]);
        }
    }
}

fn translate(rule: &Rule) -> Option<Translation> {
    let (exact, wider) = (
        |rule| Translation { rules: vec![rule], is_wider: false },
        |rule| Translation { rules: vec![rule], is_wider: true },
    );
    let on_files = |tool: &str, is_wider| {
        let mut places = rule.places();
        places.extend(places.is_empty().then(|| Place::Relative("**".into())));
        let spell = |(Place::Relative(path) | Place::Absolute(path))| {
            format!("{tool}({})", path.trim_start_matches("./"))
        };
        Translation { rules: places.into_iter().map(spell).collect(), is_wider }
    };
    Some(match (rule.tool.as_str(), rule.pattern.as_deref()) {
        ("Read" | "Grep", _) => on_files("Read", false),
        ("Glob", _) => on_files("Read", true),
        ("Edit" | "Write", _) => on_files("Write", false),
        ("Bash", None | Some("*")) => exact("Shell(**)".into()),
        ("Bash", Some(pattern)) => {
            let pattern =
                pattern.strip_suffix(":*").map_or(pattern.into(), |start| format!("{start} *"));
            match pattern.split_once(' ').unwrap_or((&pattern, "")) {
                (program, _)
                    if !program.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) =>
                {
                    wider("Shell(**)".into())
                }
                (program, "") => wider(format!("Shell({program})")),
                (program, "*") => exact(format!("Shell({program})")),
                (program, arguments) => exact(format!("Shell({program}:{arguments})")),
            }
        }
        ("WebFetch", pattern) => exact(format!(
            "WebFetch({})",
            pattern.map_or("*", |it| it.trim_start_matches("domain:"))
        )),
        ("WebSearch", _) => wider("WebFetch(*)".into()),
        (tool, _) => {
            let name = tool.strip_prefix("mcp__")?;
            let (server, tool) = name.split_once("__").unwrap_or((name, "*"));
            exact(format!("Mcp({server}:{tool})"))
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn file(allow: &[&str], deny: &[&str]) -> Result<Value, ConfigError> {
        let mut brief = Brief::new("");
        [brief.options.allow_tools, brief.options.deny_tools] =
            [allow, deny].map(|rules| Some(rules.iter().map(|it| it.parse().unwrap()).collect()));
        Ok(serde_json::from_slice::<Value>(&Permissions::of(&brief)?.file.unwrap().bytes).unwrap()
            ["permissions"]
            .take())
    }

    #[test]
    fn what_cannot_be_said_exactly_is_denied_more_widely_or_not_allowed() {
        let denied = file(
            &[],
            &["Bash(git push *)", "Bash(rm:*)", "Bash(* secret)", "Glob(keys/)", "mcp__jira"],
        )
        .unwrap();
        assert_eq!(
            denied["deny"],
            json!(["Shell(git:push *)", "Shell(rm)", "Shell(**)", "Read(keys/**)", "Mcp(jira:*)"])
        );
        let allowed = file(&["Edit(src/)", "Bash(ls)"], &[]).unwrap();
        assert_eq!(
            allowed,
            json!({"allow": ["Write(src/**)"], "deny": ["Read(**)", "Shell(**)", "WebFetch(*)", "Mcp(*:*)"]})
        );
        assert_eq!(file(&["Skill"], &[]).unwrap()["deny"], json!(EVERYTHING));
        assert!(file(&[], &["Agent"]).is_err());
        assert_eq!(
            file(&[], &["Read(/keys/)"]).unwrap()["deny"],
            json!(["Read(keys/**)", "Read(/keys/**)"])
        );
    }
}
