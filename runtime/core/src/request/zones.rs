//! Zones. An agent reaches only its own and those that `[zones] crossings` opens to it, and
//! `AGTP-Zone-ID` holds a request to one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use agtp_model::{AgentId, Escalation, Failure};
use serde::Deserialize;

use crate::{
    directory::{Agent, View},
    host::Host,
    inbox::Recipient,
    pipeline::Exchange,
};

/// `[zones]`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ZonesSection {
    /// For a zone, the others that its agents may reach.
    crossings: BTreeMap<String, BTreeSet<String>>,
}

/// Where a request may go.
pub(crate) struct ZoneLimits {
    /// From `AGTP-Zone-ID`.
    stated: Option<String>,
    /// The caller and those that act for it, since each sees the answer.
    bound: Vec<Arc<Agent>>,
}

impl ZoneLimits {
    /// An undo must be made, wherever it leads.
    pub(crate) fn of(host: &Host, view: &View<'_>, exchange: &Exchange) -> Result<Self, Failure> {
        let mut limits = Self { stated: exchange.inherited.zone.clone(), bound: Vec::new() };
        if let Some(caller) = exchange.ties.owner.as_ref().filter(|_| !exchange.is_undo()) {
            limits.bind(host, view.caller(caller.agent)?, caller.is_proven);
            for agent in &caller.via {
                limits.bind(host, view.caller(*agent)?, true);
            }
        }
        Ok(limits)
    }

    /// For what an agent sends as itself, from a turn.
    pub(crate) fn of_sender(host: &Host, sender: &Arc<Agent>, stated: Option<String>) -> Self {
        let mut limits = Self { stated, bound: Vec::new() };
        limits.bind(host, Some(Arc::clone(sender)), true);
        limits
    }

    /// Operators are in every zone, and so are hosts, which only pass requests on.
    fn bind(&mut self, host: &Host, agent: Option<Arc<Agent>>, is_proven: bool) {
        let is_free = |agent: &Agent| {
            agent.id() == host.agent_id
                || agent.visit.as_ref().is_some_and(|visit| visit.is_its_host)
                || (is_proven && agent.is_operator())
        };
        self.bound.extend(agent.filter(|agent| !is_free(agent)));
    }

    pub(crate) fn check(&self, host: &Host, target: &Agent) -> Result<(), Failure> {
        self.check_public(target)?;
        self.check_own(host, target)
    }

    /// For what a stranger may ask too, which a caller's own zone therefore does not bind.
    pub(crate) fn check_public(&self, target: &Agent) -> Result<(), Failure> {
        check_stated(self.stated.as_deref(), target.zone(), target.profile.name.as_str())
    }

    /// A composition does nothing itself, and each of its steps is checked. So only another agent's is
    /// out of reach, and `AGTP-Zone-ID` binds none.
    pub(crate) fn check_composition(&self, host: &Host, target: &Agent) -> Result<(), Failure> {
        if target.id() == host.agent_id { Ok(()) } else { self.check_own(host, target) }
    }

    pub(crate) fn check_recipients(
        &self,
        host: &Host,
        view: &View<'_>,
        agents: &[AgentId],
    ) -> Result<(), Failure> {
        agents
            .iter()
            .try_for_each(|id| view.caller(*id)?.map_or(Ok(()), |agent| self.check(host, &agent)))
    }

    /// Every zone can escalate to the host's overseers.
    pub(crate) fn check_escalation(
        &self,
        host: &Host,
        view: &View<'_>,
        escalation: &Escalation,
    ) -> Result<(), Failure> {
        let Some(named) = &escalation.recipient else { return Ok(()) };
        let recipient = Recipient::named(host, view, named)?.agent;
        if recipient.is_operator() { Ok(()) } else { self.check(host, &recipient) }
    }

    fn check_own(&self, host: &Host, target: &Agent) -> Result<(), Failure> {
        let to = bare(target.zone());
        let is_barred = |agent: &&Arc<Agent>| {
            let from = bare(agent.zone());
            from != to && !host.setup().config.zones.allows(from, to)
        };
        let Some(barred) = self.bound.iter().find(is_barred) else { return Ok(()) };
        let explanation = format!(
            "{} is outside the zone of {}; the operator can allow that with [zones] crossings = {{ {:?} = [{to:?}] }}",
            target.profile.name,
            barred.profile.name,
            bare(barred.zone())
        );
        Err(Failure::new(457, "zone-violation", explanation).with("zone_id", barred.zone()))
    }
}

impl ZonesSection {
    fn allows(&self, from: &str, to: &str) -> bool {
        let mut lists = self.crossings.iter().filter(|(zone, _)| bare(zone) == from);
        lists.any(|(_, others)| others.iter().any(|other| bare(other) == to))
    }
}

/// Refuses a zone other than the one that `AGTP-Zone-ID` states. `whose` names what is in it.
pub(super) fn check_stated(stated: Option<&str>, zone: &str, whose: &str) -> Result<(), Failure> {
    match stated {
        Some(stated) if bare(stated) != bare(zone) => {
            let explanation = format!(
                "{whose} is outside the zone that AGTP-Zone-ID names; stay within it, or name another"
            );
            Err(Failure::new(457, "zone-violation", explanation).with("zone_id", stated))
        }
        _ => Ok(()),
    }
}

pub(super) fn bare(zone: &str) -> &str {
    zone.strip_prefix("zone:").unwrap_or(zone)
}
