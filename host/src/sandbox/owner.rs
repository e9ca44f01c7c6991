//! Who made a container, in a form that tells later whether that process is still alive.

use std::collections::HashMap;
use std::fs;
use std::sync::LazyLock;

use serde::Serialize;

const PID: &str = "cofferdam.pid";
const PLACE: &str = "cofferdam.place";
const STARTED: &str = "cofferdam.started";

/// This boot, and the namespaces in which process ids and start times mean what they do here.
/// Machine ids are no use: cloned CI runners share them.
static HERE: LazyLock<Option<String>> = LazyLock::new(|| {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = |kind| fs::read_link(format!("/proc/self/ns/{kind}")).ok();
    let place = format!("{boot}{:?}{:?}", namespace("pid")?, namespace("time"));
    Some(format!("{:032x}", twox_hash::XxHash3_128::oneshot(place.as_bytes())))
});

/// Whether the process that made a container still runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    /// It does.
    Alive,
    /// It has ended.
    Dead,
    /// It is on another machine or in another container, or was before this machine's last start.
    Unknown,
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The labels that name this process.
pub(super) fn labels() -> HashMap<String, String> {
    let pid = std::process::id();
    let labels = [(PID, Some(pid.to_string())), (PLACE, HERE.clone()), (STARTED, start_time(pid))];
    // Empty and not absent, so that none is inherited from an image.
    labels.into_iter().map(|(name, value)| (name.to_owned(), value.unwrap_or_default())).collect()
}

/// The same as one word, for a folder's name.
pub(crate) fn as_name() -> String {
    let labels = labels();
    [PID, STARTED, PLACE].map(|name| labels[name].as_str()).join("-")
}

pub(crate) fn of_name(name: &str) -> Owner {
    of(&[PID, STARTED, PLACE]
        .into_iter()
        .zip(name.split('-'))
        .map(|(name, value)| (name.into(), value.into()))
        .collect())
}

pub(super) fn pid(labels: &HashMap<String, String>) -> Option<u32> {
    labels.get(PID)?.parse().ok()
}

pub(super) fn of(labels: &HashMap<String, String>) -> Owner {
    let is_here = HERE.is_some() && labels.get(PLACE) == HERE.as_ref();
    let (Some(pid @ 1..), Some(started), true) = (pid(labels), labels.get(STARTED), is_here) else {
        return Owner::Unknown;
    };
    match start_time(pid) {
        Some(now) if now == *started => Owner::Alive,
        // Its id has gone to another process.
        Some(_) => Owner::Dead,
        None if nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.cast_signed()), None)
            == Err(nix::errno::Errno::ESRCH) =>
        {
            Owner::Dead
        }
        // `hidepid` hides other users' processes.
        None => Owner::Unknown,
    }
}

/// In clock ticks since boot. A zombie has one that matches no other.
fn start_time(pid: u32) -> Option<String> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let mut fields =
        str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace();
    Some(if fields.next()? == "Z" { "zombie" } else { fields.nth(18)? }.to_owned())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Owner {
        let mut labels = labels();
        labels.insert(name.into(), value.into());
        of(&labels)
    }

    #[test]
    fn an_owner_is_dead_only_when_that_can_be_seen_from_here() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        assert_eq!(of(&labels()), Owner::Alive);
        assert_eq!([with(PID, &child.id().to_string()), with(STARTED, "1")], [Owner::Dead; 2]);
        assert_eq!(
            [with(PLACE, "elsewhere"), with(PID, "0"), of(&HashMap::new())],
            [Owner::Unknown; 3]
        );
    }
}
