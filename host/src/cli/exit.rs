//! The exit codes, all in one place.

use cofferdam::result::ErrorKind;
use cofferdam::{RunResult, Status};

pub(super) const SUCCESS: u8 = 0;
const FAILED: u8 = 1;
const USAGE: u8 = 2;
const INFRASTRUCTURE: u8 = 3;

// `exec` leaves the low codes to its command, and takes those of `timeout` and `docker run`.
const EXEC_TIMEOUT: u8 = 124;
const EXEC_OWN_FAILURE: u8 = 125;
const EXEC_NOT_EXECUTABLE: u8 = 126;
const EXEC_NOT_FOUND: u8 = 127;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Run,
    Exec,
}

impl Mode {
    /// Bad usage or configuration.
    pub(super) fn refused(self) -> u8 {
        if self == Self::Exec { EXEC_OWN_FAILURE } else { USAGE }
    }

    /// A fault of the infrastructure.
    pub(super) fn broken(self) -> u8 {
        if self == Self::Exec { EXEC_OWN_FAILURE } else { INFRASTRUCTURE }
    }

    pub(super) fn code(self, result: &RunResult) -> u8 {
        let Some(error) = &result.error else { return SUCCESS };
        match (self, result.status, error.kind) {
            (_, Status::Infrastructure, _) => self.broken(),
            (Self::Run, ..) => FAILED,
            (Self::Exec, Status::Timeout, _) => EXEC_TIMEOUT,
            (Self::Exec, _, ErrorKind::NotFound) => EXEC_NOT_FOUND,
            (Self::Exec, _, ErrorKind::NotExecutable) => EXEC_NOT_EXECUTABLE,
            (Self::Exec, _, ErrorKind::Exit | ErrorKind::OutOfMemory) => {
                result.exit_code.unwrap_or(EXEC_OWN_FAILURE)
            }
            (Self::Exec, ..) => EXEC_OWN_FAILURE,
        }
    }
}

pub(super) fn after_signal(number: i32) -> u8 {
    u8::try_from(128 + number).unwrap_or(u8::MAX)
}
