//! An agent's states, and the moves between them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Failure;

/// Where an agent stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It serves and calls.
    #[default]
    Active,
    /// It does neither until it is reinstated.
    Suspended,
    /// It serves and calls, but its end is planned.
    Deprecated,
    /// It is gone for good.
    Retired,
}

impl Status {
    /// The capitalized form that the Namespace and status documents use.
    pub fn label(self) -> &'static str {
        match self {
            Self::Active => "Active",
            Self::Suspended => "Suspended",
            Self::Deprecated => "Deprecated",
            Self::Retired => "Revoked",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a lifecycle event records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum EventType {
    /// The host first loaded the agent.
    #[serde(rename = "agent-genesis-issued")]
    Issued,
    /// It was suspended.
    #[serde(rename = "agent-lifecycle-suspended")]
    Suspended,
    /// It became active again.
    #[serde(rename = "agent-lifecycle-reinstated")]
    Reinstated,
    /// It was deprecated.
    #[serde(rename = "agent-lifecycle-deprecated")]
    Deprecated,
    /// It was retired.
    #[serde(rename = "agent-genesis-revoked")]
    Revoked,
    /// Its host barred it, though it was suspended or deprecated. Barring an active one is a suspension.
    #[serde(rename = "agent-barred")]
    Barred,
    /// Its host lifted the bar, and it is suspended or deprecated as it was before.
    #[serde(rename = "agent-unbarred")]
    Unbarred,
    /// After its retirement, its state was erased.
    #[serde(rename = "agent-state-erased")]
    Erased,
    /// The host, whose own agent this is, was restored from a backup.
    #[serde(rename = "host-restored")]
    Restored,
    /// That host has started.
    #[serde(rename = "host-started")]
    Started,
    /// That host has read its files again.
    #[serde(rename = "host-reloaded")]
    Reloaded,
    /// That host has put a version of a tenant's code into service.
    #[serde(rename = "host-deployed")]
    HostDeployed,
    /// An administrator of that host, or of a tenant, was made, withdrawn or given a new key.
    #[serde(rename = "host-administrators-changed")]
    AdministratorsChanged,
    /// That host has erased the bodies that it kept of an agent or a principal.
    #[serde(rename = "host-bodies-erased")]
    BodiesErased,
    /// It was given a new key.
    #[serde(rename = "agent-key-rotated")]
    KeyRotated,
    /// Its kind, its settings or its callers were changed.
    #[serde(rename = "agent-configured")]
    Configured,
    /// The host, whose own agent this is, was given a new registrar.
    #[serde(rename = "host-registrar-rotated")]
    RegistrarRotated,
    /// The tenant, whose own agent this is, went over to another version of its code.
    #[serde(rename = "tenant-deployed")]
    Deployed,
    /// That tenant's scope, quotas or secrets were changed.
    #[serde(rename = "tenant-configured")]
    TenantConfigured,
    /// It was given a contract.
    #[serde(rename = "rcns_propose_accepted")]
    ContractAccepted,
    /// One of its contracts was revoked.
    #[serde(rename = "rcns_revoke")]
    ContractRevoked,
    /// One of its contracts was released, or swept away.
    #[serde(rename = "rcns_release")]
    ContractReleased,
}

impl EventType {
    /// Whether it leaves the agent's status as it is.
    pub fn keeps_status(self) -> bool {
        matches!(
            self,
            Self::Erased
                | Self::Restored
                | Self::Started
                | Self::BodiesErased
                | Self::Reloaded
                | Self::HostDeployed
                | Self::AdministratorsChanged
                | Self::KeyRotated
                | Self::Configured
                | Self::RegistrarRotated
                | Self::Deployed
                | Self::TenantConfigured
                | Self::ContractAccepted
                | Self::ContractRevoked
                | Self::ContractReleased
        )
    }
}

impl fmt::Display for EventType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a lifecycle method does to an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    /// Nothing, and no event is written.
    Noop,
    /// It takes the wanted status, with an event of this type.
    Event(EventType),
}

impl Transition {
    /// The move from one status towards another, or why there is none.
    pub fn between(from: Status, wanted: Status) -> Result<Self, Failure> {
        use Status::{Active, Deprecated, Retired, Suspended};
        match (from, wanted) {
            (Active, Active) | (Deprecated, Deprecated) | (Retired, Retired) => Ok(Self::Noop),
            (Suspended | Deprecated | Retired, Suspended) => Ok(Self::Noop),
            (Retired, _) => Err(Failure::new(
                422,
                "agent-retired",
                "a retired agent never returns; issue a new Genesis",
            )),
            (Suspended, Deprecated) => Err(Failure::new(
                409,
                "agent-suspended",
                "DEPRECATE would put a suspended agent back in service; REINSTATE it first",
            )),
            (Active, Suspended) => Ok(Self::Event(EventType::Suspended)),
            (Active, Deprecated) => Ok(Self::Event(EventType::Deprecated)),
            (_, Active) => Ok(Self::Event(EventType::Reinstated)),
            (_, Retired) => Ok(Self::Event(EventType::Revoked)),
        }
    }
}
