//! A dump of the store in the database. A new node starts from it, and the journal is trimmed behind it.
//! Each snapshot writes the whole state, but only the entries that are new.

use std::path::Path;

use agtp_storage::{DumpPart, Loader, Progress, Store};

use crate::{
    database::Database,
    error::{Result, unfit},
};

/// Below this, the journal is not worth a snapshot.
const JOURNAL_BYTES_MIN: i64 = 16 << 20;

/// Takes a snapshot if the journal has outgrown the last, or has erased something and the node has rested.
/// Returns whether it did.
pub(crate) fn take_if_due(
    database: &mut Database,
    store: &Store,
    has_rested: bool,
) -> Result<bool> {
    const DUE: &str = "
        SELECT s.log_size FROM snapshot s, cluster c
        WHERE s.next_serial < $1 AND ($3 AND c.erased_at BETWEEN s.next_serial AND $1 - 1
            OR (SELECT sum(octet_length(content)) FROM journal WHERE serial >= s.next_serial AND serial < $1) > greatest($2, 2 * s.state_bytes))
        FOR UPDATE OF s SKIP LOCKED";
    let Some(progress) = store.progress()? else { return Ok(false) };
    database.script("BEGIN")?;
    let due = database
        .first(DUE, &[&progress.next_serial.cast_signed(), &JOURNAL_BYTES_MIN, &has_rested])?;
    let written = due
        .map(|row| write(database, store, row.try_get::<_, i64>(0)?.cast_unsigned()))
        .transpose();
    database.script(if written.is_ok() { "COMMIT" } else { "ROLLBACK" })?;
    Ok(written?.is_some())
}

/// Within a transaction. The database has the entries before `first_entry` already.
pub(crate) fn write(database: &mut Database, store: &Store, first_entry: u64) -> Result<()> {
    let mut dump = store.dump()?.starting_at(first_entry);
    let Progress { next_serial, stamp } =
        dump.progress().ok_or_else(|| unfit("the store is in no cluster"))?;
    let mut state_bytes = 0_i64;
    database.script("DELETE FROM state_chunks")?;
    while let Some((part, chunk)) = dump.next_part()? {
        if part == DumpPart::Log {
            database.query("INSERT INTO log_chunks (content) VALUES ($1)", &[&chunk])?;
        } else {
            state_bytes += chunk.len() as i64;
            let is_end = part == DumpPart::End;
            database.query(
                "INSERT INTO state_chunks (is_end, content) VALUES ($1, $2)",
                &[&is_end, &chunk],
            )?;
        }
    }
    let reach = "
        UPDATE snapshot SET next_serial = $1, stamp = $2, log_size = $3, state_bytes = $4,
            erased_at = (SELECT least(c.erased_at, $1::bigint - 1) FROM cluster c)";
    database.query(
        reach,
        &[&next_serial.cast_signed(), &stamp, &dump.size().cast_signed(), &state_bytes],
    )?;
    Ok(())
}

/// Removes the groups that the snapshot has and no running node needs. One that is loading needs them all.
pub(crate) fn trim(database: &mut Database) -> Result<()> {
    const TRIM: &str = "
        WITH gone AS (
            DELETE FROM journal WHERE serial < (SELECT least(next_serial,
                (SELECT min(next_serial) FROM nodes WHERE seen_at > clock_timestamp() - interval '5 s')) FROM snapshot)
            RETURNING 1)
        SELECT count(*) FROM gone";
    if database.one(TRIM, &[])?.try_get::<_, i64>(0)? > 0 {
        database.script("VACUUM (TRUNCATE false) journal, state_chunks")?;
    }
    Ok(())
}

/// Has what was erased leave the tables' files. A plain VACUUM leaves its bytes in their pages.
/// Returns whether it rewrote the tables.
pub(crate) fn scrub(database: &mut Database) -> Result<bool> {
    const NOTE_TRIMMED: &str = "
        UPDATE snapshot SET trimmed_at = erased_at, trimmed_by = pg_current_xact_id()::xid
        WHERE erased_at > trimmed_at AND trimmed_at = scrubbed_at AND NOT EXISTS (SELECT FROM journal WHERE serial <= erased_at)";
    // VACUUM FULL copies the dead rows that an older transaction could still see.
    const DUE: &str = "
        SELECT trimmed_at FROM snapshot WHERE trimmed_at > scrubbed_at AND age(trimmed_by) > ALL (
            SELECT coalesce(greatest(age(backend_xmin), age(backend_xid)), -1) FROM pg_stat_activity WHERE coalesce(datname = current_database(), true)
            UNION ALL SELECT coalesce(age(xmin), -1) FROM pg_replication_slots)";
    // It notes in `relfrozenxid` the oldest transaction that it has allowed for.
    const DONE: &str = "
        UPDATE snapshot SET scrubbed_at = $1 WHERE trimmed_at = $1 AND age(trimmed_by) >= ALL (
            SELECT age(relfrozenxid) FROM pg_class WHERE oid IN ('journal'::regclass, 'state_chunks'::regclass))";
    database.query(NOTE_TRIMMED, &[])?;
    let Some(due) = database.first(DUE, &[])? else { return Ok(false) };
    // It holds up commits, so it never queues for long.
    let statements = [
        "SET lock_timeout = '200ms'",
        "VACUUM FULL state_chunks",
        "VACUUM FULL journal",
        "RESET lock_timeout",
    ];
    statements.into_iter().try_for_each(|statement| database.script(statement))?;
    database.query(DONE, &[&due.try_get::<_, i64>(0)?]).map(|_| true)
}

/// Makes a store from the snapshot, in a folder that has none, and closes it.
pub(crate) fn load(database: &mut Database, folder: &Path) -> Result<()> {
    const PARTS: [&str; 3] = [
        "SELECT number, content FROM state_chunks WHERE number > $1 AND NOT is_end ORDER BY number LIMIT 1",
        "SELECT number, content FROM log_chunks WHERE number > $1 ORDER BY number LIMIT 1",
        "SELECT number, content FROM state_chunks WHERE number > $1 AND is_end",
    ];
    // The lock keeps VACUUM FULL away, after which an older transaction would see an empty table.
    database
        .script("BEGIN ISOLATION LEVEL REPEATABLE READ; LOCK state_chunks IN ACCESS SHARE MODE")?;
    let reach = database.one("SELECT next_serial, stamp FROM snapshot", &[])?;
    let mut loader = Loader::new(folder)?;
    for next_chunk in PARTS {
        let mut last = 0_i64;
        while let Some(row) = database.first(next_chunk, &[&last])? {
            last = row.try_get(0)?;
            loader.load(row.try_get(1)?)?;
        }
    }
    database.script("COMMIT")?;
    let store = loader.finish()?;
    let next_serial = reach.try_get::<_, i64>(0)?.cast_unsigned();
    store.set_progress(Some(Progress { next_serial, stamp: reach.try_get(1)? }))?;
    Ok(store.close()?)
}
