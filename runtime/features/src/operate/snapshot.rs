//! `SNAPSHOT /store`: the registrar reads the store as of one commit, a chunk to a reply.

use std::{sync::Arc, time::Duration};

use agtp_model::Failure;
use agtp_storage::{Dump, Error};
use agtp_wire::header;
use parking_lot::Mutex;

use super::{Ask, transition::require_issuer};
use crate::{
    error::internal,
    host::{Host, new_id},
    pipeline::{Exchange, Reply},
};

/// After this, a reader counts as gone.
const IDLE_TIME_MAX: Duration = Duration::from_secs(60);

/// The one dump that is being read, and the token that asks for its next chunk.
#[derive(Default)]
pub(crate) struct Snapshots(Mutex<Option<(String, Dump)>>);

/// A request with no token begins anew, in place of any earlier reader. The last reply is empty.
pub(super) async fn reply(
    host: &Arc<Host>,
    ask: &Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Reply, Failure> {
    require_issuer(ask, &host.registrar.public_key(), exchange)?;
    let (given, next) =
        (ask.request.headers.get(header::CONTINUATION_TOKEN).map(String::from), new_id());
    let token = next.clone();
    let chunk = host.work_slowly(true, move |host| next_chunk(host, given, token)).await?;
    let more = chunk.is_some().then(|| next.clone());
    host.spawn(async move |host| {
        tokio::time::sleep(IDLE_TIME_MAX).await;
        host.snapshots.0.try_lock().map(|mut open| open.take_if(|(token, _)| *token == next));
    });
    Ok(Reply::kept(chunk.unwrap_or_default().into(), "application/octet-stream".to_owned())
        .with(header::CONTINUATION_TOKEN, more))
}

fn next_chunk(
    host: &Host,
    given: Option<String>,
    next: String,
) -> Result<Option<Vec<u8>>, Failure> {
    let mut open = host.snapshots.0.lock();
    let mut dump = match given {
        Some(given) => {
            open.take_if(|(token, _)| *token == given).map(|(_, dump)| dump).ok_or_else(|| {
                Failure::new(
                    409,
                    "snapshot-ended",
                    "another backup began, or this one was idle for a minute; begin again",
                )
            })?
        }
        None => {
            open.take();
            host.store.dump().map_err(internal)?
        }
    };
    let chunk = dump.next().transpose().map_err(|cause| match cause {
        Error::DumpOvertaken => Failure::new(409, "snapshot-ended", cause),
        other => internal(other),
    })?;
    *open = chunk.is_some().then_some((next, dump));
    Ok(chunk)
}
