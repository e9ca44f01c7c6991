//! One line of an audit, of an image or of this machine's set-up.

use serde::Serialize;

/// One thing that was looked at.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What it is about, such as `engine` or `setuid`.
    pub name: String,
    /// Whether it is in order.
    pub verdict: Verdict,
    /// What was found, and for a fault what to do. It holds no secret.
    pub detail: String,
}

/// How a [`Check`] came out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It is in order.
    Ok,
    /// It is worth knowing, and no fault.
    Note,
    /// It needs fixing.
    Fault,
}

impl Check {
    /// A check with this verdict.
    pub fn new(name: &str, verdict: Verdict, detail: impl ToString) -> Self {
        Self { name: name.into(), verdict, detail: detail.to_string() }
    }

    pub(crate) fn ok(name: &str, detail: impl ToString) -> Self {
        Self::new(name, Verdict::Ok, detail)
    }

    pub(crate) fn fault(name: &str, detail: impl ToString) -> Self {
        Self::new(name, Verdict::Fault, detail)
    }

    pub(crate) fn of(name: &str, outcome: Result<impl ToString, impl ToString>) -> Self {
        outcome.map_or_else(|fault| Self::fault(name, fault), |detail| Self::ok(name, detail))
    }

    /// Whether it needs fixing.
    pub fn is_fault(&self) -> bool {
        self.verdict == Verdict::Fault
    }
}
