//! An agent's id is the hash of its scope, so another scope needs another agent. That one takes over the
//! name, the state, the reminders and the inbox, in the commit that retires the first.

use actix::{Context, Handler, Message};
use agtp_core::{
    files::AgentFiles,
    request::AdminPower,
    rows::{AGENTS, AgentRow, DOCUMENTS, NAMES, QUOTAS, Standing, StateId, StoredRows},
    shard::{Resource, Transaction},
};
use agtp_model::{AuditId, Failure, Status};

use super::{
    Newcomers,
    enrol::documents,
    step::{StatusChange, Step},
    stream::LifecycleStream,
};
use crate::{escalations, inbox, runs, sessions};

pub(crate) struct Succession {
    pub(crate) power: AdminPower,
    /// Only its documents count. All else is the predecessor's.
    pub(crate) successor: AgentFiles,
    pub(crate) reason: Option<String>,
}

impl Message for Succession {
    type Result = Result<AuditId, Failure>;
}

impl Handler<Succession> for LifecycleStream {
    type Result = Result<AuditId, Failure>;

    /// Returns the successor's first event.
    fn handle(
        &mut self,
        Succession { power, successor, reason }: Succession,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let authorized_by = power.authorized_by;
        let mut edit = self.shard.edit_directory();
        let tx = &mut edit.tx;
        power.check_still_held(&tx.view)?;
        let mut old = tx.committed().require(&AGENTS.key(self.id))?;
        check_may_leave(tx, &old)?;
        tx.count_usage(old.tenant, Resource::IssuedAgents, 1)?;
        let id = successor.profile.id;
        let mut new = AgentRow {
            profile: successor.profile.clone(),
            former_keys: Vec::new(),
            state_id: Some(old.state_id()),
            standing: Standing::new(tx.now),
            ..old.clone()
        };
        old.state_id = Some(StateId(id));
        let mut first = authorized_by.event(tx, id);
        first.predecessor_agent_id = Some(self.id);
        first.reason.clone_from(&reason);
        let audit_id = tx.append_first_event(first, &new)?;

        let reason = reason.or_else(|| Some("replaced".to_owned()));
        let change = |wanted, successor| StatusChange {
            wanted,
            authorized_by,
            reason: reason.clone(),
            successor,
            ..StatusChange::default()
        };
        // A suspension is not lifted by the way.
        let kept = change(old.standing.status, None);
        for (row, change) in [(&mut new, kept), (&mut old, change(Status::Retired, Some(id)))] {
            if let Some(step) = Step::towards(change.wanted, &row.standing, false)? {
                step.apply(tx, row, change)?;
            }
        }
        let old =
            Newcomers::new(StoredRows::Open(tx.committed()), *tx.limits(), tx.now).renamed(old)?;
        tx.put(&NAMES.key(old.profile.name.as_str()), &self.id);
        tx.put(&NAMES.key(new.profile.name.as_str()), &id);
        tx.put(&DOCUMENTS.key(id), &documents(&successor));
        for ((_, template), used) in tx.scan(QUOTAS.under(self.id))? {
            tx.put(&QUOTAS.key((id, &template)), &used);
        }
        self.reminders.hand_over(tx, self.id, id)?;
        inbox::hand_over(tx, self.id, id)?;
        sessions::end_all_of(tx, self.id);
        edit.changes.agents.extend([old, new]);
        edit.commit()?;
        self.node.announce_retirement(self.id);
        Ok(audit_id)
    }
}

/// Refuses an agent that would leave something behind which only its own id can finish or reach.
fn check_may_leave(tx: &mut Transaction<'_>, row: &AgentRow) -> Result<(), Failure> {
    let id = row.profile.id;
    if row.standing.status == Status::Retired {
        return tx.view.known(id)?.may_serve();
    }
    let setup = tx.view.setup();
    let is_on_call = |(_, name): &(_, String)| {
        setup.config.templates.get(name).is_some_and(|own| own.create_on_call)
    };
    let explanation = if runs::has_open_runs(tx, id)? {
        "this agent has open runs, as their agent or their caller; wait for them, or cancel them"
    } else if escalations::has_pending(tx, id)? {
        "this agent has escalations pending, its own or for it to decide; have them decided"
    } else if tx.keys(QUOTAS.under(id), usize::MAX)?.iter().any(is_on_call) {
        "this agent's calls have made agents that serve it alone; make a new agent beside it instead"
    } else {
        return Ok(());
    };
    Err(Failure::new(409, "agent-busy", explanation))
}
