//! Keeps processes from lowering the bridge's resource limits.
//!
//! `prlimit(2)` asks only for the same user, dumpable or not. A limit of no descriptors or no CPU
//! time would end the bridge, and so turn an agent's failure into a fault of the infrastructure.

use nix::libc::{self, BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

/// `prlimit64` in every ABI that a process may use: the audit architecture, and the call's number.
const CALLS: [(u32, u32); 5] = [
    (0xc000_003e, 302),             // x86-64
    (0xc000_003e, 302 | (1 << 30)), // x32
    (0x4000_0003, 340),             // i386
    (0xc000_00b7, 261),             // arm64
    (0x4000_0028, 369),             // arm
];

// Offsets in `seccomp_data`. The first argument's low half comes first on all of the above.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;

/// Installs a filter that every descendant inherits. The kernel takes one only where privileges
/// cannot be gained, as in any Cofferdam sandbox; elsewhere the bridge goes without.
#[allow(unsafe_code, reason = "nix has no wrapper for seccomp")]
pub(super) fn raise() {
    let mut filter = Vec::new();
    for (later, (architecture, number)) in (0..5).rev().zip(CALLS) {
        // A match skips the later calls and the `allow` after them.
        filter.extend([
            load(ARCHITECTURE),
            equals(architecture, 0, 2),
            load(NUMBER),
            equals(number, 4 * later + 1, 0),
        ]);
    }
    let (allow, deny) = (
        give(libc::SECCOMP_RET_ALLOW),
        give(libc::SECCOMP_RET_ERRNO | libc::EPERM.cast_unsigned()),
    );
    filter.extend([allow, load(FIRST_ARGUMENT), equals(std::process::id(), 0, 1), deny, allow]);

    let program =
        libc::sock_fprog { len: filter.len().try_into().unwrap_or(0), filter: filter.as_mut_ptr() };
    // SAFETY: `program` points to `len` live instructions, which the kernel copies.
    unsafe {
        libc::prctl(
            libc::PR_SET_SECCOMP,
            libc::c_ulong::from(libc::SECCOMP_MODE_FILTER),
            &raw const program,
        )
    };
}

fn load(offset: u32) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn equals(value: u32, skip_if_so: u8, skip_if_not: u8) -> sock_filter {
    sock_filter { jt: skip_if_so, jf: skip_if_not, ..instruction(BPF_JMP | BPF_JEQ | BPF_K, value) }
}

fn give(verdict: u32) -> sock_filter {
    instruction(BPF_RET | BPF_K, verdict)
}

fn instruction(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code.to_le_bytes()[0].into(), jt: 0, jf: 0, k }
}
