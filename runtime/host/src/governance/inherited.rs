//! What a request hands down to every call, step and task that is made for it.

use std::sync::Arc;

use agtp_model::Failure;
use agtp_wire::{Request, header};

use super::Purse;
use crate::{directory::Agent, host::Host, rows::InheritedRow};

#[derive(Clone, Default)]
pub(crate) struct Inherited {
    /// Proven by an OAuth token. It goes only where the caller's own identity does.
    pub(crate) principal: Option<String>,
    pub(crate) zone: Option<String>,
    pub(crate) purse: Option<Arc<Purse>>,
    pub(crate) traceparent: Option<String>,
}

impl Inherited {
    /// Takes the zone and the budget that a request states.
    pub(crate) fn read(&mut self, host: &Host, request: &Request) -> Result<(), Failure> {
        if let Some(zone) = request.headers.get(header::ZONE_ID) {
            if !(1..=host.limits.id_bytes.get()).contains(&zone.len()) {
                return Err(Failure::new(
                    400,
                    "invalid-zone",
                    "AGTP-Zone-ID is empty or too long; write it like zone:retail",
                ));
            }
            self.zone = Some(format!("zone:{}", bare(zone)));
        }
        if let Some(limit) = request.headers.get(header::BUDGET_LIMIT) {
            let empty = || {
                agtp_model::Invalid::new("it is empty; write it like tokens=5000, or leave it out")
            };
            let limit = limit
                .parse()
                .and_then(
                    |limit: agtp_model::Cost| {
                        if limit.is_empty() { Err(empty()) } else { Ok(limit) }
                    },
                )
                .map_err(|cause| {
                    Failure::new(400, "invalid-budget", format!("Budget-Limit: {cause}"))
                })?;
            self.purse = Some(Purse::new(host, limit));
        }
        Ok(())
    }

    pub(crate) fn check_zone(&self, agent: &Agent) -> Result<(), Failure> {
        self.check_zone_named(agent.zone(), agent.profile.name.as_str())
    }

    pub(super) fn check_zone_named(&self, zone: &str, whose: &str) -> Result<(), Failure> {
        match &self.zone {
            Some(own) if bare(own) != bare(zone) => {
                let explanation = format!(
                    "{whose} is outside the zone that AGTP-Zone-ID names; stay within it, or name another"
                );
                Err(Failure::new(457, "zone-violation", explanation).with("zone_id", own))
            }
            _ => Ok(()),
        }
    }

    /// For a notification's recipients, which may be a group.
    pub(crate) fn check_recipients(
        &self,
        host: &Host,
        view: &crate::directory::View<'_>,
        named: &str,
    ) -> Result<(), Failure> {
        if self.zone.is_none() {
            return Ok(());
        }
        let recipients = crate::inbox::Recipients::named(host, view, named)?.agents;
        recipients
            .into_iter()
            .try_for_each(|id| view.caller(id)?.map_or(Ok(()), |agent| self.check_zone(&agent)))
    }

    /// The default recipient is the host's overseer, whom every zone can reach.
    pub(crate) fn check_escalation(
        &self,
        host: &Host,
        view: &crate::directory::View<'_>,
        escalation: &agtp_model::Escalation,
    ) -> Result<(), Failure> {
        let named = escalation.recipient.as_ref().filter(|_| self.zone.is_some());
        named.map_or(Ok(()), |named| {
            self.check_zone(&crate::inbox::Recipient::named(host, view, named)?.agent)
        })
    }

    /// An undo must be made, wherever it leads and whatever it costs.
    pub(crate) fn for_an_undo(&self) -> Self {
        Self { zone: None, purse: None, ..self.clone() }
    }

    /// For work that may outlast the process.
    pub(crate) fn to_row(&self, host: &Host) -> InheritedRow {
        let Self { principal, zone, purse, traceparent } = self.clone();
        InheritedRow {
            principal,
            zone,
            purse: purse.map(|purse| host.purses.keep(&purse)),
            traceparent,
        }
    }

    pub(crate) fn from_row(host: &Host, row: &InheritedRow) -> Result<Self, Failure> {
        let InheritedRow { principal, zone, purse, traceparent } = row.clone();
        let purse = purse.map(|purse| host.purses.find(&host.store, purse)).transpose()?;
        Ok(Self { principal, zone, purse, traceparent })
    }
}

fn bare(zone: &str) -> &str {
    zone.strip_prefix("zone:").unwrap_or(zone)
}
