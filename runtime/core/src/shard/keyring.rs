//! The host's signing key, and how it hands over to the next.
//!
//! A new key is first staged as a file. The old key's statement in the log is the moment of the
//! change, and the files follow it; if a crash comes between, the next start finishes the job.

use std::sync::Arc;

use agtp_client::Credentials;
use agtp_model::{AgentId, EventType, PublicKey, ScopeSet, SecretKey, Timestamp};
use agtp_storage::{Batch, Entry, Store};
use agtp_wire::signed::{Event, Jws, KeySet, Rotation, Signer};

use crate::{
    error::Error,
    rows::{AGENTS, AgentRow, HOST_ROW, HostRow, Rows, event_stream, next_link, rotation_stream},
};

/// The manifest and each export list them all.
const ROTATIONS_MAX: u64 = 1000;

/// The key that signs now, and those that signed before it.
pub struct Keyring {
    /// The host's own agent, whose key this is.
    pub(crate) host_id: AgentId,
    /// The key that signs now.
    pub signer: Signer,
    /// The same key under the id of the host's own agent, for session tokens.
    pub agent_signer: Signer,
    /// How that agent calls a peer.
    pub credentials: Credentials,
    /// Every key that the host has had, the newest first.
    pub all: KeySet,
    /// The oldest first.
    pub rotations: Vec<String>,
}

impl Keyring {
    /// The keyring of a store whose current key is `key`.
    pub fn open(store: &Store, agent: AgentId, key: &SecretKey) -> Result<Self, Error> {
        let stored =
            (1..).map_while(|sequence| store.entry(rotation_stream(agent), sequence).transpose());
        let rotations = stored.map(|found| {
            Ok(String::from_utf8_lossy(found?.1.bytes().map_or(&[], |bytes| bytes)).into_owned())
        });
        Ok(Self::new(agent, key, rotations.collect::<Result<_, Error>>()?))
    }

    /// Adds to `batch` the statement by which this key hands over to the next. Returns the keyring
    /// after that, and the row of the host's own agent, which must be committed with it.
    pub fn hand_over(
        &self,
        store: &Arc<Store>,
        next: &SecretKey,
        now: Timestamp,
        batch: &mut Batch,
    ) -> Result<(Self, AgentRow), Error> {
        let rows = Rows::of(store);
        let stream = rotation_stream(self.host_id);
        let public_key = next.public_key();
        let link @ (_, sequence) = next_link(store, stream)?;
        if self.all.contains(&public_key) || sequence > ROTATIONS_MAX {
            let cause = format!(
                "the staged key was used before, or this host has had its {ROTATIONS_MAX} keys; remove keys/signing.next.key"
            );
            return Err(Error::Refused(cause));
        }
        let rotation = Rotation::sign(self.host_id, (&self.signer, public_key), link, now);
        batch.append(Entry::new(stream, sequence, rotation.clone()));
        let host_row = HostRow { signing_key: public_key, ..rows.require(&HOST_ROW.key(()))? };
        HOST_ROW.key(()).put_in(batch, &host_row);
        let mut own = rows.require(&AGENTS.key(self.host_id))?;
        own.profile.public_key = Some(public_key);
        own.standing.updated_at = now;
        Ok((Self::new(self.host_id, next, [&self.rotations[..], &[rotation]].concat()), own))
    }

    /// Adds to `batch` the change of the host's registrar, and its event. Returns the host's new row.
    pub fn hand_over_registrar(
        &self,
        store: &Arc<Store>,
        next: PublicKey,
        (server_id, now): (&str, Timestamp),
        batch: &mut Batch,
    ) -> Result<HostRow, Error> {
        let mut row = Rows::of(store).require(&HOST_ROW.key(()))?;
        let former = std::mem::replace(&mut row.registrar_key, next);
        row.former_registrar_keys.push(former);
        HOST_ROW.key(()).put_in(batch, &row);
        let stream = event_stream(self.host_id);
        let mut event =
            Event::first(self.host_id, server_id, format!("key:{}", former.fingerprint()), now);
        (event.previous_audit_id, event.sequence) = next_link(store, stream)?;
        event.event_type = EventType::RegistrarRotated;
        event.previous_status = Some(event.new_status);
        event.public_key = Some(next);
        batch.append(Entry::new(stream, event.sequence, event.sign(&self.signer)));
        Ok(row)
    }

    fn new(agent: AgentId, key: &SecretKey, rotations: Vec<String>) -> Self {
        let outgoing = |jws: &String| {
            Jws::parse(jws).ok()?.unverified_payload().ok()?["previous_key"].as_str()?.parse().ok()
        };
        Self {
            host_id: agent,
            signer: Signer::new(key),
            agent_signer: Signer::named(key, &agent.to_string()),
            credentials: Credentials::signing(agent, ScopeSet::default(), key),
            all: std::iter::once(key.public_key())
                .chain(rotations.iter().rev().filter_map(outgoing))
                .collect(),
            rotations,
        }
    }
}
