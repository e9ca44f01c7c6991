//! The values of `docker run`'s flags, as the API takes them.

use bollard::models::{DeviceMapping, DeviceRequest, Mount, MountType, ResourcesUlimits};

use crate::sandbox::docker::config;

type Parsed<T> = Result<T, &'static str>;

pub(super) fn assignment(text: &str) -> Parsed<(String, String)> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("expected NAME=VALUE")
}

pub(super) fn label(text: &str) -> Parsed<(String, String)> {
    if text.starts_with("cofferdam.") {
        return Err("labels that start with cofferdam. are Cofferdam's own");
    }
    Ok(assignment(text).unwrap_or((text.into(), String::new())))
}

/// The API takes a seccomp profile's text, where the command takes its path.
pub(super) fn security_option(text: &str) -> Result<String, String> {
    match text.strip_prefix("seccomp=").or(text.strip_prefix("seccomp:")) {
        None | Some("unconfined" | "builtin") => Ok(text.into()),
        Some(path) => match std::fs::read_to_string(path) {
            Ok(profile) => Ok(format!("seccomp={profile}")),
            Err(error) => Err(format!("cannot read {path}: {error}")),
        },
    }
}

pub(super) fn tmpfs(text: &str) -> Parsed<(String, String)> {
    let (target, options) = text.split_once(':').unwrap_or((text, ""));
    let target = Some(target.trim_end_matches('/')).filter(|target| target.starts_with('/'));
    Ok((target.ok_or("expected /PATH[:OPTIONS]")?.into(), options.into()))
}

/// A mount and not a bind, for which the engine would make a missing source as an empty folder.
pub(super) fn volume(text: &str) -> Parsed<Mount> {
    let (source, target, read_only) = match text.split(':').collect::<Vec<_>>()[..] {
        [source, target] | [source, target, "rw"] => (source, target, false),
        [source, target, "ro"] => (source, target, true),
        _ => return Err("expected SOURCE:TARGET[:ro|rw]"),
    };
    if source.starts_with('.') {
        return Err("the source is a path on the engine's machine, so it must be absolute");
    }
    let kind = if source.starts_with('/') { MountType::BIND } else { MountType::VOLUME };
    Ok(config::mount(kind, source.into(), target.into(), read_only))
}

pub(super) fn device(text: &str) -> Parsed<DeviceMapping> {
    let (source, target, access) = match text.split(':').collect::<Vec<_>>()[..] {
        [source] => (source, source, "rwm"),
        [source, target] if target.starts_with('/') => (source, target, "rwm"),
        [source, access] => (source, source, access),
        [source, target, access] => (source, target, access),
        _ => ("", "", ""),
    };
    if !source.starts_with('/') || access.is_empty() || access.contains(|c| !"rwm".contains(c)) {
        return Err("expected /DEVICE[:/TARGET][:rwm]");
    }
    Ok(DeviceMapping {
        path_on_host: Some(source.into()),
        path_in_container: Some(target.into()),
        cgroup_permissions: Some(access.into()),
    })
}

pub(super) fn gpus(text: &str) -> Parsed<DeviceRequest> {
    const SHAPE: &str =
        "expected all, a count, or device=, driver= and capabilities= with commas between";
    let (mut request, mut capabilities, mut key) = (DeviceRequest::default(), Vec::new(), "count");
    // A part with no key goes on with the list before it, as in `device=0,2`.
    for part in text.split(',').map(|part| part.trim_matches('"')) {
        let value;
        (key, value) = part.split_once('=').unwrap_or((key, part));
        match key {
            "count" if value == "all" => request.count = Some(-1),
            "count" => request.count = Some(value.parse().map_err(|_| SHAPE)?),
            "device" => request.device_ids.get_or_insert_default().push(value.into()),
            "driver" => request.driver = Some(value.into()),
            "capabilities" => capabilities.push(value.into()),
            _ => return Err(SHAPE),
        }
    }
    if request.device_ids.is_none() {
        request.count.get_or_insert(1);
    }
    capabilities.push("gpu".into());
    Ok(DeviceRequest { capabilities: Some(vec![capabilities]), ..request })
}

pub(super) fn host(text: &str) -> Parsed<String> {
    let (name, address) =
        text.split_once('=').or(text.split_once(':')).ok_or("expected NAME:ADDRESS")?;
    Ok(format!("{name}:{}", address.trim_matches(['[', ']'])))
}

pub(super) fn ulimit(text: &str) -> Parsed<ResourcesUlimits> {
    if text.starts_with("core=") {
        return Err(
            "the bridge turns core files off: run `ulimit -c unlimited` in the sandbox instead",
        );
    }
    let parse = || {
        let (name, limits) = text.split_once('=')?;
        let (soft, hard) = limits.split_once(':').unwrap_or((limits, limits));
        Some(ResourcesUlimits {
            name: Some(name.into()),
            soft: Some(soft.parse().ok()?),
            hard: Some(hard.parse().ok()?),
        })
    };
    parse().ok_or("expected NAME=SOFT[:HARD], as in nofile=1024:4096")
}
