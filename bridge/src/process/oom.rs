//! Makes the kernel kill any other process before the bridge when memory runs out.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

/// The bridge's own `oom_score_adj`, where the kernel has one, and its value at the start.
pub(super) struct OomScore(Option<(File, Vec<u8>)>);

impl OomScore {
    pub(super) fn open() -> Self {
        let open = || {
            let mut file =
                File::options().read(true).write(true).open("/proc/self/oom_score_adj")?;
            let mut own = Vec::new();
            file.read_to_end(&mut own).map(|_| (file, own))
        };
        Self(open().ok())
    }

    /// Holds the highest score while `fork` runs, for the child to inherit.
    ///
    /// The child cannot set its own without first becoming dumpable, which would open the
    /// bridge's descriptors to other processes until the exec.
    pub(super) fn lend_highest<T>(&self, fork: impl FnOnce() -> T) -> T {
        let Some((file, own)) = &self.0 else { return fork() };
        let _ = file.write_at(b"1000", 0);
        let child = fork();
        let _ = file.write_at(own, 0);
        child
    }
}
