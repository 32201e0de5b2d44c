//! Administrators: agents whose keys manage a tenant, or the whole host, in place of the registrar's.

use std::sync::Arc;

use agtp_model::{AgentId, Authority, Failure, Proof};

use super::{
    caller::{Authorizer, Caller},
    source::Source,
};
use crate::{
    directory::{Agent, View},
    files::OPERATOR,
    rows::{AGENTS, NAMES, Rows},
};

/// An administrator that has sent a request itself.
#[derive(Clone)]
pub struct Administrator {
    agent: Arc<Agent>,
    /// Not a view, since the caller may be holding one.
    rows: Rows,
}

/// The power to manage a tenant or the host: an administrator's, or the registrar's.
#[derive(Clone, Copy)]
pub struct AdminPower {
    /// How events name its holder.
    pub authorized_by: Authorizer,
    /// The one tenant that it is over. `None` for the whole host.
    pub tenant: Option<AgentId>,
}

impl Administrator {
    /// `None` unless the caller is an administrator in service that has proven its key on its own
    /// connection, or decides in the console. So no handler, recipe or delegate ever has this power, whomever it acts for.
    pub fn of(
        caller: &Caller,
        authority: &Authority,
        source: &Source,
        rows: &Rows,
    ) -> Option<Self> {
        let agent =
            caller.agent.as_ref().filter(|agent| agent.is_admin && agent.may_call().is_ok())?;
        let is_in_person = match source {
            Source::Remote { .. } => matches!(caller.proof, Proof::Signature | Proof::Certificate),
            // The console sends nothing but CONFIRM.
            _ => caller.proof == Proof::Console,
        };
        (is_in_person && (agent.tenant_id.is_some() || authority.is_operator()))
            .then(|| Self { agent: Arc::clone(agent), rows: rows.clone() })
    }

    /// What it may manage.
    pub fn power(&self) -> AdminPower {
        AdminPower {
            authorized_by: Authorizer::Admin(self.agent.id()),
            tenant: self.agent.tenant_id,
        }
    }

    /// Whether this agent belongs to its tenant.
    pub(super) fn has_in_tenant(&self, agent: AgentId) -> bool {
        let tenant_of = || self.rows.get(&AGENTS.key(agent)).ok()??.tenant;
        self.agent.tenant_id.is_some_and(|own| tenant_of() == Some(own))
    }

    /// The mailbox whose escalations it and its fellows decide: its tenant's, or `operator`'s.
    pub fn shared_mailbox(&self) -> Option<AgentId> {
        self.agent.tenant_id.or_else(|| self.rows.get(&NAMES.key(OPERATOR)).ok()?)
    }
}

impl AdminPower {
    /// Whether it reaches what belongs to this tenant, or with `None` to the host itself.
    pub fn covers(self, tenant: Option<AgentId>) -> bool {
        self.tenant.is_none() || self.tenant == tenant
    }

    /// Refuses a tenant's administrator.
    pub fn require_host(self) -> Result<Self, Failure> {
        self.covers(None).then_some(self).ok_or_else(|| {
            let explanation = "only an administrator of the host may do this; ask one";
            Failure::new(403, "host-admin-only", explanation)
        })
    }

    /// Refuses an administrator that has been withdrawn since its request began.
    pub fn check_still_held(self, view: &View<'_>) -> Result<(), Failure> {
        match self.authorized_by {
            Authorizer::Admin(id) => view.known(id)?.may_call(),
            _ => Ok(()),
        }
    }
}
