//! The things that the host answers itself, and how the pipeline treats each.

use agtp_model::{Impact, Status as Standing};

use crate::pipeline::FREE_BYTES;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Builtin {
    Root,
    Methods,
    Agents,
    Genesis,
    Tools,
    Apis,
    Identity,
    Status,
    Describe,
    Inspect,
    Lifecycle(Standing),
    Register,
    Reminders,
    Restart,
    Rotate,
    Erase,
    SuspendDomain,
    Snapshot,
    Compact,
    Quote,
    Query,
    Summarize,
    Plan,
    Execute,
    Delegate,
    Escalate,
    Escalations,
    Escalation,
    Confirm,
    Notify,
    Notifications,
    FailedDeliveries,
    Establish,
    Suspend,
    Resume,
    Terminate,
    Propose,
    Proposal,
    Patterns,
    Contracts,
    /// SUSPEND or REVOKE of a contract, with the event that says which.
    EndContract(agtp_model::EventType),
}

use Builtin::*;

impl Builtin {
    /// Whether it works for an agent that is out of service. An auditor needs the Genesis too.
    pub(crate) fn is_about_standing(self, asks_status: impl FnOnce() -> bool) -> bool {
        match self {
            Status | Genesis | Inspect | Lifecycle(_) | Reminders | Restart | Erase => true,
            Identity => asks_status(),
            _ => false,
        }
    }

    /// Whether a request that names no agent may reach it. It may ask for a certificate instead.
    pub(crate) fn is_open(self) -> bool {
        matches!(
            self,
            Inspect
                | Lifecycle(_)
                | Register
                | Restart
                | Rotate
                | FailedDeliveries
                | Erase
                | SuspendDomain
                | Snapshot
                | Compact
        )
    }

    /// Whether it only stands in for a handler that the agent lacks.
    pub(crate) fn is_a_default(self) -> bool {
        matches!(self, Query | Summarize | Plan | Quote)
    }

    /// Whether a recipe may call it: what it needs and does must be known beforehand.
    pub(crate) fn may_be_a_step(self, is_at_the_root: bool) -> bool {
        matches!(self, Query | Summarize | Plan | Describe | Root | Identity | Notify)
            || (self == Escalate && is_at_the_root)
    }

    /// Whether a session must be open for it. The others are about the session itself.
    pub(crate) fn runs_in_session(self) -> bool {
        !matches!(self, Establish | Resume | Terminate)
    }

    /// Whether it is part of the oversight by which a paused task comes to go on.
    pub(crate) fn ignores_pause(self) -> bool {
        matches!(self, Escalate | Escalations | Escalation | Confirm | Notifications)
    }

    /// The largest body that it takes, where that is less than the host's limit.
    pub(crate) fn body_bytes_max(self, is_proven: bool) -> usize {
        match self {
            Register | Summarize | Delegate if is_proven => usize::MAX,
            Escalate | Notify | Suspend if is_proven => 4 * FREE_BYTES,
            _ => FREE_BYTES,
        }
    }

    pub(super) fn impact(self) -> Impact {
        match self {
            Lifecycle(Standing::Retired)
            | Register
            | Rotate
            | Erase
            | Compact
            | Execute
            | Delegate
            | Confirm
            | Notify
            | Terminate
            | EndContract(_) => Impact::Irreversible,
            Lifecycle(_) | SuspendDomain | Restart | Escalate | Establish | Suspend | Resume
            | Propose => Impact::Reversible,
            _ => Impact::Informational,
        }
    }
}
