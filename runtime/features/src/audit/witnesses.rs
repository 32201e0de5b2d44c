//! Has witnesses cosign the log's checkpoints. No request waits for that, but an auditor's that asks to.
//!
//! In each round all witnesses are sent one checkpoint. Each has a task of its own, so one that hangs
//! holds up no other.

use std::{collections::HashMap, sync::Arc, time::Duration};

use agtp_core::{
    node::Node,
    rows::Table,
    setup::{Witness, WitnessAnswer},
    shard::Shard,
};
use agtp_model::Failure;
use agtp_wire::log::{Checkpoint, VerifierKey};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

/// The newest checkpoint that any witness has cosigned.
const COSIGNED: Table<(), Checkpoint> = Table::shared(b"cosigned-checkpoint");

const ANSWER_TIME_MAX: Duration = Duration::from_secs(10);
/// A round ends after this long. A later cosignature still counts, until the next round begins.
const ROUND_TIME_MAX: Duration = Duration::from_secs(2);
/// However often auditors ask.
const BETWEEN_ROUNDS_MIN: Duration = Duration::from_millis(500);

/// The witnesses of one shard's log.
pub struct Witnesses {
    node: Arc<Node>,
    shard: Arc<Shard>,
    state: Mutex<State>,
    asked: Notify,
    round_ended: Notify,
}

#[derive(Default)]
struct State {
    /// That of the last round to begin, with its cosignatures so far.
    current: Option<Checkpoint>,
    is_round_open: bool,
    /// That of the last round to end.
    settled: Option<Checkpoint>,
    standings: HashMap<VerifierKey, WitnessStanding>,
}

/// How one witness has answered since the host started.
#[derive(Clone, Default)]
pub struct WitnessStanding {
    /// The size of the last checkpoint that it cosigned.
    pub size: u64,
    /// How often it could not be reached, or refused.
    pub failures: u64,
    /// Why it did last time, if it did.
    pub fault: Option<String>,
    is_being_asked: bool,
}

impl Witnesses {
    pub(crate) fn new(node: &Arc<Node>, shard: &Arc<Shard>) -> Arc<Self> {
        Arc::new(Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            state: Mutex::default(),
            asked: Notify::new(),
            round_ended: Notify::new(),
        })
    }

    pub(crate) fn start(self: &Arc<Self>) {
        self.shard.spawn_here(Arc::clone(self).run());
    }

    /// Begins a round soon, as for a witness that a reload has added.
    pub(crate) fn ask_soon(&self) {
        self.asked.notify_one();
    }

    /// Each witness that is listed now.
    pub fn standings(&self) -> Vec<(VerifierKey, WitnessStanding)> {
        let state = self.state.lock();
        let standing = |Witness { key, .. }: &Witness| {
            (key.clone(), state.standings.get(key).cloned().unwrap_or_default())
        };
        self.shard.setup().witnesses.iter().map(standing).collect()
    }

    /// The newest checkpoint that any witness has cosigned, however old it is.
    pub(super) fn cosigned(&self) -> Result<Option<Checkpoint>, Failure> {
        let stored = self.shard.rows().get(&COSIGNED.key(()))?;
        Ok(stored.filter(|stored| stored.origin() == self.shard.log_identity().origin))
    }

    /// For monitors: the last round's. While no witness answers, it has no cosignature.
    pub fn published(&self) -> Result<Checkpoint, Failure> {
        let settled = self.state.lock().settled.clone();
        let is_witnessed = !self.shard.setup().witnesses.is_empty();
        settled.filter(|_| is_witnessed).map_or_else(|| self.shard.log().checkpoint(), Ok)
    }

    /// A checkpoint of all that the log has now, with the cosignatures that one round brings.
    pub(super) async fn fresh_checkpoint(&self) -> Option<Checkpoint> {
        if self.shard.setup().witnesses.is_empty() {
            return None;
        }
        let size = self.shard.log().size();
        let next_round = async {
            loop {
                let ended = self.round_ended.notified();
                self.ask_soon();
                ended.await;
                let settled = self.state.lock().settled.clone();
                if let Some(checkpoint) = settled.filter(|settled| settled.size() >= size) {
                    return checkpoint;
                }
            }
        };
        self.node.clock().timeout(3 * ROUND_TIME_MAX, next_round).await
    }

    async fn run(self: Arc<Self>) {
        let clock = self.node.clock();
        loop {
            let began = clock.instant();
            // A failure to read the log is logged where it is met, and the next round tries again.
            let _ = self.round().await;
            clock.sleep_until(began + BETWEEN_ROUNDS_MIN).await;
            let pause = self.shard.setup().config.audit.witness_pause();
            clock.timeout_at(began + pause, self.asked.notified()).await;
        }
    }

    async fn round(self: &Arc<Self>) -> Result<(), Failure> {
        let witnesses = self.shard.setup().witnesses.clone();
        if witnesses.is_empty() {
            return Ok(());
        }
        let fresh =
            self.node.run_blocking(true, &self.shard, |shard| shard.log().checkpoint()).await?;
        let (under_way, mut all_ended) = mpsc::channel::<()>(1);
        {
            let mut state = self.state.lock();
            let State { current, standings, is_round_open, .. } = &mut *state;
            current.take_if(|current| current.size() != fresh.size());
            let current = current.get_or_insert_with(|| fresh.clone());
            *is_round_open = true;
            standings.retain(|key, _| witnesses.iter().any(|witness| witness.key == *key));
            for witness in witnesses {
                let standing = standings.entry(witness.key.clone()).or_default();
                if !standing.is_being_asked && current.cosigned_at(&witness.key).is_none() {
                    standing.is_being_asked = true;
                    let asking = Arc::clone(self).ask(witness, fresh.clone(), standing.size);
                    let under_way = under_way.clone();
                    self.shard.spawn_here(async move {
                        asking.await;
                        drop(under_way);
                    });
                }
            }
        }
        drop(under_way);
        self.node.clock().timeout(ROUND_TIME_MAX, all_ended.recv()).await;
        self.state.lock().is_round_open = false;
        self.settle()
    }

    async fn ask(self: Arc<Self>, witness: Witness, checkpoint: Checkpoint, old_size: u64) {
        let asked = self.submit(&witness, &checkpoint, old_size);
        let outcome = self.node.clock().timeout(ANSWER_TIME_MAX, asked).await;
        let outcome = outcome.unwrap_or_else(|| Err("it did not answer in time".to_owned()));
        let mut state = self.state.lock();
        let State { current, standings, is_round_open, .. } = &mut *state;
        let standing = standings.entry(witness.key.clone()).or_default();
        standing.is_being_asked = false;
        match outcome {
            Ok(cosigned) => {
                standing.size = cosigned.size();
                standing.fault = None;
                current.iter_mut().for_each(|current| current.take_signatures_of(&cosigned));
                if !*is_round_open {
                    drop(state);
                    // The next round stores it, if this cannot.
                    let _ = self.settle();
                }
            }
            Err(cause) => {
                if standing.fault.as_ref() != Some(&cause) {
                    tracing::warn!(
                        witness = witness.key.name(),
                        ?cause,
                        "a witness has not cosigned"
                    );
                }
                standing.failures += 1;
                standing.fault = Some(cause);
            }
        }
    }

    /// A witness that has another size than we thought says which, and is asked once more.
    async fn submit(
        &self,
        witness: &Witness,
        checkpoint: &Checkpoint,
        mut old_size: u64,
    ) -> Result<Checkpoint, String> {
        let size = checkpoint.size();
        for _ in 0..2 {
            let prove = move |shard: &Shard| shard.log().tree(size)?.consistency(old_size);
            let proof = self.node.run_blocking(true, &self.shard, prove).await;
            let proof = proof.map_err(|failure| failure.explanation)?;
            match witness.add_checkpoint(checkpoint, old_size, &proof).await? {
                WitnessAnswer::Cosigned(cosigned) => return Ok(cosigned),
                WitnessAnswer::HasSize(its_own) if its_own <= size => old_size = its_own,
                WitnessAnswer::HasSize(its_own) => {
                    return Err(format!(
                        "it has cosigned {its_own} entries, which is more than this log has; find out why the history differs"
                    ));
                }
            }
        }
        Err("its size keeps changing; find out whether another host sends it this log".to_owned())
    }

    /// Publishes the current checkpoint, and stores it if it has a cosignature.
    fn settle(&self) -> Result<(), Failure> {
        let current = {
            let mut state = self.state.lock();
            state.settled = state.current.clone();
            state.current.clone()
        };
        self.round_ended.notify_waiters();
        let stored = self.cosigned()?;
        let is_news =
            |current: &Checkpoint| current.has_cosignatures() && Some(current) != stored.as_ref();
        let Some(current) = current.filter(is_news) else { return Ok(()) };
        self.shard.transaction(|tx| {
            tx.put(&COSIGNED.key(()), &current);
            Ok(())
        })
    }
}
