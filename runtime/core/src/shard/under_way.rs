//! Keeps work that crashes the host from doing so at every start.
//!
//! Work that the host takes up by itself is noted on disk while it is under way. A note that is
//! still there at the next start was left by a crash. After three, the operator is asked, by an
//! escalation, whether to try the work again or to give it up.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use agtp_model::{AgentId, Escalation, EscalationReason, Failure, Priority, Timestamp};
use agtp_storage::{Batch, Error, Store};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{
    change::Change,
    error::internal,
    escalations::{self, Origin},
    host::{Host, new_id},
    rows::{self, Owner, Verdict},
};

const CRASHES_MAX: u32 = 3;
/// The reason of a failure, or the cause of a failed delivery, that ends such work.
pub(crate) const GIVEN_UP: &str = "crashed-the-host";

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(crate) enum Work {
    Run { run_id: String },
    Delegation { delegation_id: String },
    Proposal { proposal_id: String },
    Reminder { agent_id: AgentId, name: String, token: String },
    Notification { agent_id: AgentId, notification_id: String },
}

/// What is to become of a piece of work.
#[derive(PartialEq, Eq)]
pub(crate) enum Course {
    Go,
    /// The operator has been asked, and has not answered.
    Wait,
    GiveUp,
}

/// While this lives, and once it has been noted, a crash counts against its work.
pub(crate) struct UnderWay {
    host: Arc<Host>,
    work: Work,
    key: Vec<u8>,
    is_given_up: AtomicBool,
    is_noted: OnceCell<()>,
    has_ended: AtomicBool,
}

impl Work {
    fn id(&self) -> Vec<u8> {
        rows::encode(self).into()
    }

    /// In how many crashes it was under way.
    pub(crate) fn crashes(&self, store: &Store) -> Result<u32, Failure> {
        Ok(rows::get(store, &rows::under_way(&self.id())).map_err(internal)?.unwrap_or(0))
    }

    /// For work that is simply ended when it has crashed too often.
    pub(crate) fn has_crashed_too_often(&self, change: &mut Change<'_>) -> Result<bool, Failure> {
        let is_too_often = self.crashes(&change.host.store)? >= CRASHES_MAX;
        if is_too_often {
            tracing::error!(work = %json!(self), "work that was under way in three crashes is given up");
            change.delete(&rows::under_way(&self.id()));
        }
        Ok(is_too_often)
    }

    /// Whether the operator has been asked, and has answered.
    pub(crate) fn is_decided(&self, host: &Arc<Host>) -> Result<bool, Failure> {
        host.change(|change| {
            let id = change.get::<String>(&rows::set_aside(&self.id()))?.unwrap_or_default();
            Ok(escalations::find(change, &id)?.is_some_and(|row| row.decision.is_some()))
        })
    }

    /// If the operator cannot be asked now, that is tried again whenever the work is next taken up.
    pub(crate) fn ask_operator(&self, change: &mut Change<'_>, details: Value) {
        let context = json!({
            "problem": "this work keeps crashing, or was under way in three crashes of the host, so it is set aside",
            "remedy": "approve to try it again, or reject to give it up",
            "work": self,
            "details": details,
        });
        let escalation = Escalation::new(EscalationReason::ResourceUnavailable, context)
            .priority(Priority::Urgent)
            .deadline(Timestamp::NEVER);
        let id = new_id();
        change.put(&rows::set_aside(&self.id()), &id);
        let origin = (&Owner::in_person(change.host.agent_id), Origin::SetAside(self.clone()));
        let raised = escalations::raise(change, id.clone(), origin, escalation);
        tracing::error!(
            work = %json!(self),
            escalation = id,
            escalation_failure = raised.err().map(tracing::field::display),
            "work is set aside for the operator"
        );
    }

    /// Has it look at the operator's answer.
    pub(crate) fn wake(self, host: &Arc<Host>) {
        match self {
            Self::Run { run_id } => crate::runs::wake(host, run_id),
            Self::Delegation { delegation_id } => crate::delegation::wake(host, delegation_id),
            Self::Reminder { agent_id, name, .. } => host.spawn(async move |host| {
                let _ = crate::reminders::release(&host, agent_id, &name);
            }),
            Self::Proposal { .. } | Self::Notification { .. } => {}
        }
    }
}

impl UnderWay {
    pub(crate) fn new(host: &Arc<Host>, work: &Work) -> Self {
        let key = rows::under_way(&work.id());
        Self {
            host: Arc::clone(host),
            work: work.clone(),
            key,
            is_given_up: false.into(),
            is_noted: OnceCell::new(),
            has_ended: false.into(),
        }
    }

    /// Sets its work aside if that has crashed too often, or follows the operator's answer. `details`
    /// helps the operator to decide.
    pub(crate) fn course(&self, details: Value) -> Result<Course, Failure> {
        let Self { host, work, key, .. } = self;
        let asked = rows::set_aside(&work.id());
        let crashes = work.crashes(&host.store)?;
        if crashes < CRASHES_MAX && host.store.value_bytes(&asked).map_err(internal)?.is_none() {
            return Ok(Course::Go);
        }
        host.change(|change| {
            let id = change.get::<String>(&asked)?.unwrap_or_default();
            match escalations::find(change, &id)?.map(|row| row.verdict()) {
                Some(None) => Ok(Course::Wait),
                Some(Some(Verdict::Accepted)) => {
                    change.delete(&asked);
                    change.delete(key);
                    Ok(Course::Go)
                }
                // The answer stands until the work has ended, unless ending it crashes too.
                Some(Some(Verdict::Rejected)) if crashes < 2 * CRASHES_MAX => {
                    self.is_given_up.store(true, SeqCst);
                    Ok(Course::GiveUp)
                }
                _ => {
                    change.put(key, &CRASHES_MAX);
                    work.ask_operator(change, details);
                    Ok(Course::Wait)
                }
            }
        })
    }

    /// Notes new work in the batch that stores it.
    pub(crate) fn note_in(&self, batch: &mut Batch) {
        rows::put(batch, &self.key, &1_u32);
        let _ = self.is_noted.set(());
    }

    /// Returns once the note is on disk, and so is all that was committed before it.
    pub(crate) async fn note(&self) -> Result<(), Failure> {
        let store = &self.host.store;
        let write = async || {
            let mut batch = Batch::default();
            let crashes: u32 = rows::get(store, &self.key)?.unwrap_or(0);
            rows::put(&mut batch, &self.key, &(crashes + 1));
            store.commit(batch)?.durable().await
        };
        self.is_noted.get_or_try_init(write).await.copied().map_err(internal)
    }

    /// For work that halts short of its end, so that it is still given up when it goes on.
    pub(crate) fn keep_answer(&self) {
        self.is_given_up.store(false, SeqCst);
    }

    /// Dropping it does this too.
    pub(crate) fn end(&self) {
        let is_given_up = self.is_given_up.load(SeqCst);
        if (self.is_noted.initialized() || is_given_up) && !self.has_ended.swap(true, SeqCst) {
            let mut batch = Batch::default();
            batch.delete(&self.key);
            if is_given_up {
                batch.delete(&rows::set_aside(&self.work.id()));
            }
            // A store that has closed or failed takes nothing.
            let _ = self.host.store.commit(batch);
        }
    }

    /// For work that has come a step further, and so did not cause the crashes before.
    pub(crate) fn forgive_in(&self, batch: &mut Batch) {
        if self.is_noted.initialized() {
            self.note_in(batch);
        }
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.end();
    }
}

/// For a host that is stopping on purpose, which is no crash of anything that is still under way.
pub(crate) fn forget_all(store: &Store) -> Result<(), Error> {
    let mut batch = Batch::default();
    for found in store.scan_keys(rows::UNDER_WAY, None) {
        batch.delete(&found?.0);
    }
    store.commit(batch).map(drop)
}
