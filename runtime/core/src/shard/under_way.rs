//! Counts the crashes of the host during which a piece of work was under way.
//!
//! Work that the host takes up by itself is noted on disk until it ends. A note that is still there
//! at the next start was left by a crash. So work that crashes the host cannot do so at every start.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use agtp_model::{AgentId, Failure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::OnceCell;

use super::{Shard, transaction::Transaction};
use crate::{
    error::StoreError,
    rows::{RowKey, Rows, Table, encode},
};

/// By work: in how many lives of the host it has been begun, and has not ended.
const UNDER_WAY: Table<Vec<u8>, u32> = Table::single_writer(b"under-way/");
/// By work: the id of the escalation that asks the operator what to do with it.
const SET_ASIDE: Table<Vec<u8>, String> = Table::shared(b"set-aside/");

/// After so many crashes, work is set aside or given up.
pub const CRASHES_MAX: u32 = 3;
/// The reason of a failure, or the cause of a failed delivery, that ends such work.
pub const GIVEN_UP: &str = "crashed-the-host";

/// Work that the host takes up again after a restart.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum BackgroundWork {
    /// A run of a recipe.
    Run {
        /// The run.
        run_id: String,
    },
    /// A delegated task that has a callback.
    Delegation {
        /// The task.
        delegation_id: String,
    },
    /// A proposal that was answered with 261.
    Proposal {
        /// The proposal.
        proposal_id: String,
    },
    /// One firing of a reminder.
    Reminder {
        /// Its agent.
        agent_id: AgentId,
        /// Its name.
        name: String,
        /// Tells it from another that had the name.
        token: String,
    },
    /// One delivery of a notification.
    Notification {
        /// Its recipient.
        agent_id: AgentId,
        /// The notification.
        notification_id: String,
    },
}

/// While this lives, and once it has been noted, a crash counts against its work. Its drop begins a
/// transaction, so never drop it inside one.
pub struct UnderWay {
    shard: Arc<Shard>,
    work: BackgroundWork,
    is_given_up: AtomicBool,
    is_noted: OnceCell<()>,
    has_ended: AtomicBool,
}

impl BackgroundWork {
    /// The row that counts its crashes.
    pub fn crashes_key(&self) -> RowKey<u32> {
        UNDER_WAY.key(&encode(self))
    }

    /// The row that names the escalation about it, while it is set aside.
    pub fn escalation_key(&self) -> RowKey<String> {
        SET_ASIDE.key(&encode(self))
    }

    /// In how many crashes it was under way.
    pub fn crashes(&self, rows: &Rows) -> Result<u32, StoreError> {
        Ok(rows.get(&self.crashes_key())?.unwrap_or(0))
    }

    /// For work that is simply ended when it has crashed too often. If so, its count is cleared.
    pub fn has_crashed_too_often(&self, tx: &mut Transaction<'_>) -> Result<bool, Failure> {
        let is_too_often = self.crashes(tx.committed())? >= CRASHES_MAX;
        if is_too_often {
            tracing::error!(work = %json!(self), "work that was under way in three crashes is given up");
            tx.delete(&self.crashes_key());
        }
        Ok(is_too_often)
    }
}

impl UnderWay {
    /// Nothing is noted yet.
    pub fn new(shard: &Arc<Shard>, work: BackgroundWork) -> Self {
        Self {
            shard: Arc::clone(shard),
            work,
            is_given_up: false.into(),
            is_noted: OnceCell::new(),
            has_ended: false.into(),
        }
    }

    /// What is under way.
    pub fn work(&self) -> &BackgroundWork {
        &self.work
    }

    /// Notes new work, in the transaction that stores it.
    pub fn note_in(&self, tx: &mut Transaction<'_>) {
        tx.put(&self.work.crashes_key(), &1);
        let _ = self.is_noted.set(());
    }

    /// Returns once the note is on disk, and so is all that was committed before it.
    pub async fn note(&self) -> Result<(), Failure> {
        let commit = || {
            let mut tx = self.shard.begin();
            tx.put(&self.work.crashes_key(), &(self.work.crashes(tx.committed())? + 1));
            tx.commit()
        };
        let write = async || commit()?.durable().await.map_err(StoreError);
        self.is_noted.get_or_try_init(write).await?;
        Ok(())
    }

    /// Resets the count of work that has come a step further, and so did not cause the earlier crashes.
    pub fn note_progress_in(&self, tx: &mut Transaction<'_>) {
        if self.is_noted.initialized() {
            self.note_in(tx);
        }
    }

    /// Says whether its end is that of work which the operator gave up. If so, that answer is then
    /// forgotten too.
    pub fn set_given_up(&self, is_given_up: bool) {
        self.is_given_up.store(is_given_up, SeqCst);
    }

    /// Removes the note. Dropping it does this too.
    pub fn end(&self) {
        let is_given_up = self.is_given_up.load(SeqCst);
        if (self.is_noted.initialized() || is_given_up) && !self.has_ended.swap(true, SeqCst) {
            let mut tx = self.shard.begin();
            tx.delete(&self.work.crashes_key());
            if is_given_up {
                tx.delete(&self.work.escalation_key());
            }
            // A store that has closed or failed takes nothing.
            let _ = tx.commit();
        }
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.end();
    }
}

impl Shard {
    /// A stop on purpose is no crash of the work that it interrupts.
    pub(super) fn forget_work_under_way(&self) -> Result<(), StoreError> {
        let mut tx = self.begin();
        for work in tx.keys(UNDER_WAY.all(), usize::MAX)? {
            tx.delete(&UNDER_WAY.key(&work));
        }
        tx.commit().map(drop)
    }
}
