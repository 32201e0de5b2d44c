//! A rotated key reaches every node. The command that rotates it first puts it in the database, sealed, and
//! each node stages it from there. A follower puts it into service once its store names it.
//! The secret that a revocation of tokens makes takes the same way.

use std::sync::Arc;

use agtp_core::{
    error::Error,
    files::{Deployment, TokenKind},
    rows::{HOST_ROW, Rows},
};
use agtp_model::{PublicKey, SecretKey};
use agtp_storage::Store;

pub(crate) const SIGNING: &str = "signing";
pub(crate) const REGISTRAR: &str = "registrar";

type SharedKeys = [(String, Vec<u8>)];

pub(crate) fn purpose_of(kind: TokenKind) -> &'static str {
    match kind {
        TokenKind::Console => "console tokens",
        TokenKind::Gateway => "gateway tokens",
    }
}

fn adopt_token_secrets(deployment: &Deployment, shared: &SharedKeys) -> Result<(), Error> {
    [TokenKind::Console, TokenKind::Gateway].into_iter().try_for_each(|kind| {
        let newest = shared.iter().rfind(|(purpose, _)| purpose == purpose_of(kind));
        newest.map_or(Ok(()), |(_, secret)| deployment.put_token_secret(kind, secret))
    })
}

/// For a leader, which finishes its own rotations.
pub(crate) fn stage_shared_keys(deployment: &Deployment, shared: &SharedKeys) -> Result<(), Error> {
    adopt_token_secrets(deployment, shared)?;
    let is_new = |key: &SecretKey, present: SecretKey| key.public_key() != present.public_key();
    if let Some(key) = keys_for(SIGNING, shared).last()
        && is_new(&key, deployment.signing_key()?)
    {
        deployment.put_staged_key(&key)?;
    }
    match keys_for(REGISTRAR, shared).last() {
        Some(key) if is_new(&key, deployment.registrar_key()?) => {
            deployment.put_staged_registrar(&key)
        }
        _ => Ok(()),
    }
}

/// For a store that has only what the database has committed.
pub(crate) fn adopt_keys(
    deployment: &Deployment,
    store: &Arc<Store>,
    shared: &SharedKeys,
) -> Result<(), Error> {
    adopt_token_secrets(deployment, shared)?;
    let Some(host) = Rows::of(store).get(&HOST_ROW.key(()))? else { return Ok(()) };
    let missing = |purpose, own: SecretKey, named: PublicKey| {
        keys_for(purpose, shared).find(|key| key.public_key() == named && own.public_key() != named)
    };
    if let Some(key) = missing(SIGNING, deployment.signing_key()?, host.signing_key) {
        deployment.put_staged_key(&key)?;
        deployment.finish_rotation(host.signing_key)?;
    }
    if let Some(key) = missing(REGISTRAR, deployment.registrar_key()?, host.registrar_key) {
        deployment.put_staged_registrar(&key)?;
        deployment.finish_registrar_rotation(&host.former_registrar_keys)?;
    }
    Ok(())
}

fn keys_for(purpose: &str, shared: &SharedKeys) -> impl Iterator<Item = SecretKey> {
    let own = shared.iter().filter(move |(its, _)| its == purpose);
    own.filter_map(|(_, pem)| SecretKey::from_pem(str::from_utf8(pem).ok()?).ok())
}
