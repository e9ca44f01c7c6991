//! A repository's configuration: the credentials to take out, and the files that it makes git run.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::bytes::Regex;

/// The user and password of a URL. For HTTP a lone user is a token too.
static USER_INFO: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?i-u)(https?://)[^/\s"]+@|([a-z][a-z0-9+.-]*://)[^/\s":@]+:[^/\s"]*@"#)
});

/// A setting, with the lines that continue it. It may share a line with its section's header.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?m-u)^(?:\xEF\xBB\xBF)?((?:[ \t]*\[[^\n]*?\])?)[ \t]*([A-Za-z][\w-]*)[ \t]*=[ \t]*((?:\\\r?\n|[^\n])*)",
    )
});

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is fixed")
}

pub(crate) fn without_credentials(config: &[u8]) -> Vec<u8> {
    let kept = SETTING.replace_all(config, |setting: &regex::bytes::Captures<'_>| {
        let key = String::from_utf8_lossy(&setting[2]).to_ascii_lowercase();
        let is_secret =
            ["extraheader", "helper", "askpass", "pass", "password", "token", "secret", "apikey"]
                .iter()
                .any(|ending| key.ends_with(ending));
        setting[usize::from(is_secret)].to_vec()
    });
    USER_INFO.replace_all(&kept, b"$1$2".as_slice()).into_owned()
}

/// Paths that a configuration names, as it spells them.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct References {
    /// From the top of the work tree: a folder of hooks, or a program that git runs.
    pub(crate) programs: Vec<PathBuf>,
    /// From the configuration's own folder: more configuration.
    pub(crate) includes: Vec<PathBuf>,
    /// From the git directory: the work tree, where that is not the folder above.
    pub(crate) work_tree: Option<PathBuf>,
}

pub(crate) fn references(config: &[u8]) -> References {
    let mut found = References::default();
    for setting in SETTING.captures_iter(config) {
        let value = String::from_utf8_lossy(&setting[3]);
        let path = PathBuf::from(
            value.split([';', '#']).next().unwrap_or_default().trim().trim_matches('"'),
        );
        match setting[2].to_ascii_lowercase().as_slice() {
            // Husky's generated hooks, in `_`, run those in the folder above.
            b"hookspath" if path.ends_with("_") => found.programs.push(path.join("..")),
            b"hookspath" | b"fsmonitor" => found.programs.push(path),
            b"worktree" => found.work_tree = Some(path),
            b"path" => found.includes.push(path),
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_the_rest_stays() {
        let config = "[remote \"origin\"]\n\turl = https://me:canary@example.test/a@b.git\r\n\
            \tpushurl = ssh://git@example.test/a.git\n\
            [url \"https://canary@example.test/\"]\n\tinsteadOf = gh:\n\
            [http \"https://example.test/\"] ExtraHeader = AUTHORIZATION: \\\n basic canary\n\
            [credential]\n\thelper = \"!f() { echo password=canary; }; f\"\n\
            [user]\n\temail = me@example.test\n";
        let expected = "[remote \"origin\"]\n\turl = https://example.test/a@b.git\r\n\
            \tpushurl = ssh://git@example.test/a.git\n\
            [url \"https://example.test/\"]\n\tinsteadOf = gh:\n\
            [http \"https://example.test/\"]\n\
            [credential]\n\n\
            [user]\n\temail = me@example.test\n";
        assert_eq!(String::from_utf8(without_credentials(config.as_bytes())).unwrap(), expected);
    }

    #[test]
    fn hooks_and_includes_are_found() {
        let found = references(
            b"[core]\n hooksPath = \".husky/_\" ; why\r\n[include]\n path = ../.gitconfig\n",
        );
        assert_eq!(
            found,
            References {
                programs: vec![".husky/_/..".into()],
                includes: vec!["../.gitconfig".into()],
                work_tree: None
            }
        );
    }
}
