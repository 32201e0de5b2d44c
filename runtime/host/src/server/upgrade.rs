//! Brings the rows of an earlier release up to date, once. It also serves a restored backup, whose
//! rows are as old as the release that made it.
//!
//! Each step can be repeated, and the version is written last, so a crash part-way loses nothing.

use std::collections::HashMap;

use agtp_model::{AgentId, Genesis, IdentityDocument, Profile, json};
use agtp_storage::{Batch, Error, Store};
use agtp_wire::signed::SIGNATURE_WINDOW_SECONDS;
use serde::Serialize;

use crate::{
    directory,
    rows::{self, AgentRow, Documents},
    state_size,
};

const VERSION: u32 = 2;
const WRITES_PER_BATCH: usize = 1024;

pub(crate) fn run(store: &Store) -> Result<(), Error> {
    match rows::get(store, rows::VERSION)?.unwrap_or(1) {
        ..VERSION => {}
        VERSION => return Ok(()),
        found => return Err(Error::NewerFormat { found, known: VERSION }),
    }
    let mut writer = Writer { store, batch: Batch::default(), writes: 0 };
    sum_up_state(&mut writer)?;
    read_documents_again(&mut writer)?;
    keep_last_signed(&mut writer)?;
    // The next step reads the rows which the ones before it wrote.
    store.commit(std::mem::take(&mut writer.batch))?;
    name_templates(&mut writer)?;
    for word in directory::unused_words(store) {
        writer.write(&word?, None::<()>)?;
    }
    rows::put(&mut writer.batch, rows::VERSION, &VERSION);
    store.commit(writer.batch)?.wait()
}

/// The first release kept only the last second in which it accepted a signature.
fn keep_last_signed(writer: &mut Writer<'_>) -> Result<(), Error> {
    const LAST_SIGNED: &[u8] = b"last-signed";
    let Some(last) = rows::get::<i64>(writer.store, LAST_SIGNED)? else { return Ok(()) };
    writer.write(rows::SIGNED_SECONDS, Some([(last - SIGNATURE_WINDOW_SECONDS, last)]))?;
    writer.write(LAST_SIGNED, None::<()>)
}

/// A template's `callers` now holds for its agents. Only the quotas say which templates a sponsor used.
fn name_templates(writer: &mut Writer<'_>) -> Result<(), Error> {
    let mut used = HashMap::<AgentId, Vec<String>>::new();
    for found in writer.store.scan_keys(rows::QUOTAS, None) {
        if let Some((sponsor, template)) = rows::agent_and_name(&found?.0[rows::QUOTAS.len()..]) {
            used.entry(sponsor).or_default().push(template.to_owned());
        }
    }
    for found in writer.store.scan(rows::AGENTS, None) {
        let (key, row) = found?;
        let row: AgentRow = rows::decode(&row)?;
        if let Some(templates) = row.sponsor.and_then(|sponsor| used.get(&sponsor)).cloned() {
            writer.write(&key, Some(AgentRow { templates, ..row }))?;
        }
    }
    Ok(())
}

fn sum_up_state(writer: &mut Writer<'_>) -> Result<(), Error> {
    // An agent's own keys lie together.
    let mut keys = writer.store.scan_keys(rows::STATE, None).peekable();
    let mut sum = 0;
    while let Some((key, bytes)) = keys.next().transpose()? {
        let Some(agent) = rows::agent_in_state(&key) else { continue };
        sum += state_size::weight(&key, bytes);
        if !matches!(keys.peek(), Some(Ok((next, _))) if rows::agent_in_state(next) == Some(agent))
        {
            writer.write(&rows::state_bytes(agent), Some(std::mem::take(&mut sum)))?;
        }
    }
    let mut in_sessions = HashMap::<AgentId, i64>::new();
    for found in writer.store.scan_keys(rows::SESSION_STATE, None) {
        let (key, bytes) = found?;
        if let Some(agent) = rows::agent_in_session_state(&key) {
            *in_sessions.entry(agent).or_default() += state_size::weight(&key, bytes);
        }
    }
    in_sessions
        .into_iter()
        .try_for_each(|(agent, sum)| writer.write(&rows::session_state_bytes(agent), Some(sum)))
}

/// Profiles now have the inclusion proof and the limits on delegation that their documents state,
/// and no tier that their Genesis does not.
fn read_documents_again(writer: &mut Writer<'_>) -> Result<(), Error> {
    const NEW_FIELDS: [&str; 3] =
        ["log_inclusion_proof", "delegation_permitted", "max_delegation_depth"];
    for found in writer.store.scan(rows::DOCUMENTS, None) {
        let (key, documents) = found?;
        let Documents { genesis, identity } = rows::decode(&documents)?;
        // Checking signatures takes long, and most documents are not affected.
        let is_stated = |field: &&str| genesis.contains(field) || identity.contains(field);
        let is_affected = NEW_FIELDS.iter().any(is_stated)
            || !["trust_tier", "verification_path"].iter().all(|field| genesis.contains(field));
        let id = key[rows::DOCUMENTS.len()..].first_chunk().copied().map(AgentId);
        let Some(id) = id.filter(|_| is_affected) else { continue };
        let mut row: AgentRow = rows::expect(writer.store, &rows::agent(id))?;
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
        writer.write(&rows::agent(id), Some(row))?;
    }
    Ok(())
}

struct Writer<'a> {
    store: &'a Store,
    batch: Batch,
    writes: usize,
}

impl Writer<'_> {
    /// `None` removes.
    fn write(&mut self, key: &[u8], row: Option<impl Serialize>) -> Result<(), Error> {
        match row {
            Some(row) => rows::put(&mut self.batch, key, &row),
            None => self.batch.delete(key),
        }
        self.writes += 1;
        if self.writes.is_multiple_of(WRITES_PER_BATCH) {
            self.store.commit(std::mem::take(&mut self.batch))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TestHost;

    /// No fixture has an agent from a template.
    #[test]
    fn an_agent_from_a_template_gets_those_that_its_sponsor_has_used() {
        let test_host = TestHost::builder().grant("made", "").start();
        let store = &test_host.host().store;
        let sponsor = test_host.id("operator");
        let key = rows::agent(test_host.id("made"));
        let row = AgentRow { sponsor: Some(sponsor), ..rows::expect(store, &key).unwrap() };
        let mut batch = Batch::default();
        rows::put(&mut batch, &key, &row);
        rows::put(&mut batch, &rows::quota(sponsor, "diary"), &1);
        rows::put(&mut batch, &rows::quota(AgentId::of("another"), "ledger"), &1);
        batch.delete(rows::VERSION);
        store.commit(batch).unwrap();
        run(store).unwrap();
        assert_eq!(rows::expect::<AgentRow>(store, &key).unwrap().templates, ["diary"]);
    }
}
