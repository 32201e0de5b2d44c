//! What a request hands down to every call, step and task that is made for it.

use std::sync::Arc;

use agtp_model::Failure;
use agtp_wire::{Request, header};

use super::{Purse, zones::bare};
use crate::{host::Host, rows::InheritedRow};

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
