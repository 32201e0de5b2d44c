//! The host's signing key, and how it hands over to the next.
//!
//! A new key is first staged as a file. The old key's statement in the log is the moment of the
//! change, and the files follow it; if a crash comes between, the next start finishes the job.

use agtp_client::Credentials;
use agtp_model::{AgentId, AuditId, PublicKey, ScopeSet, SecretKey, Timestamp};
use agtp_storage::{Batch, Entry, Options, Store};
use agtp_wire::signed::{Jws, KeySet, Rotation, Signer};

use crate::{
    Deployment, Error,
    host::Host,
    ledger::next_link,
    rows::{self, AgentRow, HostRow},
};

/// The manifest and each export list them all.
const ROTATIONS_MAX: u64 = 1000;

pub(crate) struct Keyring {
    pub(crate) signer: Signer,
    /// The same key under the id of the host's own agent, for session tokens.
    pub(crate) agent_signer: Signer,
    /// How that agent calls a peer.
    pub(crate) credentials: Credentials,
    /// Every key that the host has had, the newest first.
    pub(crate) all: KeySet,
    /// The oldest first.
    pub(crate) rotations: Vec<String>,
}

impl Keyring {
    pub(crate) fn open(store: &Store, agent: AgentId, key: &SecretKey) -> Result<Self, Error> {
        let stored =
            (1..).map_while(|sequence| store.entry(rows::rotations(agent), sequence).transpose());
        let rotations = stored.map(|found| {
            Ok(String::from_utf8_lossy(found?.1.bytes().map_or(&[], |bytes| bytes)).into_owned())
        });
        Ok(Self::new(agent, key, rotations.collect::<Result<_, Error>>()?))
    }

    fn new(agent: AgentId, key: &SecretKey, rotations: Vec<String>) -> Self {
        let outgoing = |jws: &String| {
            Jws::parse(jws).ok()?.unverified_payload().ok()?["previous_key"].as_str()?.parse().ok()
        };
        Self {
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

impl Host {
    /// Hands over to the staged key, which must be the one named. No seal runs meanwhile, so the
    /// log has nothing by the old key after the rotation, and nothing by the new one before it.
    pub(crate) fn rotate_key(&self, named: PublicKey) -> Result<(), Error> {
        let (edit, old) = (self.directory.edit(), self.keys());
        if old.signer.public_key() == named {
            drop(edit);
        } else {
            let next = self.deployment.staged_key()?.filter(|staged| staged.public_key() == named);
            let next = next.ok_or_else(|| {
                Error::Refused(
                    "that key is not staged; run `agtp-host key rotate` on the host's folder"
                        .to_owned(),
                )
            })?;
            let (batch, own, rotation) = hand_over(&self.store, &old, named, self.clock.now())?;
            let keyring =
                Keyring::new(self.agent_id, &next, [&old.rotations[..], &[rotation]].concat());
            edit.commit_and(&[own], batch, || *self.keyring.write() = keyring.into())?;
        }
        self.store.barrier().wait()?;
        self.deployment.finish_rotation(named)
    }
}

impl Deployment {
    /// Hands over to the staged key while no host is running. A running one is asked by ROTATE.
    pub fn rotate_key_at_rest(&self) -> Result<(), Error> {
        let never_ran = || {
            Error::Refused("this deployment has signed nothing yet, so there is no history to carry over; serve it first".to_owned())
        };
        let store =
            Store::exists(&self.data()).then(|| Store::open(&self.data(), Options::default()));
        let store = store.ok_or_else(never_ran)??;
        let row: HostRow = rows::get(&store, rows::HOST)?.ok_or_else(never_ran)?;
        self.finish_rotation(row.signing_key)?;
        let old = self.signing_key()?;
        self.registrar_key()?;
        crate::setup::check_keys(self, &store)?;
        let next = self.stage_key()?;
        let (mut batch, own, _) =
            hand_over(&store, &Keyring::open(&store, row.agent_id, &old)?, next, Timestamp::now())?;
        rows::put(&mut batch, &rows::agent(row.agent_id), &own);
        store.commit(batch)?.wait()?;
        self.finish_rotation(next)
    }
}

/// Returns the batch, the row of the host's own agent that goes with it, and the statement.
fn hand_over(
    store: &Store,
    old: &Keyring,
    next: PublicKey,
    now: Timestamp,
) -> Result<(Batch, AgentRow, String), Error> {
    let mut row: HostRow = rows::expect(store, rows::HOST)?;
    let (stream, mut batch) = (rows::rotations(row.agent_id), Batch::default());
    let link @ (_, sequence): (AuditId, u64) = next_link(store, stream)?;
    if old.all.contains(&next) || sequence > ROTATIONS_MAX {
        let cause = format!(
            "the staged key was used before, or this host has had its {ROTATIONS_MAX} keys; remove keys/signing.next.key"
        );
        return Err(Error::Refused(cause));
    }
    let rotation = Rotation::sign(row.agent_id, (&old.signer, next), link, now);
    batch.append(Entry::new(stream, sequence, rotation.clone()));
    row.signing_key = next;
    rows::put(&mut batch, rows::HOST, &row);
    let mut own: AgentRow = rows::expect(store, &rows::agent(row.agent_id))?;
    (own.profile.public_key, own.standing.updated_at) = (Some(next), now);
    Ok((batch, own, rotation))
}
