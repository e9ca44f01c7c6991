//! Limits and totals from the process's own cgroups, version 1 or 2.
//!
//! A controller lives in one version or the other, and a machine can mix them, so each figure is
//! looked for in both. See `cgroups(7)`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use cofferdam_protocol::{Limits, Usage};

/// The key of the version 2 directory, whose line in `/proc/self/cgroup` names no controller.
const V2: &str = "";

/// Version 1 spells "no limit" as the largest page-aligned `i64`.
const V1_UNLIMITED: u64 = 1 << 62;

/// The directory of each controller.
pub(super) struct Cgroups(HashMap<String, PathBuf>);

impl Cgroups {
    /// From the text of `/proc/self/cgroup` and `/proc/self/mountinfo`.
    pub(super) fn locate(membership: &str, mounts: &str) -> Self {
        let mut directories = HashMap::new();
        for line in membership.lines() {
            let Some((controllers, path)) =
                line.split_once(':').and_then(|(_, rest)| rest.split_once(':'))
            else {
                continue;
            };
            for controller in controllers.split(',') {
                if let Some(directory) =
                    mounts.lines().rev().find_map(|mount| directory(mount, controller, path))
                {
                    directories.insert(controller.to_owned(), directory);
                }
            }
        }
        Self(directories)
    }

    pub(super) fn limits(&self) -> Limits {
        let v1_memory =
            || self.number("memory", "memory.limit_in_bytes").filter(|&bytes| bytes < V1_UNLIMITED);
        let v1_cpu =
            || self.number("cpu", "cpu.cfs_quota_us").zip(self.number("cpu", "cpu.cfs_period_us"));
        let v2_cpu = self.read(V2, "cpu.max").and_then(|text| {
            let (quota, period) = text.trim().split_once(' ')?;
            quota.parse::<u64>().ok().zip(period.parse::<u64>().ok())
        });
        Limits {
            memory_bytes: self.number(V2, "memory.max").or_else(v1_memory),
            pids: self.number(V2, "pids.max").or_else(|| self.number("pids", "pids.max")),
            cpus: v2_cpu.or_else(v1_cpu).map(|(quota, period)| quota as f64 / period as f64),
        }
    }

    pub(super) fn usage(&self) -> Usage {
        // Version 1 first: where it has the controller, the version 2 group may be someone else's.
        let v1_cpu = self.number("cpuacct", "cpuacct.usage").map(|nanos| nanos / 1000);
        Usage {
            peak_memory_bytes: self
                .number("memory", "memory.max_usage_in_bytes")
                .or_else(|| self.number(V2, "memory.peak")),
            cpu_micros: v1_cpu.or_else(|| self.field(V2, "cpu.stat", "usage_usec")),
            oom_kills: self
                .field("memory", "memory.oom_control", "oom_kill")
                .or_else(|| self.field(V2, "memory.events", "oom_kill")),
            refused_forks: self
                .field("pids", "pids.events", "max")
                .or_else(|| self.field(V2, "pids.events", "max")),
        }
    }

    fn read(&self, controller: &str, file: &str) -> Option<String> {
        fs::read_to_string(self.0.get(controller)?.join(file)).ok()
    }

    /// `max` and `-1`, which mean no limit, do not parse.
    fn number(&self, controller: &str, file: &str) -> Option<u64> {
        self.read(controller, file)?.trim().parse().ok()
    }

    fn field(&self, controller: &str, file: &str, name: &str) -> Option<u64> {
        self.read(controller, file)?
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }
}

/// Where one line of `mountinfo` shows the cgroup at `path`, if it mounts that controller.
fn directory(mount: &str, controller: &str, path: &str) -> Option<PathBuf> {
    let (place, filesystem) = mount.split_once(" - ")?;
    let mut filesystem = filesystem.split(' ');
    let serves = match (filesystem.next()?, filesystem.nth(1)?) {
        ("cgroup2", _) => controller == V2,
        ("cgroup", options) => options.split(',').any(|option| option == controller),
        _ => false,
    };
    // Without a cgroup namespace, an engine mounts the container's own group as the root.
    let mut place = place.split(' ').skip(3);
    let (root, mount_point) = (place.next()?, place.next()?);
    serves.then_some(Path::new(mount_point).join(Path::new(path).strip_prefix(root).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(contents: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in contents {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        root
    }

    fn v2(root: &Path, path: &str) -> Cgroups {
        let mount = format!(
            "9 8 0:3 / {} ro,nosuid shared:4 - cgroup2 cgroup rw,nsdelegate\n",
            root.display()
        );
        Cgroups::locate(&format!("0::{path}\n"), &mount)
    }

    #[test]
    fn version_2_is_read_with_and_without_a_namespace() {
        let root = files(&[
            ("a/b/memory.max", "67108864\n"),
            ("a/b/memory.peak", "1234\n"),
            ("a/b/memory.events", "low 0\noom 7\noom_kill 2\noom_group_kill 0\n"),
            ("a/b/pids.max", "1024\n"),
            ("a/b/pids.events", "max 4\n"),
            ("a/b/cpu.max", "150000 100000\n"),
            ("a/b/cpu.stat", "usage_usec 900\nuser_usec 500\n"),
        ]);
        for cgroups in [v2(root.path(), "/a/b"), v2(&root.path().join("a/b"), "/")] {
            assert_eq!(
                cgroups.limits(),
                Limits { memory_bytes: Some(64 << 20), pids: Some(1024), cpus: Some(1.5) }
            );
            assert_eq!(
                cgroups.usage(),
                Usage {
                    peak_memory_bytes: Some(1234),
                    cpu_micros: Some(900),
                    oom_kills: Some(2),
                    refused_forks: Some(4)
                }
            );
        }
    }

    #[test]
    fn an_unset_limit_and_a_missing_figure_are_absent() {
        let root =
            files(&[("memory.max", "max\n"), ("pids.max", "max\n"), ("cpu.max", "max 100000\n")]);
        let cgroups = v2(root.path(), "/");
        assert_eq!((cgroups.limits(), cgroups.usage()), (Limits::default(), Usage::default()));
    }

    #[test]
    fn version_1_is_read_from_a_mount_of_the_containers_own_group() {
        let root = files(&[
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/memory.max_usage_in_bytes", "4096\n"),
            ("memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n"),
            ("cpu/cpu.cfs_quota_us", "50000\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
            ("cpu/cpuacct.usage", "5000000\n"),
        ]);
        let mounts = format!(
            "1 0 0:1 /docker/x {0}/memory ro - cgroup cgroup rw,memory\n\
             2 0 0:2 /docker/x {0}/cpu ro - cgroup cgroup rw,cpu,cpuacct\n",
            root.path().display()
        );
        let cgroups =
            Cgroups::locate("4:memory:/docker/x\n2:cpu,cpuacct:/docker/x\n0::/docker/x\n", &mounts);
        assert_eq!(cgroups.limits(), Limits { memory_bytes: None, pids: None, cpus: Some(0.5) });
        assert_eq!(
            cgroups.usage(),
            Usage {
                peak_memory_bytes: Some(4096),
                cpu_micros: Some(5000),
                oom_kills: Some(3),
                refused_forks: None
            }
        );
    }
}
