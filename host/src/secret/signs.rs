//! How a secret is told from ordinary text: by its name, and by its look.

use percent_encoding::percent_decode_str;
use serde_json::Value;

/// What the name of a variable or a key ends in, or a word of a variable's does.
const ENDINGS: [&str; 21] = [
    "password",
    "passwords",
    "passwd",
    "phrase",
    "sshpass",
    "secret",
    "secrets",
    "token",
    "apikey",
    "apikeys",
    "privatekey",
    "secretkey",
    "accesskey",
    "accountkey",
    "mnemonic",
    "srp",
    "credential",
    "credentials",
    "authorization",
    "cookie",
    "cookies",
];

/// Whole words of a variable's name. In a tool's input, `key` is also what is pressed or sorted by.
const WORDS: [&str; 8] = ["key", "keys", "pass", "pwd", "auth", "pat", "bearer", "dsn"];

/// The last words of variables that only say something about a secret.
const SETTINGS: [&str; 16] = [
    "sock", "file", "path", "dir", "url", "host", "enabled", "mode", "type", "method", "name",
    "provider", "expiry", "ttl", "timeout", "length",
];

/// Whether a variable's name says that it holds a credential.
pub(crate) fn is_sensitive_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphabetic()).collect();
    let is_setting = name == "pwd" || words.last().is_some_and(|last| SETTINGS.contains(last));
    name.ends_with("webhook_url")
        || (!is_setting && words.iter().any(|word| WORDS.contains(word) || is_sensitive_key(word)))
}

/// Whether a key of a tool's input says so.
pub(crate) fn is_sensitive_key(key: &str) -> bool {
    let backwards =
        key.bytes().rev().filter(u8::is_ascii_alphabetic).map(|byte| byte.to_ascii_lowercase());
    let ends_in = |ending: &&str| backwards.clone().take(ending.len()).eq(ending.bytes().rev());
    let last = backwards.clone().next();
    ENDINGS.iter().filter(|ending| ending.bytes().next_back() == last).any(ends_in)
}

/// Whether a key is unlikely to occur by chance, unlike `test` or `not-needed`.
///
/// Only such keys are looked for in source files and model replies, where a false hit would change
/// what the agent works on.
pub(crate) fn is_distinctive(key: &str) -> bool {
    key.len() >= 20 || (key.len() >= 7 && has_both(key))
}

/// Whether a secret could as well be a word of a program, as the password `postgres` could.
pub(crate) fn is_word(secret: &str) -> bool {
    !is_distinctive(secret) && secret.chars().all(|c| c.is_ascii_alphabetic() || "_-.".contains(c))
}

/// Whether a value has a long run of letters and digits, as a token has and a name or an address has not.
pub(crate) fn looks_random(value: &str) -> bool {
    value.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word.len() >= 12 && has_both(word))
}

fn has_both(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit()) && text.contains(char::is_alphabetic)
}

pub(crate) fn url_password(value: &str) -> Option<&str> {
    Some(url_login(value)?.split_once(':')?.1)
}

fn url_login(value: &str) -> Option<&str> {
    Some(value.split_once("://")?.1.split('/').next()?.rsplit_once('@')?.0)
}

/// The secrets in a variable: all of it if its name says so, and the parts that a program would take out.
pub(crate) fn in_variable(name: &str, value: &str) -> Vec<String> {
    let value = value.trim();
    // Such a variable often says only where its secret is.
    let is_secret = is_sensitive_name(name)
        && !(value.starts_with('/') && std::path::Path::new(value).exists());
    let whole = [Some(value), value.strip_prefix("Bearer "), value.strip_prefix("Basic ")]
        .into_iter()
        .flatten();
    let listed =
        value.split(',').map(str::trim).filter(|it| looks_random(it) && !value.starts_with('{'));
    let mut secrets: Vec<String> =
        whole.chain(listed).filter(|_| is_secret).map(String::from).collect();

    let settings = value
        .split(['?', '&', ';'])
        .filter_map(|it| it.split_once('='))
        .filter(|it| !it.0.contains([' ', '\n']) && is_sensitive_key(it.0));
    let login = url_password(value).or(url_login(value).filter(|it| looks_random(it)));
    for part in settings.map(|it| it.1).chain(login) {
        secrets.extend([part.into(), percent_decode_str(part).decode_utf8_lossy().into()]);
    }
    if let Some(Ok(Value::Object(fields))) = value.starts_with('{').then(|| value.parse()) {
        secrets.extend(
            fields
                .iter()
                .filter(|it| is_sensitive_key(it.0))
                .filter_map(|it| it.1.as_str())
                .map(String::from),
        );
    }
    secrets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_judged_by_their_words() {
        let sensitive = "GITHUB_TOKEN db_password PGPASSWORD AWS_SECRET_ACCESS_KEY SEED_PHRASE KEY2 PRIVATEKEY HTTP_AUTHORIZATION SSHPASS API_KEYS SLACK_WEBHOOK_URL";
        sensitive.split(' ').for_each(|name| assert!(is_sensitive_name(name), "{name}"));
        let ordinary = "MAX_TOKENS GIT_AUTHOR_NAME SSH_AUTH_SOCK KEYBOARD PWD PATH TOKEN_FILE AUTH_ENABLED JWT_TOKEN_EXPIRY";
        ordinary.split(' ').for_each(|name| assert!(!is_sensitive_name(name), "{name}"));
    }

    #[test]
    fn the_parts_of_a_variable_are_found() {
        for (name, value, part) in [
            ("DATABASE_URL", "postgres://u:p%40ssw0rd@h/d", "p@ssw0rd"),
            ("REMOTE", "https://ghp_0123456789abcdef@example.test/a.git", "ghp_0123456789abcdef"),
            ("JDBC_URL", "jdbc:postgresql://db/x?user=u&password=hunter2&ssl=1", "hunter2"),
            ("STORAGE", "AccountName=n;AccountKey=abc==", "abc=="),
            ("AUTHORIZATION", "Bearer abc", "abc"),
            ("ACCOUNT", r#"{"type": "t", "private_key": "a\nb"}"#, "a\nb"),
        ] {
            assert!(in_variable(name, value).iter().any(|it| it == part), "{name}");
        }
        assert!(in_variable("REMOTE", "ssh://git@example.test/a.git?depth=1").is_empty());
    }
}
