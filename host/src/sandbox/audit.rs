//! Compares what the bridge sees with what was asked for. Engines drop limits without a word.

use cofferdam_protocol::Report;

use super::{Profile, SandboxError, SandboxOptions};

pub(super) fn check(options: &SandboxOptions, seen: &Report) -> Result<(), SandboxError> {
    let hardened = options.profile == Profile::Hardened;
    let limits = &seen.limits;
    // The kernel rounds a limit down, never up.
    let promises = [
        (seen.interfaces.is_empty(), "it has a network"),
        (seen.no_new_privileges, "it can gain privileges"),
        (
            limits.memory_bytes.is_some_and(|bytes| bytes <= options.memory_bytes),
            "the memory limit is not in force",
        ),
        (
            limits.pids.is_some_and(|pids| pids <= options.pids.into()),
            "the process limit is not in force",
        ),
        (
            options.cpus.is_none_or(|asked| limits.cpus.is_some_and(|cpus| cpus <= asked + 0.001)),
            "the CPU limit is not in force",
        ),
        (!hardened || seen.uid != 0, "it runs as root"),
        (!hardened || seen.linux_capabilities.is_empty(), "it has capabilities"),
        (!hardened || seen.read_only_root, "its root file system is writable"),
    ];
    let broken: Vec<_> =
        promises.iter().filter(|(holds, _)| !holds).map(|&(_, fault)| fault).collect();
    if broken.is_empty() { Ok(()) } else { Err(SandboxError::NotSealed(broken.join(", "))) }
}

#[cfg(test)]
mod tests {
    use cofferdam_protocol::{Limits, Usage};

    use super::*;

    #[test]
    fn every_broken_promise_is_named() {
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
        let options = SandboxOptions { cpus: Some(1.0), ..SandboxOptions::default() };
        let Err(SandboxError::NotSealed(faults)) = check(&options, &loose) else {
            panic!("it passed")
        };
        assert_eq!(faults.split(", ").count(), 8);
    }
}
