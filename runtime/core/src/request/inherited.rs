//! What a request hands down to every call, step and task that is made for it.

use std::sync::Arc;

use agtp_model::{AgentId, Failure};
use agtp_wire::{Request, header};
use serde::{Deserialize, Serialize};

use super::budget::{Budget, BudgetRow, StoredBudgets};
use crate::{files::bare_zone, node::Node, rows::Rows};

/// What a request passes on to the calls that it leads to.
#[derive(Clone, Default)]
pub struct Inherited {
    /// Proven by an OAuth token. It goes only where the caller's own identity does.
    pub principal: Option<String>,
    /// The principal of the work that led to a handler's call as itself. It grants nothing.
    pub originating_principal: Option<String>,
    /// The zone that the first request stated.
    pub zone: Option<String>,
    /// The budget that they all share.
    pub budget: Option<Arc<Budget>>,
    /// The trace that they belong to.
    pub traceparent: Option<String>,
    /// The last tenant's agent whose handler or recipe has had it. Like the principal, it goes only
    /// where the caller's own identity does.
    pub directed_by: Option<AgentId>,
    /// The host of the stranger that began the work, so that it can be found again after a restart.
    pub home_of_stranger: Option<String>,
}

/// The same, as a stored run or task has it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct InheritedRow {
    principal: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    originating_principal: Option<String>,
    zone: Option<String>,
    #[serde(rename = "purse")]
    budget: Option<BudgetRow>,
    traceparent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    directed_by: Option<AgentId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    home_of_stranger: Option<String>,
}

impl Inherited {
    /// Takes the zone and the budget that a request states.
    pub fn read(&mut self, node: &Node, request: &Request) -> Result<(), Failure> {
        if let Some(zone) = request.headers.get(header::ZONE_ID) {
            if !(1..=node.limits().id_bytes.get()).contains(&zone.len()) {
                return Err(Failure::new(
                    400,
                    "invalid-zone",
                    "AGTP-Zone-ID is empty or too long; write it like zone:retail",
                ));
            }
            self.zone = Some(format!("zone:{}", bare_zone(zone)));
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
            self.budget = Some(Budget::new(node, limit));
        }
        Ok(())
    }

    /// An undo must be made, wherever it leads and whatever it costs.
    pub fn for_an_undo(&self) -> Self {
        Self { zone: None, budget: None, ..self.clone() }
    }

    /// For work that may outlast the process.
    pub fn to_row(&self, budgets: &StoredBudgets) -> InheritedRow {
        let Self {
            principal,
            originating_principal,
            zone,
            budget,
            traceparent,
            directed_by,
            home_of_stranger,
        } = self.clone();
        InheritedRow {
            principal,
            originating_principal,
            zone,
            budget: budget.map(|budget| budgets.keep(&budget)),
            traceparent,
            directed_by,
            home_of_stranger,
        }
    }

    /// Restores it for work that is taken up again.
    pub fn from_row(
        budgets: &StoredBudgets,
        rows: &Rows,
        row: &InheritedRow,
    ) -> Result<Self, Failure> {
        let InheritedRow {
            principal,
            originating_principal,
            zone,
            budget,
            traceparent,
            directed_by,
            home_of_stranger,
        } = row.clone();
        let budget = budget.map(|budget| budgets.find(rows, budget)).transpose()?;
        Ok(Self {
            principal,
            originating_principal,
            zone,
            budget,
            traceparent,
            directed_by,
            home_of_stranger,
        })
    }
}
