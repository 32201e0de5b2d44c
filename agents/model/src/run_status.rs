//! Where a run stands.

use serde::{Deserialize, Serialize};

/// Where a run stands. The order of these is stored in keys, so a new one goes last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    /// It has work to do, and waits for its agent or for room.
    #[default]
    Queued,
    /// Its code is running.
    Running,
    /// It waits for a decision.
    WaitingForApproval,
    /// It waits for a time, a signal or another run.
    Waiting,
    /// It cannot go on until an operator resumes it.
    Blocked,
    /// It has a result.
    Completed,
    /// It has a failure.
    Failed,
    /// It was cancelled, and has ended.
    Cancelled,
}

impl RunStatus {
    /// Each of them.
    pub const ALL: [Self; 8] = [
        Self::Queued,
        Self::Running,
        Self::WaitingForApproval,
        Self::Waiting,
        Self::Blocked,
        Self::Completed,
        Self::Failed,
        Self::Cancelled,
    ];

    /// Whether the run is over.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }

    /// Whether the run has work that it can do now.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }

    /// Whether the run waits for a decision, a time, a signal or another run.
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Waiting | Self::WaitingForApproval)
    }
}

impl std::fmt::Display for RunStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::str::FromStr for RunStatus {
    type Err = crate::Invalid;

    fn from_str(text: &str) -> Result<Self, crate::Invalid> {
        serde_json::from_value(text.trim().into()).map_err(crate::Invalid::new)
    }
}
