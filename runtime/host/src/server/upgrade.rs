//! Brings the rows of an earlier release up to date, once. It also serves a restored backup, whose
//! rows are as old as the release that made it.
//!
//! Each step can be repeated, and the version is written last, so a crash part-way loses nothing.

use std::{collections::HashMap, sync::Arc};

use agtp_core::{
    directory::unused_words,
    error::StoreError,
    rows::{AGENTS, AgentRow, DOCUMENTS, Documents, QUOTAS, RowKey, Rows, Table},
    shard::{SESSION_STATE, SESSION_STATE_BYTES, STATE, STATE_BYTES, state_weight},
};
use agtp_model::{AgentId, Genesis, IdentityDocument, Profile, json};
use agtp_storage::{Batch, Store};
use agtp_wire::signed::SIGNATURE_WINDOW_SECONDS;
use serde::Serialize;

use crate::pipeline::{SIGNED_SECONDS, Spans};

/// The version of the rows. The first release wrote none.
pub(super) const ROWS_VERSION: Table<(), u32> = Table::single_writer(b"rows-version");
/// The last second in which the first release accepted a signature.
const LAST_SIGNED: Table<(), i64> = Table::single_writer(b"last-signed");

const VERSION: u32 = 3;
const WRITES_PER_BATCH: usize = 1024;

pub(super) fn upgrade_rows(store: &Arc<Store>) -> Result<(), StoreError> {
    let rows = &Rows::of(store);
    let found = rows.get(&ROWS_VERSION.key(()))?.unwrap_or(1);
    match found {
        ..VERSION => {}
        VERSION => return Ok(()),
        _ => return Err(agtp_storage::Error::NewerFormat { found, known: VERSION }.into()),
    }
    let mut writer = Writer { store, rows, batch: Batch::default(), writes: 0 };
    if found < 2 {
        sum_up_state(&mut writer)?;
        read_documents_again(&mut writer)?;
        keep_last_signed(&mut writer)?;
        // The next step reads the rows which the ones before it wrote.
        store.commit(std::mem::take(&mut writer.batch))?;
        name_templates(&mut writer)?;
        for word in unused_words(rows) {
            writer.write(&word?, None)?;
        }
    }
    agtp_features::runs::index_stored_runs(store)?;
    ROWS_VERSION.key(()).put_in(&mut writer.batch, &VERSION);
    Ok(store.commit(writer.batch)?.wait()?)
}

/// The first release kept only the last second in which it accepted a signature.
fn keep_last_signed(writer: &mut Writer<'_>) -> Result<(), StoreError> {
    let Some(last) = writer.rows.get(&LAST_SIGNED.key(()))? else { return Ok(()) };
    writer
        .write(&SIGNED_SECONDS.key(()), Some(Spans::of(last - SIGNATURE_WINDOW_SECONDS, last)))?;
    writer.write(&LAST_SIGNED.key(()), None)
}

/// Records in each sponsored agent's row the templates that its sponsor has used, so that their
/// `callers` rule applies to it. The first release kept those only in the quota rows.
fn name_templates(writer: &mut Writer<'_>) -> Result<(), StoreError> {
    let mut used = HashMap::<AgentId, Vec<String>>::new();
    for key in writer.rows.keys(QUOTAS.all()) {
        let (sponsor, template) = key?;
        used.entry(sponsor).or_default().push(template);
    }
    for found in writer.rows.scan(AGENTS.all()) {
        let (id, row) = found?;
        if let Some(templates) = row.sponsor.and_then(|sponsor| used.get(&sponsor)).cloned() {
            writer.write(&AGENTS.key(id), Some(AgentRow { templates, ..row }))?;
        }
    }
    Ok(())
}

fn sum_up_state(writer: &mut Writer<'_>) -> Result<(), StoreError> {
    // The scan returns each agent's keys next to each other.
    let mut sizes = writer.rows.sizes(STATE.all()).peekable();
    let mut sum = 0;
    while let Some(((agent, key), bytes)) = sizes.next().transpose()? {
        sum += state_weight(&STATE.key((agent, &key)), bytes);
        if !matches!(sizes.peek(), Some(Ok(((next, _), _))) if *next == agent) {
            writer.write(&STATE_BYTES.key(agent), Some(std::mem::take(&mut sum)))?;
        }
    }
    let mut in_sessions = HashMap::<AgentId, i64>::new();
    for found in writer.rows.sizes(SESSION_STATE.all()) {
        let ((session, agent, key), bytes) = found?;
        *in_sessions.entry(agent).or_default() +=
            state_weight(&SESSION_STATE.key((session, agent, &key)), bytes);
    }
    in_sessions
        .into_iter()
        .try_for_each(|(agent, sum)| writer.write(&SESSION_STATE_BYTES.key(agent), Some(sum)))
}

/// Rebuilds profiles from their stored documents. This adds the inclusion proof and the limits on
/// delegation, and removes any trust tier that the Genesis does not state.
fn read_documents_again(writer: &mut Writer<'_>) -> Result<(), StoreError> {
    const NEW_FIELDS: [&str; 3] =
        ["log_inclusion_proof", "delegation_permitted", "max_delegation_depth"];
    for found in writer.rows.scan(DOCUMENTS.all()) {
        let (id, Documents { genesis, identity }) = found?;
        // Checking signatures takes long, and most documents are not affected.
        let is_stated = |field: &&str| genesis.contains(field) || identity.contains(field);
        let is_affected = NEW_FIELDS.iter().any(is_stated)
            || !["trust_tier", "verification_path"].iter().all(|field| genesis.contains(field));
        if !is_affected {
            continue;
        }
        let mut row = writer.rows.require(&AGENTS.key(id))?;
        let read = || {
            let genesis = Genesis::verify(json::parse(genesis.as_bytes(), usize::MAX)?)?;
            let document = IdentityDocument::verify(json::parse(identity.as_bytes(), usize::MAX)?)?;
            Profile::new(row.profile.name.clone(), &genesis, &document)
        };
        match read() {
            Ok(fresh) => {
                row.profile.trust = fresh.trust;
                row.profile.inclusion_proof = fresh.inclusion_proof;
                row.profile.delegation_hops_max = fresh.delegation_hops_max;
            }
            Err(cause) => {
                tracing::warn!(agent = %row.profile.name, %cause, "its documents cannot be read, so it may not delegate");
                row.profile.delegation_hops_max = Some(0);
            }
        }
        writer.write(&AGENTS.key(id), Some(row))?;
    }
    Ok(())
}

struct Writer<'a> {
    store: &'a Store,
    rows: &'a Rows,
    batch: Batch,
    writes: usize,
}

impl Writer<'_> {
    /// `None` removes.
    fn write<V: Serialize>(&mut self, key: &RowKey<V>, row: Option<V>) -> Result<(), StoreError> {
        match row {
            Some(row) => key.put_in(&mut self.batch, &row),
            None => self.batch.delete(key.as_bytes()),
        }
        self.writes += 1;
        if self.writes.is_multiple_of(WRITES_PER_BATCH) {
            self.store.commit(std::mem::take(&mut self.batch))?;
        }
        Ok(())
    }
}
