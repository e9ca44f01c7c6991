//! The static bridges that this build of the host carries.

use crate::package::Architecture;

/// Changes whenever any of them does.
pub(super) const HASH: &str = env!("COFFERDAM_BRIDGE_HASH");

/// The build script leaves empty the one that it has no target for.
const BRIDGES: [(Architecture, &[u8]); 2] = [
    (Architecture::Amd64, include_bytes!(concat!(env!("OUT_DIR"), "/bridge-x86_64"))),
    (Architecture::Arm64, include_bytes!(concat!(env!("OUT_DIR"), "/bridge-aarch64"))),
];

/// The static bridge for this machine's processor, for images and tools of your own.
pub const BRIDGE: &[u8] = BRIDGES[cfg!(target_arch = "aarch64") as usize].1;

/// The static bridge for a processor, if this build carries it.
pub fn for_architecture(architecture: Architecture) -> Option<&'static [u8]> {
    carried().find(|&(its, _)| its == architecture).map(|(_, bridge)| bridge)
}

pub(super) fn systems() -> String {
    carried().map(|(its, _)| format!("linux/{}", its.name())).collect::<Vec<_>>().join(" and ")
}

fn carried() -> impl Iterator<Item = (Architecture, &'static [u8])> {
    BRIDGES.into_iter().filter(|(_, bridge)| !bridge.is_empty())
}
