//! The signals that have been sent to a run, and that it has not taken yet.

use agtp_core::{
    error::StoreError,
    rows::{RowKey, Rows, Table},
    shard::Transaction,
};
use agtp_model::{Digest, Failure, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rows::{RunKey, RunSummary};

/// By run, the hash of a name, and the order in which they came.
const SIGNALS: Table<((RunKey, Digest), u32), Signal> = Table::shared(b"run-signals/");

#[derive(Serialize, Deserialize)]
pub(super) struct Signal {
    pub(super) content: Value,
    pub(super) sent_at: Timestamp,
}

/// Keeps a signal for a run, within the bounds of a run. The caller saves the summary.
pub(super) fn keep(
    tx: &mut Transaction<'_>,
    run: &mut RunSummary,
    name: &str,
    content: Value,
) -> Result<(), Failure> {
    let key = SIGNALS.key(((RunKey::of(&run.id), Digest::of(name)), run.signals.0));
    tx.put(&key, &Signal { content, sent_at: tx.now });
    run.signals = (run.signals.0 + 1, run.signals.1 + tx.value_bytes(&key)?.unwrap_or(0));
    let limits = tx.limits();
    if run.signals.0 as usize > limits.run_operations.get()
        || run.signals.1 > limits.run_bytes.get()
    {
        let explanation = "this run has been sent as many signals as run_operations or run_bytes allow; begin another run";
        return Err(Failure::new(409, "too-many-signals", explanation));
    }
    Ok(())
}

/// The oldest signal of a name, and the key by which the run takes it.
pub(super) fn next(
    rows: &Rows,
    run: RunKey,
    name: &str,
) -> Result<Option<(RowKey<Signal>, Signal)>, StoreError> {
    let found = rows.scan(SIGNALS.under((run, Digest::of(name)))).next().transpose()?;
    Ok(found.map(|(key, signal)| (SIGNALS.key(key), signal)))
}

/// Removes up to `most` of a run's signals, and returns how many.
pub(super) fn forget(
    tx: &mut Transaction<'_>,
    run: RunKey,
    most: usize,
) -> Result<usize, StoreError> {
    let keys = tx.keys(SIGNALS.starting_with(&run.0), most)?;
    keys.iter().for_each(|key| tx.delete(&SIGNALS.key(*key)));
    Ok(keys.len())
}
