//! A transaction that changes agents, tenants, the setup or a key of the host. No other runs meanwhile.

use std::sync::Arc;

use agtp_model::{PublicKey, SecretKey};

use super::{Shard, keyring::Keyring, transaction::Transaction};
use crate::{
    directory::DirectoryChanges,
    error::{Error, StoreError},
    rows::{AGENTS, HOST_ROW},
};

/// Dropping it discards it.
pub struct DirectoryEdit<'a> {
    /// For the rows and events that commit with the changes.
    pub tx: Transaction<'a>,
    /// The agents and the setup to put into service. No request sees one without the other.
    pub changes: DirectoryChanges,
    shard: &'a Shard,
    keyring: Option<Keyring>,
    registrar: Option<SecretKey>,
}

impl Shard {
    /// Waits for the transactions that are under way, and begins an edit.
    pub fn edit_directory(&self) -> DirectoryEdit<'_> {
        let tx = Transaction::new(self, self.directory.exclusive_view());
        DirectoryEdit {
            tx,
            changes: DirectoryChanges::default(),
            shard: self,
            keyring: None,
            registrar: None,
        }
    }

    /// Hands over to the staged key, which must be the one named. No seal runs meanwhile, so the
    /// log has nothing by the old key after the rotation, and nothing by the new one before it.
    pub fn rotate_key(&self, named: PublicKey) -> Result<(), Error> {
        let deployment = self.node.deployment();
        let mut edit = self.edit_directory();
        let old = self.keyring();
        if old.signer.public_key() != named {
            let next = deployment.staged_key()?.filter(|staged| staged.public_key() == named);
            let next = next.ok_or_else(|| {
                Error::Refused(
                    "that key is not staged; run `agtp-host key rotate` on the host's folder"
                        .to_owned(),
                )
            })?;
            let now = edit.tx.now;
            let (keyring, own) = old.hand_over(&self.store, &next, now, edit.tx.batch())?;
            edit.changes.agents.push(own);
            edit.keyring = Some(keyring);
        }
        edit.commit()?;
        self.barrier().wait()?;
        deployment.finish_rotation(named)
    }

    /// Hands the registrar over to the staged key, which must be the one named. It can be repeated.
    pub fn rotate_registrar(&self, named: PublicKey) -> Result<(), Error> {
        let deployment = self.node.deployment();
        let mut edit = self.edit_directory();
        let next = deployment.staged_registrar()?.filter(|staged| staged.public_key() == named);
        let next = next.ok_or_else(|| {
            Error::Refused("that key is not staged; run `agtp-host key rotate --registrar` on the host's folder".to_owned())
        })?;
        let mut host = self.rows.require(&HOST_ROW.key(()))?;
        if host.registrar_key != named {
            let when = (self.node.server_id(), edit.tx.now);
            host = self.keyring().hand_over_registrar(&self.store, named, when, edit.tx.batch())?;
            // So that every agent is read again with its new issuer, and the manifest is made again.
            edit.changes.setup = Some((self.setup(), edit.tx.view.revision().setup));
            edit.changes.agents.push(self.rows.require(&AGENTS.key(host.agent_id))?);
            edit.registrar = Some(next);
        }
        edit.commit()?;
        self.barrier().wait()?;
        deployment.finish_registrar_rotation(&host.former_registrar_keys)
    }
}

impl DirectoryEdit<'_> {
    /// Commits, and raises the manifest's revision if that has changed.
    pub fn commit(self) -> Result<(), StoreError> {
        let Self { mut tx, changes, shard, keyring, registrar } = self;
        let revision = changes.stage(shard.rows(), tx.now, tx.batch())?;
        if tx.is_empty() {
            tx.view.publish(changes, revision);
            return Ok(());
        }
        tx.commit_and(|view| {
            if let Some(key) = registrar {
                view.setup().registrars.write().push(key.public_key());
                shard.node.set_registrar(key);
            }
            view.publish(changes, revision);
            if let Some(keyring) = keyring {
                *shard.keyring.write() = Arc::new(keyring);
            }
        })?;
        Ok(())
    }
}
