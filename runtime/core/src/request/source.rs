//! Where a request comes from: across the network, or from inside the host.

use std::net::IpAddr;

use agtp_model::{AgentId, PublicKey};

use super::internal_call::{InternalCall, StepOf, Trigger};

/// Where a request came from.
pub enum Source {
    /// An AGTP connection.
    Remote {
        /// The client's address.
        address: IpAddr,
        /// What the client showed in its handshake.
        certificate: Certificate,
        /// Present if that is an Agent Certificate which an authority has signed for.
        vouched: Option<Box<agtp_wire::certificate::Vouched>>,
    },
    /// A client of the HTTP gateway.
    Gateway(Box<GatewayClient>),
    /// The host itself.
    Internal(Box<InternalCall>),
}

/// A request that the HTTP listener makes: as its own agent for a client that it has let in, and
/// otherwise as nobody.
pub struct GatewayClient {
    /// Its address.
    pub address: IpAddr,
    /// Whom its token names.
    pub principal: Option<String>,
    /// The method of its HTTP request.
    pub http_method: String,
    /// Whether it sent a token.
    pub has_token: bool,
    /// Present if the request begins an A2A task, or answers one.
    pub task_message: Option<TaskMessage>,
}

/// What an A2A client has sent.
#[derive(Clone)]
pub struct TaskMessage {
    /// The task, which is a run.
    pub task_id: String,
    /// Its conversation.
    pub context_id: String,
    /// The client's own id for the message.
    pub message_id: String,
    /// The message, as far as the task's history keeps it.
    pub kept: serde_json::Value,
}

/// A client certificate counts only for the key that its holder has proven to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certificate {
    /// There was none.
    Absent,
    /// It has this key.
    Ed25519(PublicKey),
    /// Its key is of a kind that no agent has.
    OtherAlgorithm,
}

impl Source {
    /// The agents that act for the caller, if others do.
    pub fn via(&self) -> &[AgentId] {
        self.internal().map_or(&[], |call| &call.via)
    }

    /// The last tenant's agent whose handler or recipe has passed this request on for its caller.
    pub fn directed_by(&self) -> Option<AgentId> {
        self.internal()?.inherited.directed_by
    }

    /// The principal that the gateway, or the request that made this one, has proven already.
    pub fn principal(&self) -> Option<&str> {
        match self {
            Self::Remote { .. } => None,
            Self::Gateway(client) => client.principal.as_deref(),
            Self::Internal(call) => call.inherited.principal.as_deref(),
        }
    }

    /// The agents whose turns wait for this request, outermost first.
    pub fn waiting(&self) -> &[AgentId] {
        self.internal().map_or(&[], |call| &call.waiting)
    }

    /// The A2A message that this request carries.
    pub fn task_message(&self) -> Option<&TaskMessage> {
        match self {
            Self::Gateway(client) => client.task_message.as_ref(),
            Self::Remote { .. } | Self::Internal(_) => None,
        }
    }

    /// The run whose step this request is.
    pub fn step(&self) -> Option<&StepOf> {
        self.internal()?.step.as_ref()
    }

    /// The reminder or notification that made this request.
    pub fn trigger(&self) -> Option<&Trigger> {
        self.internal()?.trigger.as_ref()
    }

    /// Whether it is a request that its endpoint's approval has let through.
    pub fn is_approved(&self) -> bool {
        self.step().is_some_and(|step| step.maker == super::StepMaker::Approval)
    }

    /// Whether it takes back a step, and so goes through even for agents that are out of service.
    pub fn is_undo(&self) -> bool {
        self.step().is_some_and(|step| step.note.undo)
    }

    /// A connection with no certificate.
    pub fn stranger(address: IpAddr) -> Self {
        Self::Remote { address, certificate: Certificate::Absent, vouched: None }
    }

    /// `None` for a request from inside the host.
    pub fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Remote { address, .. } => Some(*address),
            Self::Gateway(gateway) => Some(gateway.address),
            Self::Internal(_) => None,
        }
    }
    pub(crate) fn certificate(&self) -> Certificate {
        match self {
            Self::Remote { certificate, .. } => *certificate,
            Self::Gateway(_) | Self::Internal(_) => Certificate::Absent,
        }
    }

    /// The key of its certificate.
    pub fn key(&self) -> Option<PublicKey> {
        match self.certificate() {
            Certificate::Ed25519(key) => Some(key),
            Certificate::Absent | Certificate::OtherAlgorithm => None,
        }
    }

    /// The call, if the host made it.
    pub fn internal(&self) -> Option<&InternalCall> {
        match self {
            Self::Internal(call) => Some(call),
            Self::Remote { .. } | Self::Gateway(_) => None,
        }
    }
}
