//! Compaction and work with keys while no host is running.

use std::sync::Arc;

use agtp_agent::hosting::Clock;
use agtp_core::{
    error::Error,
    files::Deployment,
    rows::{AGENTS, HOST_ROW, HostRow, Rows, StoredRows},
    shard::{Keyring, LogIdentity},
};
use agtp_features::operate::Compacted;
use agtp_storage::{Batch, Options, Store};
use agtp_wire::log::VerifierKey;

use super::preflight::check_keys;

/// Compacts the store. A running host is asked by `OPTIMIZE /store` instead.
pub fn compact_at_rest(deployment: &Deployment) -> Result<Compacted, Error> {
    let data = deployment.data();
    if !Store::exists(&data) {
        let cause = "this deployment has no store yet, so there is nothing to compact";
        return Err(Error::Refused(cause.to_owned()));
    }
    let store = Store::open(&data, Options::default())?;
    Ok(Compacted::measure(&data, || {
        Ok(store.compact().map(|()| store.state_size().live_bytes)?)
    })?)
}

/// Stages a new signing key, and hands over to it. A running host is asked by ROTATE instead.
pub fn rotate_key_at_rest(deployment: &Deployment) -> Result<(), Error> {
    let (store, host) = open_served(deployment)?;
    let rows = Rows::of(&store);
    deployment.finish_rotation(host.signing_key)?;
    let old_key = deployment.signing_key()?;
    deployment.registrar_key()?;
    check_keys(deployment, StoredRows::Open(&rows))?;
    let public_key = deployment.stage_key()?;
    let next = deployment
        .staged_key()?
        .ok_or_else(|| Error::Refused("the staged key has gone; try again".to_owned()))?;
    let mut batch = Batch::default();
    let keyring = Keyring::open(&store, host.agent_id, &old_key)?;
    let (_, own) = keyring.hand_over(&store, &next, Clock::default().now(), &mut batch)?;
    AGENTS.key(host.agent_id).put_in(&mut batch, &own);
    store.commit(batch)?.wait()?;
    deployment.finish_rotation(public_key)
}

/// The same for the registrar's key. It also finishes a rotation that was cut short.
pub fn rotate_registrar_at_rest(deployment: &Deployment) -> Result<(), Error> {
    let (store, mut host) = open_served(deployment)?;
    if deployment.staged_registrar()?.is_none_or(|staged| staged.public_key() != host.registrar_key)
    {
        deployment.finish_rotation(host.signing_key)?;
        let when = (&*deployment.server_id()?, Clock::default().now());
        check_keys(deployment, StoredRows::Open(&Rows::of(&store)))?;
        let keyring = Keyring::open(&store, host.agent_id, &deployment.signing_key()?)?;
        let mut batch = Batch::default();
        host =
            keyring.hand_over_registrar(&store, deployment.stage_registrar()?, when, &mut batch)?;
        store.commit(batch)?.wait()?;
    }
    deployment.finish_registrar_rotation(&host.former_registrar_keys)
}

/// The key that witnesses are given. A running host is asked by INSPECT instead.
pub fn log_vkey_at_rest(deployment: &Deployment) -> Result<Option<VerifierKey>, Error> {
    let data = deployment.data();
    let store = Store::exists(&data).then(|| Store::open(&data, Options::default())).transpose()?;
    let rows = store.map(|store| Rows::of(&Arc::new(store)));
    let key = deployment.log_key()?;
    Ok(LogIdentity::new(&deployment.server_id()?, rows.as_ref(), Some(&key))?.verifier_key())
}

fn open_served(deployment: &Deployment) -> Result<(Arc<Store>, HostRow), Error> {
    let never_ran = || {
        Error::Refused("this deployment has signed nothing yet, so there is no history to carry over; serve it first".to_owned())
    };
    if !Store::exists(&deployment.data()) {
        return Err(never_ran());
    }
    let store = Arc::new(Store::open(&deployment.data(), Options::default())?);
    let host = Rows::of(&store).get(&HOST_ROW.key(()))?.ok_or_else(never_ran)?;
    Ok((store, host))
}
