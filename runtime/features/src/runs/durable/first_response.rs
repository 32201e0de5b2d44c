//! The first response to a durable handler's request: the run's outcome if that comes in time, and
//! otherwise a 202.

use std::{collections::HashMap, sync::Arc, time::Instant};

use agtp_core::{
    request::{ChunkStream, Receipt, Reply, SealParts},
    shard::Transaction,
};
use agtp_model::Failure;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::driver::HandlerEnd;
use crate::{
    idempotency::KeyGuard,
    runs::{
        Runs, chunks,
        conclusion::accept,
        rows::{RunKey, RunRow, RunStatus},
    },
};

/// By run: the requests that have not been answered yet.
#[derive(Default)]
pub(in crate::runs) struct FirstResponses(Mutex<HashMap<String, Waiter>>);

struct Waiter {
    end: oneshot::Sender<Box<HandlerEnd>>,
    answered: oneshot::Receiver<()>,
}

/// A request that waits for its run. It is dropped once its response has been committed.
pub(super) struct FirstResponse {
    runs: Arc<Runs>,
    id: String,
    end: oneshot::Receiver<Box<HandlerEnd>>,
    _answered: oneshot::Sender<()>,
}

impl FirstResponses {
    /// Call it before the run has a driver.
    pub(super) fn expect(&self, runs: &Arc<Runs>, id: &str) -> FirstResponse {
        let (end_sender, end) = oneshot::channel();
        let (_answered, answered) = oneshot::channel();
        self.0.lock().insert(id.to_owned(), Waiter { end: end_sender, answered });
        FirstResponse { runs: Arc::clone(runs), id: id.to_owned(), end, _answered }
    }

    /// Gives a run's end to the request that waits for it. If that has chosen a 202 instead, the end
    /// is returned once the 202 has been committed, so that the two are never sealed out of order.
    pub(super) async fn hand_over(
        &self,
        id: &str,
        end: Box<HandlerEnd>,
    ) -> Option<Box<HandlerEnd>> {
        let waiter = self.0.lock().remove(id);
        let Some(Waiter { end: sender, answered }) = waiter else { return Some(end) };
        let end = sender.send(end).err()?;
        let _ = answered.await;
        Some(end)
    }
}

impl Runs {
    /// For a run whose request was lost with the last process. A repeat of that request waits for this.
    pub(in crate::runs) fn answer_late(self: &Arc<Self>, mut run: RunRow) {
        run.input.take();
        let first_response = self.first_responses.expect(self, &run.id);
        let key =
            run.key.map(|key| KeyGuard::for_resumed_run(&self.idempotency, key, &run.owner, true));
        // Half, so that a repeat which comes at once is answered before it gives up.
        let wait = self.node.limits().handler_seconds.duration() / 2;
        let patience = run.parent().is_none().then(|| self.node.clock().instant() + wait);
        let held = run.handler.as_ref().filter(|_| run.acts && run.parent().is_some());
        let waiting = held.map(|handler| self.waits_for.add(&handler.waiting, run.agent()));
        let this = Arc::clone(self);
        self.shard.spawn(async move || {
            let _waiting = waiting;
            let respond = async |receipt: &mut _, parts: &mut _| {
                first_response.respond(&run, patience, None, false, receipt, parts).await
            };
            this.record_late(&run, key, respond).await;
        });
    }
}

impl FirstResponse {
    /// Waits until the run has ended, needs somebody else, or has outlasted `patience`. With no
    /// patience the caller is another run, which lets go of its own agent at any wait of this one.
    pub(super) async fn respond(
        mut self,
        run: &RunRow,
        patience: Option<Instant>,
        stream: Option<ChunkStream>,
        has_a_reader: bool,
        receipt: &mut Receipt,
        parts: &mut SealParts,
    ) -> Result<Reply, Failure> {
        let runs = Arc::clone(&self.runs);
        let clock = runs.node.clock();
        let mut sent = 0;
        let mut send_chunks = async || {
            if let Some(stream) = &stream {
                // Chunks that cannot be sent now can be followed later.
                let _ = chunks::send_stored(
                    runs.shard.rows(),
                    RunKey::of(&run.id),
                    &mut sent,
                    stream,
                    || Ok(()),
                )
                .await;
            }
        };
        let must_wait = async {
            let mut watch = runs.watchers.watch(&run.id);
            loop {
                send_chunks().await;
                match runs.summary(&run.id) {
                    Ok(Some(now))
                        if !(now.waits_for_others()
                            || (patience.is_none() && now.status.is_waiting())) =>
                    {
                        watch.changed().await
                    }
                    _ => break,
                }
            }
        };
        let out_of_patience = async {
            match patience {
                Some(until) if until <= clock.instant() => {}
                Some(until) => clock.sleep_until(until).await,
                None => std::future::pending().await,
            }
        };
        let mut end = tokio::select! {
            biased;
            () = out_of_patience => None,
            end = &mut self.end => end.ok(),
            () = must_wait => None,
            // A run that has called this one would only wait for it again.
            _ = runs.node.stopping().wait(), if patience.is_some() => None,
        };
        self.end.close();
        end = end.or_else(|| self.end.try_recv().ok());
        if let Some(stream) = &stream {
            // The run may still hold its agent, so a slow reader is not waited for for long.
            clock.timeout(runs.node.limits().stall_seconds.duration(), send_chunks()).await;
            receipt.note_chunks(stream.close());
        }
        if let Some(end) = end {
            return end.respond(&runs, run, has_a_reader, receipt, parts);
        }
        let status =
            runs.summary(&run.id).ok().flatten().map_or(RunStatus::Queued, |now| now.status);
        let until_committed = Box::new(move |_: &mut Transaction<'_>| {
            let _held = &self;
            Ok(())
        });
        Ok(accept(&run.id, status, until_committed, receipt, parts))
    }
}

impl Drop for FirstResponse {
    fn drop(&mut self) {
        self.runs.first_responses.0.lock().remove(&self.id);
    }
}
