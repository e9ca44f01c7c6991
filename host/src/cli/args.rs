//! The flags, and the library's options that they become.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use cofferdam::sandbox::Profile;
use cofferdam::{RunOptions, Workspace, agent};

/// Runs coding agents in sealed containers.
#[derive(Parser)]
#[command(name = "cofferdam", version, args_override_self = true)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run an agent on a copy of the current folder, and write its edits back
    Run(RunArgs),
    /// Run one command in the same sandbox, with stdin, stdout and stderr passed through
    Exec(ExecArgs),
    /// List Cofferdam's containers on the engine
    Ps(ListArgs),
    /// Remove the containers and volumes that killed runs left
    Gc(ListArgs),
    /// Write out a part of Cofferdam
    #[command(subcommand)]
    Export(Export),
}

#[derive(Subcommand)]
pub(super) enum Export {
    /// The static bridge, for images and tools of your own
    Bridge {
        /// A new file, or - for stdout
        #[arg(default_value = "bridge")]
        file: PathBuf,
    },
}

#[derive(Args)]
pub(super) struct ListArgs {
    /// What to print on stdout
    #[arg(long, value_enum, ignore_case = true, hide_possible_values = true, value_name = "text|json|jsonl", default_value_t = Format::Text)]
    pub(super) format: Format,
}

#[derive(Args)]
pub(super) struct RunArgs {
    /// The task, or - to read it from stdin
    pub(super) prompt: String,
    /// The agent
    #[arg(long, value_name = "NAME", default_value = agent::BUILT_IN[0].name(), help_heading = "Agent")]
    pub(super) agent: String,
    /// The model [default: the agent's own]
    #[arg(long, value_name = "NAME", help_heading = "Agent")]
    pub(super) model: Option<String>,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(Args)]
pub(super) struct ExecArgs {
    /// The program and its arguments. No shell is involved
    #[arg(required = true, trailing_var_arg = true)]
    pub(super) command: Vec<String>,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Sandbox")]
pub(super) struct Common {
    /// Any Linux image [default: ours, built on first use]
    #[arg(long)]
    image: Option<String>,
    /// The privileges
    #[arg(long, value_enum, ignore_case = true, default_value_t = ProfileName::Hardened)]
    profile: ProfileName,
    /// The folder to copy in and write back to, or none [default: the current one]
    #[arg(long, value_name = "DIR|none")]
    workspace: Option<PathBuf>,
    /// Write nothing back, and save the changes as a patch
    #[arg(long)]
    read_only: bool,
    /// The memory limit, such as 512m [default: 4g]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
    /// The limit on processes and threads [default: 1024]
    #[arg(long, value_name = "N")]
    pids: Option<u32>,
    /// The CPU limit, such as 1.5 [default: none]
    #[arg(long, value_name = "N")]
    cpus: Option<f64>,
    /// Stop after this long, such as 30s or 10m [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Stop after this long without output [default: none]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    idle_timeout: Option<Duration>,
    /// Set a variable; a bare KEY takes its value from yours. Repeatable
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Credentials")]
    env: Vec<String>,
    /// Read variables from a file, as Docker or dotenv would. Repeatable
    #[arg(long, value_name = "FILE", help_heading = "Credentials")]
    env_file: Vec<PathBuf>,
    /// Pass one of your variables on. Repeatable
    #[arg(long, value_name = "KEY", help_heading = "Credentials")]
    forward_env: Vec<String>,
    /// Leave out a variable that a file or flag sets. Repeatable
    #[arg(long, value_name = "KEY", help_heading = "Credentials")]
    unset_env: Vec<String>,
    /// Answer from this file of replies in the model's place. Needs no key
    #[arg(long, value_name = "FILE", help_heading = "Gateway")]
    script: Option<PathBuf>,
    /// What to print on stdout
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Text, help_heading = "Output")]
    pub(super) format: Format,
    /// The run folder, new or empty [default: a new one under ~/.local/state/cofferdam/runs]
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    /// A line for each message
    Text,
    /// The result
    Json,
    /// Each message as it comes, then the result
    Jsonl,
}

#[derive(Clone, Copy, ValueEnum)]
enum ProfileName {
    /// Not root, no capabilities, a read-only root file system
    Hardened,
    /// Root and a writable root file system, still with no network
    Root,
}

impl Common {
    pub(super) fn options(self) -> RunOptions {
        let mut options = RunOptions::default();
        let sandbox = &mut options.sandbox;
        sandbox.image = self.image;
        sandbox.profile = match self.profile {
            ProfileName::Hardened => Profile::Hardened,
            ProfileName::Root => Profile::Root,
        };
        sandbox.memory_bytes = self.memory.unwrap_or(sandbox.memory_bytes);
        sandbox.pids = self.pids.unwrap_or(sandbox.pids);
        sandbox.cpus = self.cpus;
        options.workspace = match self.workspace {
            None => Workspace::CurrentDir,
            Some(path) if path.as_os_str() == "none" => Workspace::None,
            Some(path) => Workspace::Dir(path),
        };
        options.read_only = self.read_only;
        options.timeout = self.timeout.unwrap_or(options.timeout);
        options.idle_timeout = self.idle_timeout;
        options.script = self.script;
        options.out = self.out;
        options.env_files = self.env_file;
        options.forward_env = self.forward_env;
        options.unset_env = self.unset_env;
        // Not in clap, whose errors quote the whole argument.
        for assignment in self.env {
            match assignment.split_once('=') {
                Some((name, value)) => drop(options.env.insert(name.to_owned(), value.into())),
                None => {
                    options.env.remove(&assignment);
                    options.forward_env.push(assignment);
                }
            }
        }
        options
    }
}

/// As Docker reads sizes: `m` is a mebibyte.
fn size(text: &str) -> Result<u64, &'static str> {
    parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .map_err(|_| "expected a size such as 512m or 4g")
}
