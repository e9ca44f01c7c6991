//! `--unsafe-docker-arg`: arguments as `docker run` spells them, applied through the API.

mod values;

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, DeviceMapping, DeviceRequest, HostConfig, Mount, ResourcesUlimits,
};
use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, Parser};

use super::config::NO_NEW_PRIVILEGES;
use crate::sandbox::{SandboxOptions, User};
use crate::{ConfigError, Limit, Size};

#[derive(Debug, Clone, Default, Parser)]
#[command(
    no_binary_name = true,
    disable_help_flag = true,
    args_override_self = true,
    allow_negative_numbers = true
)]
pub(crate) struct RunArguments {
    // These are options of ours under another spelling.
    #[arg(short, long)]
    memory: Option<Size>,
    #[arg(long)]
    pids_limit: Option<i32>,
    #[arg(long)]
    cpus: Option<f64>,
    #[arg(long)]
    shm_size: Option<Size>,
    #[arg(long, alias = "net")]
    network: Option<String>,
    #[arg(long)]
    runtime: Option<String>,
    #[arg(short, long, value_parser = |text: &str| User::named(text).ok_or("expected USER or USER:GROUP"))]
    user: Option<User>,
    #[arg(short, long)]
    workdir: Option<String>,

    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    privileged: Option<bool>,
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    read_only: Option<bool>,
    #[arg(long)]
    cap_add: Vec<String>,
    #[arg(long)]
    cap_drop: Vec<String>,
    #[arg(long, value_parser = values::security_option)]
    security_opt: Vec<String>,
    #[arg(long, value_parser = values::tmpfs)]
    tmpfs: Vec<(String, String)>,
    #[arg(short, long, value_parser = values::volume)]
    volume: Vec<Mount>,
    #[arg(long, value_parser = values::device)]
    device: Vec<DeviceMapping>,
    #[arg(long, value_parser = values::gpus)]
    gpus: Vec<DeviceRequest>,
    #[arg(long, value_parser = values::host)]
    add_host: Vec<String>,
    #[arg(long)]
    dns: Vec<String>,
    #[arg(short = 'h', long)]
    hostname: Option<String>,
    #[arg(long, value_parser = values::ulimit)]
    ulimit: Vec<ResourcesUlimits>,
    #[arg(long, value_parser = values::assignment)]
    sysctl: Vec<(String, String)>,
    #[arg(short, long, value_parser = values::label)]
    label: Vec<(String, String)>,
    #[arg(long)]
    group_add: Vec<String>,
    #[arg(long)]
    cpuset_cpus: Option<String>,
    #[arg(long)]
    ipc: Option<String>,
    #[arg(long)]
    userns: Option<String>,
}

impl RunArguments {
    /// Each item is one word, or a flag and its value with a space between.
    pub(crate) fn parse(items: &[String]) -> Result<Self, ConfigError> {
        if items.is_empty() {
            return Ok(Self::default());
        }
        let refuse = |reason| ConfigError::Option { option: "--unsafe-docker-arg", reason };
        let mut words = Vec::new();
        for item in items {
            if item.starts_with('-') && item.contains(char::is_whitespace) {
                words.extend(
                    shlex::split(item).ok_or_else(|| refuse("a quote is never closed".into()))?,
                );
            } else {
                words.push(item.clone());
            }
        }
        Self::try_parse_from(words).map_err(|error| refuse(explain(&error)))
    }

    /// Those that are options of ours, so that they are checked and audited like any other.
    pub(crate) fn options(&self) -> SandboxOptions {
        // To Docker, zero is no limit.
        fn limit<T>(amount: Option<T>) -> Limit<T> {
            amount.map_or(Limit::Lifted, Limit::At)
        }
        SandboxOptions {
            memory: self.memory.map(|size| limit((size.0 > 0).then_some(size))),
            pids: self
                .pids_limit
                .map(|pids| limit(u32::try_from(pids).ok().filter(|&pids| pids > 0))),
            cpus: self.cpus.map(|cpus| limit((cpus != 0.0).then_some(cpus))),
            shm_size: self.shm_size,
            network: self.network.clone(),
            runtime: self.runtime.clone(),
            user: self.user.clone(),
            workdir: self.workdir.clone(),
            ..SandboxOptions::default()
        }
    }

    pub(crate) fn adds_capabilities(&self) -> bool {
        self.privileged == Some(true) || !self.cap_add.is_empty()
    }

    pub(crate) fn allows_new_privileges(&self) -> bool {
        self.security_opt
            .iter()
            .any(|option| option.starts_with(NO_NEW_PRIVILEGES) && option.ends_with("false"))
    }

    pub(crate) fn read_only(&self) -> Option<bool> {
        self.read_only
    }

    pub(super) fn names_hosts(&self) -> bool {
        !self.add_host.is_empty() || self.hostname.is_some()
    }

    pub(crate) fn has_any_tmpfs_in(&self, folder: &str) -> bool {
        self.tmpfs.iter().any(|(path, _)| std::path::Path::new(path).starts_with(folder))
    }

    pub(super) fn has_tmpfs(&self, target: &str) -> bool {
        self.tmpfs.iter().any(|(path, _)| path == target)
    }

    pub(super) fn mounts(&self) -> Vec<Mount> {
        self.volume.clone()
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let loosens =
            |option: &&String| !option.starts_with(NO_NEW_PRIVILEGES) || option.ends_with("false");
        let first_word =
            |option: &String| option.split(['{', ' ', '\n']).next().unwrap_or_default().to_owned();
        let shared = [("--ipc", &self.ipc), ("--userns", &self.userns)].into_iter();
        let mut loose =
            Vec::from_iter(self.privileged.filter(|&is| is).map(|_| "--privileged".to_owned()));
        loose.extend(self.read_only.filter(|&is| !is).map(|_| "--read-only=false".into()));
        loose.extend(self.cap_add.iter().map(|name| format!("--cap-add {name}")));
        loose.extend(
            self.security_opt
                .iter()
                .filter(loosens)
                .map(|it| format!("--security-opt {}", first_word(it))),
        );
        loose.extend(
            self.volume.iter().filter_map(|it| Some(format!("--volume {}", it.source.as_ref()?))),
        );
        loose.extend(
            self.device
                .iter()
                .filter_map(|it| Some(format!("--device {}", it.path_on_host.as_ref()?))),
        );
        loose.extend(
            shared
                .filter(|(_, mode)| {
                    mode.as_deref().is_some_and(|it| it == "host" || it.starts_with("container:"))
                })
                .map(|(flag, _)| flag.into()),
        );
        loose.iter().map(|argument| format!("{argument} can defeat the isolation")).collect()
    }

    pub(super) fn apply(&self, body: &mut ContainerCreateBody) {
        fn add<T: Clone>(list: &mut Option<Vec<T>>, more: &[T]) {
            if !more.is_empty() {
                list.get_or_insert_default().extend_from_slice(more);
            }
        }
        let map = |pairs: &[(String, String)]| {
            (!pairs.is_empty()).then(|| HashMap::from_iter(pairs.to_vec()))
        };
        body.hostname = self.hostname.clone().or(body.hostname.take());
        body.labels.get_or_insert_default().extend(self.label.clone());

        let host: &mut HostConfig = body.host_config.get_or_insert_default();
        if self.security_opt.iter().any(|option| option.starts_with(NO_NEW_PRIVILEGES)) {
            host.security_opt = None;
        }
        add(&mut host.ulimits, &self.ulimit);
        add(&mut host.security_opt, &self.security_opt);
        add(&mut host.cap_add, &self.cap_add);
        add(&mut host.cap_drop, &self.cap_drop);
        add(&mut host.devices, &self.device);
        add(&mut host.device_requests, &self.gpus);
        add(&mut host.extra_hosts, &self.add_host);
        add(&mut host.dns, &self.dns);
        add(&mut host.group_add, &self.group_add);
        host.privileged = self.privileged;
        host.readonly_rootfs = self.read_only.or(host.readonly_rootfs);
        host.tmpfs = map(&self.tmpfs);
        host.sysctls = map(&self.sysctl);
        host.cpuset_cpus = self.cpuset_cpus.clone();
        host.ipc_mode = self.ipc.clone();
        host.userns_mode = self.userns.clone();
    }
}

/// Never quotes what follows a flag that is not known: after `-e` it is a secret.
fn explain(error: &clap::Error) -> String {
    let named = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let flag = named.split([' ', '=', '[']).next().unwrap_or_default();
    match (error.kind(), flag) {
        (ErrorKind::UnknownArgument, "-e" | "--env" | "--env-file") => {
            format!(
                "{flag} would show its values in `docker inspect`: use Cofferdam's own --env or --env-file"
            )
        }
        (ErrorKind::UnknownArgument, _) if flag.starts_with('-') => {
            let command = RunArguments::command();
            let mut known: Vec<_> = command
                .get_arguments()
                .filter_map(|it| Some(format!("--{}", it.get_long()?)))
                .collect();
            known.sort();
            format!("{flag} cannot be applied; these can: {}", known.join(" "))
        }
        (ErrorKind::UnknownArgument, _) => "a value has no flag before it".into(),
        _ => match std::error::Error::source(error) {
            Some(cause) => format!("{flag}: {cause}"),
            None => format!("{flag} lacks a valid value"),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(items: &[&str]) -> Result<RunArguments, String> {
        RunArguments::parse(&items.iter().map(ToString::to_string).collect::<Vec<_>>())
            .map_err(|it| it.to_string())
    }

    #[test]
    fn a_flag_and_its_value_may_be_one_item_or_two() {
        for items in [&["--cap-add", "NET_RAW"][..], &["--cap-add=NET_RAW"], &["--cap-add NET_RAW"]]
        {
            assert_eq!(
                parse(items).unwrap().warnings(),
                ["--cap-add NET_RAW can defeat the isolation"]
            );
        }
    }

    #[test]
    fn gpus_are_asked_for_as_docker_asks() {
        let asked = |value| {
            let request = parse(&["--gpus", value]).unwrap().gpus.remove(0);
            (request.count, request.device_ids, request.capabilities.unwrap().concat().join(" "))
        };
        assert_eq!(asked("all"), (Some(-1), None, "gpu".into()));
        assert_eq!(asked("count=2,capabilities=compute"), (Some(2), None, "compute gpu".into()));
        assert_eq!(
            asked("\"device=0,2\""),
            (None, Some(vec!["0".into(), "2".into()]), "gpu".into())
        );
    }

    #[test]
    fn what_cannot_be_applied_is_refused_by_name_and_no_value_is_quoted() {
        let cases = [
            ("-e TOKEN=canary", "use Cofferdam's own --env"),
            ("--env=TOKEN=canary", "use Cofferdam's own --env"),
            ("--entrypoint=canary", "--entrypoint cannot be applied; these can: --add-host"),
            ("canary", "no flag before it"),
            ("--ulimit nofile=lots", "--ulimit: expected"),
            ("--label cofferdam.keep=true", "Cofferdam's own"),
            ("--memory", "--memory lacks"),
        ];
        for (item, said) in cases {
            let error = parse(&[item]).unwrap_err();
            assert!(error.contains(said) && !error.contains("canary"), "{item}: {error}");
        }
    }
}
