//! Tells which process tree each process belongs to.
//!
//! Parent, group and session all change when a process daemonizes, and a sandbox may not create
//! cgroups. So each tree carries a tag in its hard `RLIMIT_LOCKS`: Linux has not enforced that
//! limit since 2.4, every fork and exec inherits it, and `/proc` shows it to anyone. A process
//! that overwrites its tag belongs to its nearest tagged ancestor, or failing that to every tree.
//!
//! gVisor has no such limit. There a process is known by its session alone, with the same fallback.

use std::collections::HashMap;
use std::{fs, io};

use cofferdam_protocol::Id;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Tag(u64);

impl Tag {
    /// Called in the child, between fork and exec.
    pub(super) fn apply(self) -> io::Result<()> {
        match setrlimit(Resource::RLIMIT_LOCKS, self.0, self.0) {
            // Linux never refuses to lower a limit, so this is gVisor.
            Err(Errno::EPERM) => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}

pub(super) struct Tags {
    /// The bridge's own limit. Nothing that it started can have this, as limits only go down.
    own: u64,
    issued: std::ops::Range<u64>,
    by_id: HashMap<Id, Tag>,
    /// Only where the kernel shows no limits.
    by_session: Option<HashMap<Pid, Tag>>,
}

pub(super) struct Member {
    pub(super) pid: Pid,
    pub(super) group: Pid,
    session: Pid,
}

impl Tags {
    pub(super) fn new() -> io::Result<Self> {
        let (_, own) = getrlimit(Resource::RLIMIT_LOCKS)?;
        // Half of our own, so that a bridge under another bridge has room below its tag.
        let first = own.min(1 << 62) / 2;
        let by_session = hard_lock_limit(Pid::this()).is_none().then(HashMap::new);
        Ok(Self { own, issued: first..first, by_id: HashMap::new(), by_session })
    }

    pub(super) fn issue(&mut self, id: Id) -> Tag {
        let tag = Tag(self.issued.end);
        self.issued.end += 1;
        self.by_id.insert(id, tag);
        tag
    }

    /// Each process that the bridge starts leads a session.
    pub(super) fn started(&mut self, pid: Pid, tag: Tag) {
        self.by_session.iter_mut().for_each(|sessions| _ = sessions.insert(pid, tag));
    }

    pub(super) fn of(&self, id: Id) -> Option<Tag> {
        self.by_id.get(&id).copied()
    }

    /// The processes of one tree, or with `None` all of the bridge's descendants. Zombies count,
    /// since they show that something was forking a moment ago.
    pub(super) fn members(&self, tree: Option<Tag>) -> io::Result<Vec<Member>> {
        let mut children = children_by_parent()?;
        let mut members = Vec::new();
        let mut parents = vec![(Pid::this(), Owner::Unknown)];
        while let Some((parent, inherited)) = parents.pop() {
            for child in children.remove(&parent).unwrap_or_default() {
                let owner =
                    if tree.is_some() { self.owner(&child, inherited) } else { Owner::Unknown };
                parents.push((child.pid, owner));
                match owner {
                    Owner::Tree(tag) if Some(tag) != tree => {}
                    Owner::Outsider => {}
                    Owner::Tree(_) | Owner::Unknown => members.push(child),
                }
            }
        }
        Ok(members)
    }

    fn owner(&self, member: &Member, inherited: Owner) -> Owner {
        if let Some(sessions) = &self.by_session {
            return sessions.get(&member.session).copied().map_or(inherited, Owner::Tree);
        }
        match hard_lock_limit(member.pid) {
            Some(limit) if self.issued.contains(&limit) => Owner::Tree(Tag(limit)),
            Some(limit) if limit == self.own => Owner::Outsider,
            Some(_) => inherited,
            None => Owner::Outsider,
        }
    }
}

#[derive(Clone, Copy)]
enum Owner {
    Tree(Tag),
    /// An orphan of `docker exec`, or a process that has just gone.
    Outsider,
    Unknown,
}

fn children_by_parent() -> io::Result<HashMap<Pid, Vec<Member>>> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for entry in fs::read_dir("/proc")? {
        let pid = entry?.file_name().to_str().and_then(|name| name.parse().ok()).map(Pid::from_raw);
        if let Some((parent, member)) = pid.and_then(read_member) {
            children.entry(parent).or_default().push(member);
        }
    }
    Ok(children)
}

/// With its parent.
fn read_member(pid: Pid) -> Option<(Pid, Member)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before it is the process's own choice, and may hold any byte.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let mut numbers = str::from_utf8(after_name).ok()?.split_whitespace().skip(1).map(str::parse);
    let mut next = || numbers.next()?.ok().map(Pid::from_raw);
    Some((next()?, Member { pid, group: next()?, session: next()? }))
}

fn hard_lock_limit(pid: Pid) -> Option<u64> {
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    let hard = limits
        .lines()
        .find_map(|line| line.strip_prefix("Max file locks"))?
        .split_whitespace()
        .nth(1)?;
    Some(hard.parse().unwrap_or(u64::MAX))
}
