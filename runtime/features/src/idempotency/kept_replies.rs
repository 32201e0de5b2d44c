//! What is kept of used idempotency keys, and each caller's share of that.
//!
//! A key stays for its whole time, so that it can never run twice. Only the body of its reply can
//! go early: when a caller's large replies pass their limit, the oldest make room.

use agtp_model::{Digest, Failure, Timestamp};
use agtp_storage::Store;

use crate::{
    change::Change,
    error::internal,
    host::Host,
    rows::{self, Account, Expiring, KeptTotals, KeyedRow},
};

/// A body up to this size counts as part of its key, and stays as long.
const SMALL_BODY_BYTES: usize = 512;

/// A key's row, even if it has expired.
pub(super) fn find(store: &Store, key: Digest) -> Result<Option<Expiring<KeyedRow>>, Failure> {
    rows::get(store, &rows::keyed(key)).map_err(internal)
}

/// The body that a row keeps apart, unless that has had to make room.
pub(super) fn body(store: &Store, place: &[u8]) -> Result<Option<bytes::Bytes>, Failure> {
    let body = store.get(place).map_err(internal)?;
    body.map(|body| rows::decode(&body)).transpose().map_err(internal)
}

/// Refuses a new key, before its request has done anything, if its caller has as many as it may.
pub(super) fn check_room(host: &Host, account: Account) -> Result<(), Failure> {
    let totals: Option<KeptTotals> =
        rows::get(&host.store, &rows::kept_totals(account)).map_err(internal)?;
    let most = host.limits.idempotency_keys_per_caller.get();
    if totals.is_some_and(|totals| totals.keys >= most) {
        let explanation = format!(
            "this caller has {most} idempotency keys that have not expired; wait, or ask the operator to raise idempotency_keys_per_caller"
        );
        return Err(Failure::new(429, "too-many-keys", explanation).retry_after(60));
    }
    Ok(())
}

/// Keeps a row in place of any earlier one. One that never expires is a step's: it counts against
/// nobody, and whoever made its key removes it.
pub(super) fn keep(
    change: &mut Change<'_>,
    key: Digest,
    mut row: KeyedRow,
    account: Account,
    until: Timestamp,
) -> Result<(), Failure> {
    if until < Timestamp::NEVER {
        remove(change, key)?;
        let mut totals: KeptTotals = change.get(&rows::kept_totals(account))?.unwrap_or_default();
        totals.keys += 1;
        if let Some(reply) = row.reply.as_mut().filter(|reply| reply.body.len() > SMALL_BODY_BYTES)
        {
            let place = rows::kept_body(account, change.now, key);
            change.put(&place, &std::mem::take(&mut reply.body));
            totals.body_bytes += change.value_bytes(&place)?.unwrap_or(0) as u64;
            make_room(change, account, &mut totals, &place)?;
            reply.body_at = Some(place.into());
        }
        change.put(&rows::kept_totals(account), &totals);
        row.account = Some(account);
    }
    change.put_until(&rows::keyed(key), row, until);
    Ok(())
}

/// Frees a key, if it is used.
pub(super) fn remove(change: &mut Change<'_>, key: Digest) -> Result<(), Failure> {
    remove_row(change, &rows::keyed(key), Timestamp::NEVER)
}

/// For the timer of a key's row.
pub(crate) fn expire(change: &mut Change<'_>, row: &[u8]) -> Result<(), Failure> {
    remove_row(change, row, change.now)
}

fn remove_row(change: &mut Change<'_>, place: &[u8], if_due_by: Timestamp) -> Result<(), Failure> {
    let row = change.get::<Expiring<KeyedRow>>(place)?.filter(|row| row.until <= if_due_by);
    let Some(Expiring { until, value: row }) = row else { return Ok(()) };
    change.delete(place);
    change.clear_timer(until, place);
    let Some(account) = row.account else { return Ok(()) };
    let mut totals: KeptTotals = change.get(&rows::kept_totals(account))?.unwrap_or_default();
    totals.keys = totals.keys.saturating_sub(1);
    if let Some(body) = row.reply.and_then(|reply| reply.body_at) {
        drop_body(change, &mut totals, &body)?;
    }
    match totals.keys {
        0 => change.delete(&rows::kept_totals(account)),
        _ => change.put(&rows::kept_totals(account), &totals),
    }
    Ok(())
}

/// The oldest bodies go first, and the newest too if it alone is over the limit.
fn make_room(
    change: &mut Change<'_>,
    account: Account,
    totals: &mut KeptTotals,
    newest: &[u8],
) -> Result<(), Failure> {
    let most = change.host.limits.kept_reply_bytes_per_caller.get();
    let mut last = None;
    while totals.body_bytes > most {
        let Some(oldest) = change.keys(&rows::kept_bodies(account), last.as_deref(), 1)?.pop()
        else {
            return drop_body(change, totals, newest);
        };
        drop_body(change, totals, last.insert(oldest))?;
    }
    Ok(())
}

fn drop_body(
    change: &mut Change<'_>,
    totals: &mut KeptTotals,
    place: &[u8],
) -> Result<(), Failure> {
    let bytes = change.value_bytes(place)?.unwrap_or(0);
    totals.body_bytes = totals.body_bytes.saturating_sub(bytes as u64);
    change.delete(place);
    Ok(())
}
