//! `SNAPSHOT /store`: the registrar reads the store as of one commit, a chunk to a reply.

use std::{sync::Arc, time::Duration};

use agtp_core::{
    failures::internal,
    ids::new_id,
    request::{Method, MethodCall, NoInput, Reply},
    setup::MethodSpec,
};
use agtp_model::Failure;
use agtp_storage::Error;
use agtp_wire::header;

use super::Operate;

/// After this, a reader counts as gone.
const IDLE_TIME_MAX: Duration = Duration::from_secs(60);

/// SNAPSHOT: returns the store in chunks, for the registrar's backup.
pub(crate) fn snapshot_method() -> Method<Arc<Operate>> {
    let spec = MethodSpec::new(
        "SNAPSHOT",
        &["/store"],
        "Returns the store in chunks, for the registrar's backup.",
    );
    Method::new(MethodSpec { is_open: true, ..spec }, Operate::snapshot)
}

impl Operate {
    /// A request with no token begins anew, in place of any earlier reader. The last reply is empty.
    async fn snapshot(
        self: &Arc<Self>,
        _: NoInput,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        self.require_registrar(&mut call)?;
        let given = call.incoming.header(header::CONTINUATION_TOKEN).map(String::from);
        let next = new_id();
        let token = next.clone();
        let chunk =
            self.node.run_blocking(true, self, move |this| this.next_chunk(given, token)).await?;
        let more = chunk.is_some().then(|| next.clone());
        let this = Arc::clone(self);
        self.shard.spawn(async move || {
            this.shard.clock().sleep(IDLE_TIME_MAX).await;
            this.snapshot.try_lock().map(|mut open| open.take_if(|(token, _)| *token == next));
        });
        Ok(Reply::bytes(chunk.unwrap_or_default().into(), "application/octet-stream".to_owned())
            .with_header(header::CONTINUATION_TOKEN, more))
    }

    fn next_chunk(&self, given: Option<String>, next: String) -> Result<Option<Vec<u8>>, Failure> {
        let mut open = self.snapshot.lock();
        let mut dump = match given {
            Some(given) => open
                .take_if(|(token, _)| *token == given)
                .map(|(_, dump)| dump)
                .ok_or_else(|| {
                    Failure::new(
                        409,
                        "snapshot-ended",
                        "another backup began, or this one was idle for a minute; begin again",
                    )
                })?,
            None => {
                open.take();
                self.shard.dump()?
            }
        };
        let chunk = dump.next().transpose().map_err(|cause| match cause {
            Error::DumpOvertaken => Failure::new(409, "snapshot-ended", cause),
            other => internal(other),
        })?;
        *open = chunk.is_some().then_some((next, dump));
        Ok(chunk)
    }
}
