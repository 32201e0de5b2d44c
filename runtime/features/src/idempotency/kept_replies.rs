//! What is kept of used idempotency keys, and each caller's share of that.
//!
//! A key stays for its whole time, so that it can never run twice. Only the body of its reply can
//! go early: when a caller's large replies pass their limit, the oldest make room.

use agtp_core::{
    error::StoreError,
    files::Limits,
    rows::{Expiring, RowKey, Rows},
    shard::Transaction,
};
use agtp_model::{Digest, Failure, Timestamp};
use bytes::Bytes;

use super::rows::{Account, BODIES, KEYS, KeptTotals, KeyedRow, TOTALS};

/// A body up to this size counts as part of its key, and stays as long.
const SMALL_BODY_BYTES: usize = 512;

/// The body that a row keeps apart, unless that has had to make room.
pub(crate) fn kept_body(rows: &Rows, stored_key: &[u8]) -> Result<Option<Bytes>, StoreError> {
    BODIES.parse(stored_key).map_or(Ok(None), |key| rows.get(&BODIES.key(key)))
}

/// Refuses a new key, before its request has done anything, if its caller has as many as it may.
pub(crate) fn check_room(rows: &Rows, limits: &Limits, account: Account) -> Result<(), Failure> {
    let totals = rows.get(&TOTALS.key(account.key()))?;
    let most = limits.idempotency_keys_per_caller.get();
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
pub(crate) fn keep_key(
    tx: &mut Transaction<'_>,
    key: Digest,
    mut row: KeyedRow,
    account: Account,
    until: Timestamp,
) -> Result<(), Failure> {
    if until < Timestamp::NEVER {
        free_key(tx, key)?;
        let mut totals = tx.get(&TOTALS.key(account.key()))?.unwrap_or_default();
        totals.keys += 1;
        if let Some(reply) = row.reply.as_mut().filter(|reply| reply.body.len() > SMALL_BODY_BYTES)
        {
            let body_key = BODIES.key((account.key(), tx.now, key));
            tx.put(&body_key, &std::mem::take(&mut reply.body));
            totals.body_bytes += tx.value_bytes(&body_key)?.unwrap_or(0) as u64;
            make_room(tx, account, &mut totals, &body_key)?;
            reply.body_at = Some(Bytes::copy_from_slice(body_key.as_bytes()));
        }
        tx.put(&TOTALS.key(account.key()), &totals);
        row.account = Some(account);
    }
    tx.put_until(&KEYS.key(key), &row, until);
    Ok(())
}

/// Frees a key, if it is used.
pub(crate) fn free_key(tx: &mut Transaction<'_>, key: Digest) -> Result<(), Failure> {
    remove_if_due(tx, key, Timestamp::NEVER)
}

/// Frees a key that expires by this time.
pub(crate) fn remove_if_due(
    tx: &mut Transaction<'_>,
    key: Digest,
    time: Timestamp,
) -> Result<(), Failure> {
    let key = &KEYS.key(key);
    let row = tx.get(key)?.filter(|row| row.until <= time);
    let Some(Expiring { until, value: row }) = row else { return Ok(()) };
    tx.delete(key);
    tx.clear_timer(until, key);
    let Some(account) = row.account else { return Ok(()) };
    let mut totals = tx.get(&TOTALS.key(account.key()))?.unwrap_or_default();
    totals.keys = totals.keys.saturating_sub(1);
    if let Some(body) = row.reply.and_then(|reply| BODIES.parse(&reply.body_at?)) {
        drop_body(tx, &mut totals, &BODIES.key(body))?;
    }
    match totals.keys {
        0 => tx.delete(&TOTALS.key(account.key())),
        _ => tx.put(&TOTALS.key(account.key()), &totals),
    }
    Ok(())
}

/// The oldest bodies go first, and the newest too if it alone is over the limit.
fn make_room(
    tx: &mut Transaction<'_>,
    account: Account,
    totals: &mut KeptTotals,
    newest: &RowKey<Bytes>,
) -> Result<(), Failure> {
    let most = tx.limits().kept_reply_bytes_per_caller.get();
    let mut last = None;
    while totals.body_bytes > most {
        let Some(oldest) = tx.keys(BODIES.under(account.key()).after(last), 1)?.pop() else {
            return drop_body(tx, totals, newest);
        };
        drop_body(tx, totals, &BODIES.key(oldest))?;
        last = Some(oldest);
    }
    Ok(())
}

fn drop_body(
    tx: &mut Transaction<'_>,
    totals: &mut KeptTotals,
    key: &RowKey<Bytes>,
) -> Result<(), Failure> {
    let bytes = tx.value_bytes(key)?.unwrap_or(0);
    totals.body_bytes = totals.body_bytes.saturating_sub(bytes as u64);
    tx.delete(key);
    Ok(())
}
