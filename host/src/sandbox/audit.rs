//! Compares what the bridge sees with what was asked for. Engines drop limits without a word.

use cofferdam_protocol::{Limits, Report};

use super::spec::ContainerSpec;
use super::{Profile, SandboxError};

/// Under a runtime with a kernel of its own, such as gVisor, the limits are outside the bridge's view.
pub(super) fn is_guest_kernel(spec: &ContainerSpec, seen: &Report) -> bool {
    let is_shared =
        |runtime: &str| ["runc", "crun", "youki"].iter().any(|name| runtime.contains(name));
    spec.runtime.as_deref().is_some_and(|runtime| !is_shared(runtime))
        && seen.limits == Limits::default()
}

pub(super) fn check(spec: &ContainerSpec, uid: u32, seen: &Report) -> Result<(), SandboxError> {
    let (hardened, extra, limits) = (spec.profile == Profile::Hardened, &spec.extra, &seen.limits);
    let promises = [
        (spec.network.is_some() || seen.interfaces.is_empty(), "it has a network"),
        (seen.no_new_privileges || extra.allows_new_privileges(), "it can gain privileges"),
        (seen.uid == uid, "it runs as another user"),
        (
            !hardened || extra.adds_capabilities() || seen.linux_capabilities.is_empty(),
            "it has capabilities",
        ),
        (
            !extra.read_only().unwrap_or(hardened) || seen.read_only_root,
            "its root file system is writable",
        ),
    ];
    let broken: Vec<_> =
        promises.iter().filter(|(holds, _)| !holds).map(|&(_, fault)| fault).collect();
    if !broken.is_empty() {
        return Err(SandboxError::NotSealed(broken.join(", ")));
    }

    // The kernel rounds a limit down, never up.
    fn holds<T: PartialOrd>(asked: Option<T>, seen: Option<T>) -> bool {
        asked.is_none_or(|asked| seen.is_some_and(|seen| seen <= asked))
    }
    let limits = [
        (holds(spec.memory_bytes, limits.memory_bytes), ("the memory limit", "--memory none")),
        (holds(spec.pids.map(u64::from), limits.pids), ("the process limit", "--pids none")),
        (holds(spec.cpus.map(|cpus| cpus + 0.001), limits.cpus), ("the CPU limit", "--cpus none")),
    ];
    let (dropped, flags): (Vec<_>, Vec<_>) =
        limits.iter().filter(|(holds, _)| !holds).map(|it| it.1).unzip();
    if dropped.is_empty() {
        Ok(())
    } else {
        Err(SandboxError::NoLimit { limits: dropped.join(" or "), flags: flags.join(" ") })
    }
}

#[cfg(test)]
mod tests {
    use cofferdam_protocol::Usage;

    use super::*;
    use crate::sandbox::spec::Place;
    use crate::sandbox::{SandboxOptions, Spec};
    use crate::withheld::Withheld;

    #[test]
    fn every_broken_promise_is_named() {
        let options = SandboxOptions { cpus: "1".parse().ok(), ..SandboxOptions::default() };
        let spec = Spec::new(options, &SandboxOptions::default(), None, Withheld::none()).unwrap();
        let Place::Container(spec) = spec.place else { panic!("it is local") };
        let loose = Report {
            uid: 0,
            gid: 0,
            linux_capabilities: vec![0],
            no_new_privileges: false,
            read_only_root: false,
            interfaces: vec!["eth0".into()],
            limits: Limits { memory_bytes: None, pids: Some(1025), cpus: None },
            usage: Usage::default(),
        };
        let Err(SandboxError::NotSealed(faults)) = check(&spec, 1000, &loose) else {
            panic!("it passed")
        };
        assert_eq!(faults.split(", ").count(), 5);

        let unlimited = Report {
            linux_capabilities: Vec::new(),
            no_new_privileges: true,
            read_only_root: true,
            interfaces: Vec::new(),
            ..loose
        };
        let error = check(&spec, 0, &unlimited).unwrap_err().to_string();
        assert!(error.contains("--memory none --pids none --cpus none"), "{error}");
    }
}
