//! `image check`: what can be told of an image without running it.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::engine::Engine;
use super::harden::HASH_LABEL;
use super::image::{BAKED_LABEL, Image};
use super::pull;
use super::scan::{Scan, scan};
use crate::Check;
use crate::context::Context;
use crate::package::Package;
use crate::sandbox::SandboxError;
use crate::secret::{MODEL_KEY_VARIABLES, is_sensitive_name, url_password};

/// Of each kind of finding.
const LISTED: usize = 20;

/// The shapes of well-known issuers' tokens, and of a private key.
static ISSUED: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?-u)\b(sk-[\w-]{20,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|npm_\w{36}|hf_\w{30,}|AKIA[A-Z0-9]{16}|xox[abp]-[\w-]{20,}|Bearer [\w.~+/-]{20,})|BEGIN [A-Z ]*PRIVATE KEY";
    Regex::new(pattern).expect("the pattern is fixed")
});

pub(in crate::sandbox) struct Survey {
    pub(in crate::sandbox) checks: Vec<Check>,
    pub(in crate::sandbox) has_bridge: bool,
    /// For each agent: its version if it is baked in, and what the image lacks for it.
    pub(in crate::sandbox) agents: Vec<(Option<String>, Option<String>)>,
}

pub(in crate::sandbox) async fn survey(
    context: &Context,
    name: &str,
    agents: &[Package],
) -> Result<Survey, SandboxError> {
    let engine = Engine::connect(&context.environment)?;
    let image = pull::named(context, &engine, name).await?;
    let scan = scan(context, &engine, &image).await?;
    let history = engine
        .docker
        .image_history(&image.id)
        .await
        .map_err(engine.failed("give the image's history"))?;

    let keys: Vec<_> =
        MODEL_KEY_VARIABLES.iter().filter_map(|name| context.environment.get(name)).collect();
    let in_environment = image.config.env.iter().flatten().filter_map(|variable| {
        secret_in(variable, [variable.as_str()], &keys)
            .map(|_| variable.split('=').next().unwrap_or_default().to_owned())
    });
    let in_history = (1..).zip(history.iter().rev()).filter_map(|(number, step)| {
        let command = step.created_by.as_str();
        secret_in(command, command.split_whitespace(), &keys)
            .map(|what| format!("{what} in step {number}"))
    });
    let setuid = scan.setuid.iter().map(|path| path.display().to_string());
    let checks = vec![
        user(&image),
        listed(
            "setuid",
            setuid,
            "no file is setuid or setgid",
            "strip these bits, as `cofferdam image build` does",
        ),
        listed(
            "environment",
            in_environment,
            "no variable looks like a secret",
            "revoke these, and pass them with --env-file",
        ),
        listed(
            "history",
            in_history,
            "no step looks as if it holds a secret",
            "revoke these, and build without them",
        ),
        hashes(&image, &scan),
    ];
    let agents = agents
        .iter()
        .map(|agent| (image.agent_version(agent.name).map(String::from), scan.lacks(agent)));
    let has_bridge = image.label(BAKED_LABEL).is_some() && scan.hashes.contains_key("bridge");
    Ok(Survey { checks, has_bridge, agents: agents.collect() })
}

fn user(image: &Image) -> Check {
    match image.config.user.as_deref().unwrap_or_default() {
        user if matches!(user.split(':').next(), Some("" | "0" | "root")) => {
            Check::fault("user", "its user is root; end its Dockerfile with USER 1000:1000")
        }
        user => Check::ok("user", user),
    }
}

fn hashes(image: &Image, scan: &Scan) -> Check {
    let labels = image.config.labels.iter().flatten();
    let labelled: Vec<_> =
        labels.filter_map(|(name, hash)| Some((name.strip_prefix(HASH_LABEL)?, hash))).collect();
    let changed = labelled.iter().filter(|&&(path, hash)| scan.hashes.get(path) != Some(hash));
    let all_is_well = if labelled.is_empty() {
        "no file's hash is labelled"
    } else {
        "each labelled file has its hash"
    };
    listed(
        "hashes",
        changed.map(|(path, _)| path.to_string()),
        all_is_well,
        "these differ from their labels, so build it again",
    )
}

fn listed(
    name: &str,
    found: impl Iterator<Item = String>,
    all_is_well: &str,
    advice: &str,
) -> Check {
    let mut found: Vec<_> = found.collect();
    if found.is_empty() {
        return Check::ok(name, all_is_well);
    }
    if found.len() > LISTED {
        let more = format!("{} more", found.len() - LISTED);
        found.splice(LISTED.., [more]);
    }
    Check::fault(name, format!("{}; {advice}", found.join(", ")))
}

/// What kind of secret a text holds, or under which name. Never the secret itself.
fn secret_in<'a>(
    text: &str,
    words: impl IntoIterator<Item = &'a str>,
    keys: &[&str],
) -> Option<String> {
    let in_word = |word: &str| {
        let is_literal = |value: &str| value.len() >= 8 && !value.starts_with(['$', '/', '`', '<']);
        let assigned = word.split_once('=').filter(|(name, value)| {
            // Official images name the public keys that they verify downloads with.
            let is_public = ["GPG", "PUBLIC"].iter().any(|it| name.to_uppercase().contains(it));
            let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            is_name
                && is_sensitive_name(name)
                && !is_public
                && is_literal(value.trim_matches(['"', '\'']))
        });
        let in_url = url_password(word)
            .filter(|password| !password.is_empty() && !password.starts_with('$'));
        assigned.map(|(name, _)| name.to_owned()).or(in_url.map(|_| "a URL's password".into()))
    };
    let is_key = |key: &&str| crate::secret::is_distinctive(key) && text.contains(key);
    words.into_iter().find_map(in_word).or_else(|| {
        (ISSUED.is_match(text.as_bytes()) || keys.iter().any(is_key)).then(|| "a token".into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_told_from_a_reference_to_one_and_from_a_public_key() {
        let cases = [
            ("|1 NPM_TOKEN=canary-1234 /bin/sh -c npm ci", Some("NPM_TOKEN")),
            ("pip install -i https://me:canary@example.test/simple x", Some("a URL's password")),
            (&format!("echo ghp_{} > /key", "a1".repeat(18)), Some("a token")),
            ("echo held-4f9a", Some("a token")),
            ("curl https://me:$PASSWORD@example.test && TOKEN=$(cat /run/secret) make", None),
            (
                "ENV GPG_KEY=A035C8C19219BA821ECEA86B64E628F8D684696D TOKENIZERS_PARALLELISM=false",
                None,
            ),
            ("apt-get install task-spooler-and-a-long-name", None),
        ];
        for (text, expected) in cases {
            assert_eq!(
                secret_in(text, text.split_whitespace(), &["held-4f9a"]).as_deref(),
                expected,
                "{text}"
            );
        }
    }
}
