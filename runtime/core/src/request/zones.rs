//! Zones. An agent reaches only its own and those that `[zones] crossings` opens to it, and
//! `AGTP-Zone-ID` holds a request to one.

use std::sync::Arc;

use agtp_model::{AgentId, Escalation, Failure};

use super::{border::Border, granted::Granted};
use crate::{
    directory::{Agent, Recipient, View},
    files::bare_zone,
    setup::Setup,
};

/// Where a request may go.
pub struct ZoneLimits {
    /// From `AGTP-Zone-ID`.
    stated: Option<String>,
    /// The caller and those that act for it, since each sees the answer.
    bound: Vec<Arc<Agent>>,
    border: Border,
    setup: Arc<Setup>,
    host_id: AgentId,
}

impl ZoneLimits {
    /// The limits of a request. An undo is not held to its caller's zone.
    pub fn of(view: &View<'_>, granted: &Granted<'_>) -> Result<Self, Failure> {
        let border = Border::of(view, &granted.caller, granted.incoming.source)?;
        let mut limits = Self::unbound(view, granted.inherited.zone.clone(), border);
        if let Some(caller) =
            granted.caller.key.as_ref().filter(|_| !granted.incoming.source.is_undo())
        {
            limits.bind(view.caller(caller.agent)?, caller.is_proven);
            for agent in &caller.via {
                limits.bind(view.caller(*agent)?, true);
            }
        }
        Ok(limits)
    }

    /// For what an agent sends as itself, from a turn.
    pub fn of_sender(view: &View<'_>, sender: &Arc<Agent>, stated: Option<String>) -> Self {
        let mut limits = Self::unbound(view, stated, Border::of_sender(view, sender));
        limits.bind(Some(Arc::clone(sender)), true);
        limits
    }

    fn unbound(view: &View<'_>, stated: Option<String>, border: Border) -> Self {
        Self { stated, bound: Vec::new(), border, setup: view.setup(), host_id: view.host_id() }
    }

    /// Operators are in every zone, and so are hosts, which only pass requests on.
    fn bind(&mut self, agent: Option<Arc<Agent>>, is_proven: bool) {
        let is_free = |agent: &Agent| {
            agent.id() == self.host_id || agent.is_peer_host() || (is_proven && agent.is_operator())
        };
        let bound = agent.filter(|agent| !is_free(agent));
        self.bound.extend(bound);
    }

    /// Refuses a target outside the stated zone, or one that the caller's zone may not reach.
    pub fn check(&self, target: &Agent) -> Result<(), Failure> {
        self.check_public(target)?;
        self.check_own(target)
    }

    /// For what a stranger may ask too, which a caller's own zone therefore does not bind.
    pub fn check_public(&self, target: &Agent) -> Result<(), Failure> {
        check_stated_zone(self.stated.as_deref(), target.zone(), target.profile.name.as_str())
    }

    /// A composition does nothing itself, and each of its steps is checked. So only another agent's is
    /// out of reach, and `AGTP-Zone-ID` binds none.
    pub fn check_composition(&self, target: &Agent) -> Result<(), Failure> {
        if target.id() == self.host_id { Ok(()) } else { self.check_own(target) }
    }

    /// Like [`check`](Self::check), for each recipient.
    pub fn check_recipients(&self, view: &View<'_>, agents: &[AgentId]) -> Result<(), Failure> {
        agents
            .iter()
            .try_for_each(|id| view.caller(*id)?.map_or(Ok(()), |agent| self.check(&agent)))
    }

    /// Every zone can escalate to the host's overseers.
    pub fn check_escalation(
        &self,
        view: &View<'_>,
        escalation: &Escalation,
    ) -> Result<(), Failure> {
        let Some(named) = &escalation.recipient else { return Ok(()) };
        // Each call that takes it to a peer is checked.
        if view.is_at_a_peer(named) {
            return Ok(());
        }
        let recipient = Recipient::named(view, named)?.agent;
        if recipient.is_operator() { Ok(()) } else { self.check(&recipient) }
    }

    /// A host that nobody has listed is in the default zone, whatever its agents say of themselves.
    pub fn check_unlisted(&self, host: &str) -> Result<(), Failure> {
        check_stated_zone(self.stated.as_deref(), "default", host)?;
        self.check_crossing("default", host, None)
    }

    fn check_own(&self, target: &Agent) -> Result<(), Failure> {
        self.border.check(target, &self.setup)?;
        self.check_crossing(
            bare_zone(target.zone()),
            target.profile.name.as_str(),
            target.tenant_id,
        )
    }

    fn check_crossing(&self, to: &str, name: &str, tenant: Option<AgentId>) -> Result<(), Failure> {
        let is_barred = |agent: &&Arc<Agent>| {
            let from = bare_zone(agent.zone());
            // Where there is a tenant, its border decides alone.
            agent.tenant_id.or(tenant).is_none()
                && from != to
                && !self.setup.config.zones.allows(from, to)
        };
        let Some(barred) = self.bound.iter().find(is_barred) else { return Ok(()) };
        let explanation = format!(
            "{name} is outside the zone of {}; the operator can allow that with [zones] crossings = {{ {:?} = [{to:?}] }}",
            barred.profile.name,
            bare_zone(barred.zone())
        );
        Err(Failure::new(457, "zone-violation", explanation).with("zone_id", barred.zone()))
    }
}

/// Refuses a zone other than the one that `AGTP-Zone-ID` states. `whose` names what is in it.
pub fn check_stated_zone(stated: Option<&str>, zone: &str, whose: &str) -> Result<(), Failure> {
    match stated {
        Some(stated) if bare_zone(stated) != bare_zone(zone) => {
            let explanation = format!(
                "{whose} is outside the zone that AGTP-Zone-ID names; stay within it, or name another"
            );
            Err(Failure::new(457, "zone-violation", explanation).with("zone_id", stated))
        }
        _ => Ok(()),
    }
}
