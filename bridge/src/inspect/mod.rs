//! What the kernel says of the bridge's confinement. Nothing here is read from a configuration.

mod cgroup;

use std::{fs, io};

use cofferdam_protocol::Report;
use nix::net::if_::InterfaceFlags;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{getgid, getuid};

use crate::failure::Failure;
use cgroup::Cgroups;

pub(crate) fn report() -> Result<Report, Failure> {
    read().map_err(Failure::during("inspect the sandbox"))
}

fn read() -> io::Result<Report> {
    let cgroups = Cgroups::locate(
        &text("/proc/self/cgroup").unwrap_or_default(),
        &text("/proc/self/mountinfo")?,
    );
    Ok(Report {
        uid: getuid().as_raw(),
        gid: getgid().as_raw(),
        linux_capabilities: permitted_capabilities()?,
        no_new_privileges: nix::sys::prctl::get_no_new_privs()?,
        read_only_root: statvfs("/")?.flags().contains(FsFlags::ST_RDONLY),
        interfaces: interfaces()?,
        limits: cgroups.limits(),
        usage: cgroups.usage(),
    })
}

fn text(path: &str) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}

fn permitted_capabilities() -> io::Result<Vec<u8>> {
    let status = text("/proc/self/status")?;
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapPrm:")?.trim(), 16).ok());
    let mask = mask.ok_or_else(|| io::Error::other("/proc/self/status has no CapPrm"))?;
    Ok((0..64).filter(|bit| mask >> bit & 1 == 1).collect())
}

fn interfaces() -> io::Result<Vec<String>> {
    let mut names: Vec<_> = nix::ifaddrs::getifaddrs()?
        .filter(|it| {
            it.flags.contains(InterfaceFlags::IFF_UP)
                && !it.flags.contains(InterfaceFlags::IFF_LOOPBACK)
        })
        .map(|it| it.interface_name)
        .collect();
    names.sort();
    names.dedup();
    Ok(names)
}
