//! INSPECT of a run, with `Accept-Stream` or `wait`: its chunks as they come, until it has ended.

use std::time::Duration;

use agtp_core::request::{MethodCall, Viewer};
use agtp_model::Failure;
use agtp_wire::header;

use super::{
    Runs, chunks,
    inspect::find_own,
    rows::{RunKey, RunStatus, RunSummary},
};

/// A follower that has left is noticed only when something is sent to it. So after this long with
/// nothing to send, it is answered, and may ask again.
const QUIET_MAX: Duration = Duration::from_secs(300);

impl Runs {
    /// Returns once the run has ended or is blocked, or has been quiet for long. If the caller says
    /// which status it knows, it returns at any other too. `queued` and `running` count as one.
    pub(crate) async fn follow(
        &self,
        id: &str,
        after: Option<u32>,
        known: Option<RunStatus>,
        viewer: &Viewer,
        call: &mut MethodCall<'_>,
    ) -> Result<(), Failure> {
        let is_news = |run: &RunSummary| match known {
            Some(known) => known != run.status && !(known.is_active() && run.status.is_active()),
            None => run.status == RunStatus::Blocked,
        };
        self.follow_until(id, after, is_news, viewer, call).await
    }

    /// Returns once the run has ended, has news, or has been quiet for long.
    pub(super) async fn follow_until(
        &self,
        id: &str,
        after: Option<u32>,
        is_news: impl Fn(&RunSummary) -> bool,
        viewer: &Viewer,
        call: &mut MethodCall<'_>,
    ) -> Result<(), Failure> {
        let followed = self.send_until_the_end(id, after, is_news, viewer, call).await;
        call.stream.take().inspect(|stream| call.receipt.note_chunks(stream.close()));
        followed
    }

    async fn send_until_the_end(
        &self,
        id: &str,
        after: Option<u32>,
        is_news: impl Fn(&RunSummary) -> bool,
        viewer: &Viewer,
        call: &MethodCall<'_>,
    ) -> Result<(), Failure> {
        let last_event = call.incoming.header(header::LAST_EVENT_ID).map(str::parse).transpose();
        let last_event = last_event.map_err(|_| {
            Failure::new(
                400,
                "invalid-last-event-id",
                "Last-Event-ID is not a chunk's number; send the last id that you got",
            )
        })?;
        // A client that reconnects repeats its first request, so the header is the newer of the two.
        let mut sent = last_event.or(after).unwrap_or(0);
        let mut watch = self.watchers.watch(id);
        let check_caller = || match &viewer.caller {
            Some(caller) => {
                self.shard.view().caller(caller.agent)?.map_or(Ok(()), |agent| agent.may_call())
            }
            None => Ok(()),
        };
        let clock = self.node.clock();
        loop {
            check_caller()?;
            // Read before the chunks, so that none which came before the end is left out.
            let summary = find_own(self.summary(id)?, viewer)?;
            if let Some(stream) = &call.stream
                && !chunks::send_stored(
                    self.shard.rows(),
                    RunKey::of(id),
                    &mut sent,
                    stream,
                    check_caller,
                )
                .await?
            {
                return Ok(());
            }
            if summary.end.is_some() || is_news(&summary) {
                return Ok(());
            }
            let quiet_until = clock.instant() + QUIET_MAX;
            // Half of the time that a TTL leaves, so that the answer still comes within it.
            let in_time = call
                .time_limit
                .deadline()
                .map(|end| end - end.saturating_duration_since(clock.instant()) / 2);
            let left = async {
                match &call.stream {
                    Some(stream) => stream.left().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = watch.changed() => {}
                () = left => return Ok(()),
                () = clock.sleep_until(in_time.map_or(quiet_until, |time| time.min(quiet_until))) => return Ok(()),
                _ = self.node.stopping().wait() => return Ok(()),
            }
        }
    }

    /// The runs that wait for a decision, a time, a signal or another run. It is for tests.
    pub fn waiting_runs(&self) -> Vec<String> {
        let with = |status| super::rows::ids_with_status(self.shard.rows(), status, None);
        let waiting =
            [RunStatus::Waiting, RunStatus::WaitingForApproval].into_iter().flat_map(with);
        waiting.filter_map(|place| Some(place.ok()?.id)).collect()
    }

    /// Waits until a run has ended, waits or is blocked. It is for tests.
    pub async fn run_at_rest(&self, id: &str) {
        let mut watch = self.watchers.watch(id);
        while self.summary(id).is_ok_and(|run| run.is_some_and(|run| run.status.is_active())) {
            watch.changed().await;
        }
    }
}
