//! Which of the user's files stay out of the sandbox.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::git;
use super::path::RelPath;
use crate::result::SkipReason;
use crate::run_folder::MARKER;
use crate::secret::{MODEL_KEY_VARIABLES, Scrubber};

/// What a run must keep from the sandbox, or keep the sandbox from changing.
pub(crate) struct Guarded {
    /// Every model key that the host holds.
    pub(crate) keys: Scrubber,
    /// Those that would not occur in a file by chance.
    pub(crate) distinctive_keys: Scrubber,
    /// Real paths of Cofferdam's own folders, which are left out.
    pub(crate) own_folders: Vec<PathBuf>,
    /// Real paths of the env files in use, which are left out.
    pub(crate) env_files: Vec<PathBuf>,
    /// Files that this run was configured from, in real folders. No change to them comes back.
    pub(crate) settings: Vec<PathBuf>,
}

impl Guarded {
    pub(super) fn is_own_folder(&self, directory: &Path) -> bool {
        self.own_folders.iter().any(|own| own == directory) || directory.join(MARKER).exists()
    }

    /// Why a small file stays out, if it does.
    pub(super) fn withholds(
        &self,
        root: &Path,
        path: &RelPath,
        contents: &[u8],
    ) -> io::Result<Option<SkipReason>> {
        if self.holds_model_key(path, contents) {
            return self
                .refuse_if_committed(root, path, contents)
                .map(|()| Some(SkipReason::ModelKey));
        }
        Ok(self.is_env_file_in_use(&root.join(path.as_path())).then_some(SkipReason::EnvFile))
    }

    pub(super) fn is_env_file_in_use(&self, file: &Path) -> bool {
        self.env_files.iter().any(|used| used == file)
    }

    fn holds_model_key(&self, path: &RelPath, contents: &[u8]) -> bool {
        self.distinctive_keys.is_in(contents)
            || (is_env_file(path) && self.assigns_model_key(&String::from_utf8_lossy(contents)))
    }

    /// Leaving a file out is no use if git's objects, which go in, hold it too.
    fn refuse_if_committed(&self, root: &Path, path: &RelPath, contents: &[u8]) -> io::Result<()> {
        let staged_size = |folder: &[u8]| {
            let folder = RelPath::parse(folder).unwrap_or_default();
            let index = fs::read(root.join(folder.as_path()).join(".git/index")).ok()?;
            git::index::staged_size(&index, path.below(&folder)?.as_bytes())
        };
        // A tracked template that was filled in since has another size.
        if self.distinctive_keys.is_in(contents)
            && path.ancestors().find_map(staged_size) == u32::try_from(contents.len()).ok()
        {
            return Err(io::Error::other(
                "your model key is committed in this file, so the sandbox could read it from git: revoke it and use another",
            ));
        }
        Ok(())
    }

    /// A key of any provider counts, in use or not. A template's `your-key-here` does not.
    fn assigns_model_key(&self, text: &str) -> bool {
        text.split(['\n', '\r']).filter_map(|line| line.split_once(['=', ':'])).any(
            |(name, value)| {
                let name = name.trim_end().to_ascii_uppercase();
                let value = value.trim().trim_start_matches(['"', '\'']);
                let value = value.split(['"', '\'', ' ', '\t']).next().unwrap_or_default();
                let looks_issued = value.len() >= 20
                    && value.contains(|c: char| c.is_ascii_digit())
                    && !is_template(value);
                MODEL_KEY_VARIABLES.iter().any(|variable| name.ends_with(variable))
                    && (looks_issued || self.keys.is_in(value.as_bytes()))
            },
        )
    }
}

fn is_template(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    ["xxxxxx", "...", "your-", "your_", "<", "$"].iter().any(|sign| value.contains(sign))
}

fn is_env_file(path: &RelPath) -> bool {
    let name = path.name().to_ascii_lowercase();
    name.starts_with(b".env") || name.ends_with(b".env")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_key_is_told_from_a_template() {
        let guarded = Guarded {
            keys: Scrubber::new(["test", "sk-held-4f9a"]),
            distinctive_keys: Scrubber::new(["sk-held-4f9a"]),
            own_folders: Vec::new(),
            env_files: Vec::new(),
            settings: Vec::new(),
        };
        let cases = [
            ("notes.md", "my key is sk-held-4f9a", true),
            ("notes.md", "a test", false),
            (".env", "\u{feff}ANTHROPIC_API_KEY=test\r\n", true),
            (".env", "MODE=test", false),
            ("a/prod.env", "export OPENAI_API_KEY=\"sk-proj-9fK2mQ7xLw3Zr8TbV1nY\" # live", true),
            (".ENV.local", "# openai_api_key = 'sk-proj-9fK2mQ7xLw3Zr8TbV1nY'", true),
            (
                ".env.example",
                "ANTHROPIC_API_KEY=sk-ant-api03-your-key-here\nOPENAI_API_KEY=",
                false,
            ),
        ];
        for (path, text, expected) in cases {
            assert_eq!(
                guarded.holds_model_key(&RelPath::parse(path.as_bytes()).unwrap(), text.as_bytes()),
                expected,
                "{text}"
            );
        }
    }
}
