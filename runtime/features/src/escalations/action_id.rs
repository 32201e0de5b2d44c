//! Finds a record by its `Action-ID`. That is a UUID which holds the time of its making, so only the
//! records of the next moments are read.

use std::{ops::ControlFlow, time::Duration};

use agtp_core::shard::{Shard, entry_payload};
use agtp_model::{Failure, Timestamp};
use agtp_wire::log::{Filter, Kind};
use serde::Deserialize;

/// An answer is sealed within milliseconds, unless the machine stalls.
const SEALED_WITHIN: Duration = Duration::from_secs(5);
const PAGES_MAX: usize = 16;

#[derive(Deserialize)]
struct Action {
    action_id: Option<String>,
}

/// When an id was made, if it could be an `Action-ID`.
pub(super) fn time_of(id: &str) -> Option<Timestamp> {
    let (seconds, nanos) = id.parse::<uuid::Uuid>().ok()?.get_timestamp()?.to_unix();
    let micros = i64::try_from(seconds).ok()?.checked_mul(1_000_000)? + i64::from(nanos / 1000);
    Some(Timestamp::from_unix_micros(micros))
}

pub(super) fn has_action(shard: &Shard, id: &str, made: Timestamp) -> Result<bool, Failure> {
    let mut filter = Filter::default();
    filter.kind = Some(Kind::Record);
    // A record's own time may have been taken just before.
    filter.since = Some(Timestamp::from_unix_micros(made.unix_micros() - 1_000_000));
    filter.until = Some(made.plus(SEALED_WITHIN));
    let mut search = shard.log().search(&filter, 0..shard.log().size());
    let mut is_found = false;
    for _ in 0..PAGES_MAX {
        search.read_page(|_, entry| {
            if entry_payload::<Action>(&entry)?.action_id.as_deref() != Some(id) {
                return Ok(ControlFlow::Continue(()));
            }
            is_found = true;
            Ok(ControlFlow::Break(()))
        })?;
        if is_found || search.rest.is_empty() {
            break;
        }
    }
    Ok(is_found)
}
