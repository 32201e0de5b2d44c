//! Where a request comes from: across the network, or from inside the host.

use std::{net::IpAddr, sync::Arc, time::Instant};

use agtp_model::{AgentId, Failure, Proof, PublicKey, ScopeSet};
use agtp_wire::{HeaderValue, Request, header, signed::StepNote};

use crate::{
    host::Host,
    inbox::Delivery,
    reminders::Due,
    rows::{Key, RunRow},
};

pub(crate) enum Peer {
    Remote {
        address: IpAddr,
        certificate: Certificate,
        /// Present if that is an Agent Certificate which an authority has signed for.
        vouched: Option<Box<agtp_wire::certificate::Vouched>>,
    },
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    Gateway(Box<Gateway>),
    Hosted(Box<Hosted>),
}

/// A request that the HTTP listener makes: as its own agent for a client that it has let in, and
/// otherwise as nobody.
pub(crate) struct Gateway {
    pub(crate) address: IpAddr,
    pub(crate) principal: Option<String>,
    pub(crate) http_method: String,
    pub(crate) has_token: bool,
}

/// A client certificate counts only for the key that its holder has proven to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Certificate {
    Absent,
    Ed25519(PublicKey),
    OtherAlgorithm,
}

/// A request that the host makes for a turn, a task or a delivery. Only the host can build one.
pub(crate) struct Hosted {
    pub(crate) caller: AgentId,
    pub(crate) proof: Proof,
    /// Stands in for the caller's grant, when another agent acts for it.
    pub(crate) ceiling: Option<ScopeSet>,
    /// The agents that act for it.
    pub(crate) via: Vec<AgentId>,
    /// The agents whose turns wait for this request, outermost first.
    pub(crate) waiting: Vec<AgentId>,
    pub(crate) parent_response_id: Option<String>,
    pub(crate) deadline: Option<Instant>,
    /// The `Delegation-Chain` that it comes under.
    pub(crate) chain: Option<String>,
    pub(crate) task_id: Option<String>,
    /// Makes it happen once. No caller can name such a key.
    pub(crate) key: Option<Key>,
    pub(crate) reminder: Option<Arc<Due>>,
    pub(crate) delivery: Option<Arc<Delivery>>,
    pub(crate) step: Option<StepOf>,
    pub(crate) inherited: crate::governance::Inherited,
}

/// The run that makes a request.
pub(crate) struct StepOf {
    pub(crate) note: StepNote,
    pub(crate) run: Arc<RunRow>,
}

impl Peer {
    pub(crate) fn stranger(address: IpAddr) -> Self {
        Self::Remote { address, certificate: Certificate::Absent, vouched: None }
    }

    /// `None` for a request from inside the host.
    pub(crate) fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Remote { address, .. } => Some(*address),
            Self::Gateway(gateway) => Some(gateway.address),
            Self::Hosted(_) => None,
        }
    }
    pub(crate) fn certificate(&self) -> Certificate {
        match self {
            Self::Remote { certificate, .. } => *certificate,
            Self::Gateway(_) | Self::Hosted(_) => Certificate::Absent,
        }
    }

    pub(crate) fn key(&self) -> Option<PublicKey> {
        match self.certificate() {
            Certificate::Ed25519(key) => Some(key),
            Certificate::Absent | Certificate::OtherAlgorithm => None,
        }
    }

    /// The agent in service whose Agent Certificate it has.
    pub(crate) fn certified_agent(&self, host: &Host) -> Option<AgentId> {
        let Self::Remote { vouched: Some(vouched), .. } = self else { return None };
        let agent = host.directory.view().caller(vouched.certificate.agent_id).ok()??;
        (agent.may_call().is_ok()
            && crate::governance::certificates::check_holds(&host.setup(), vouched, &agent).is_ok())
        .then(|| agent.id())
    }

    pub(crate) fn hosted(&self) -> Option<&Hosted> {
        match self {
            Self::Hosted(hosted) => Some(hosted),
            Self::Remote { .. } | Self::Gateway(_) => None,
        }
    }
}

impl Hosted {
    pub(crate) fn itself(agent: AgentId) -> Self {
        Self {
            caller: agent,
            proof: Proof::Hosted,
            ceiling: None,
            via: Vec::new(),
            waiting: Vec::new(),
            parent_response_id: None,
            deadline: None,
            chain: None,
            task_id: None,
            key: None,
            reminder: None,
            delivery: None,
            step: None,
            inherited: Default::default(),
        }
    }

    /// The request as the caller would have sent it, within the limits of one that is sent.
    pub(crate) fn request(
        &self,
        host: &Host,
        (method, target): (&str, &str),
        body: Vec<u8>,
        claim: Option<ScopeSet>,
    ) -> Result<Request, Failure> {
        let limits = &host.limits;
        if target.len() > limits.path_bytes.get() || body.len() > limits.body_bytes.get() {
            return Err(Failure::new(
                400,
                "invalid-call",
                "the call's path or body is over the host's limit; send less",
            ));
        }
        let mut request = Request::new(method, target)
            .map_err(|cause| Failure::new(400, "invalid-call", cause))?;
        let claim = match claim.or_else(|| self.ceiling.clone()) {
            Some(claim) => claim,
            None => host.directory.view().known(self.caller)?.profile.grant.clone(),
        };
        request.headers.set(header::AGENT_ID, HeaderValue::escaped(self.caller));
        request.headers.set(header::AUTHORITY_SCOPE, HeaderValue::escaped(claim));
        for (name, value) in
            [(header::DELEGATION_CHAIN, &self.chain), (header::TASK_ID, &self.task_id)]
        {
            if let Some(value) = value {
                request.headers.set(
                    name,
                    HeaderValue::new(value).unwrap_or_else(|_| HeaderValue::escaped(value)),
                );
            }
        }
        request.body = body.into();
        Ok(request)
    }

    /// A turn that is waiting for this request cannot also answer it.
    pub(super) fn check_nesting(&self, host: &Host, target: AgentId) -> Result<(), Failure> {
        if let Some(start) = self.waiting.iter().position(|agent| *agent == target) {
            let view = host.directory.view();
            let name = |agent: &AgentId| Ok(view.known(*agent)?.profile.name.to_string());
            let cycle = self.waiting[start..]
                .iter()
                .chain([&target])
                .map(name)
                .collect::<Result<Vec<_>, Failure>>()?;
            let explanation =
                format!("{} is a cycle; pass the data along, or use a reminder", cycle.join(" → "));
            return Err(Failure::new(409, "call-cycle", explanation).with("cycle", cycle));
        }
        let most = host.limits.call_depth.get();
        if self.waiting.len() > most {
            return Err(Failure::new(
                409,
                "call-depth-exceeded",
                format!("calls are nested over {most} deep; flatten them"),
            ));
        }
        Ok(())
    }
}
