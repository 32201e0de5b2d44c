//! Tenants' secrets are stored under AES-256-GCM, with a key that is a file like the host's others. So
//! the store, or a backup without keys, gives none away.

use std::collections::BTreeMap;

use agtp_model::{AgentId, Timestamp, base64url};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use parking_lot::Mutex;

use crate::{
    error::Error,
    files::{Deployment, read_text, replace_file},
    rows::{SealedSecret, TenantRow},
};

/// In `keys/`. It is made with the first secret, or by `cluster init`.
pub const SECRETS_KEY_FILE: &str = "secrets.key";

/// Makes the key, unless the folder has it.
pub fn create_secrets_key(deployment: &Deployment) -> Result<(), Error> {
    static MAKING_KEY: Mutex<()> = Mutex::new(());
    let path = deployment.key_file(SECRETS_KEY_FILE);
    let _alone = MAKING_KEY.lock();
    if !path.exists() {
        replace_file(
            &path,
            &format!("{}\n", base64url::encode(rand::random::<[u8; 32]>())),
            0o600,
        )?;
    }
    Ok(())
}

/// Encrypts a value, so that it opens only as this tenant's secret of this name.
pub fn seal_secret(
    deployment: &Deployment,
    (tenant, name): (AgentId, &str),
    value: &str,
    now: Timestamp,
) -> Result<SealedSecret, Error> {
    create_secrets_key(deployment)?;
    let nonce: [u8; 12] = rand::random();
    let mut sealed = value.as_bytes().to_vec();
    read_key(deployment)?
        .seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            place(tenant, name),
            &mut sealed,
        )
        .map_err(|_| Error::Refused("the secret could not be encrypted".to_owned()))?;
    Ok(SealedSecret { nonce, ciphertext: sealed.into(), set_at: now })
}

/// All of a tenant's secrets, by name.
pub(super) fn open_secrets(
    deployment: &Deployment,
    tenant: &TenantRow,
) -> Result<BTreeMap<String, String>, Error> {
    let key = if tenant.secrets.is_empty() { None } else { read_key(deployment).ok() };
    let open = |name: &str, secret: &SealedSecret| {
        let mut bytes = secret.ciphertext.to_vec();
        let nonce = Nonce::assume_unique_for_key(secret.nonce);
        let value = key.as_ref()?.open_in_place(nonce, place(tenant.id, name), &mut bytes).ok()?;
        String::from_utf8(value.to_vec()).ok()
    };
    let opened = tenant.secrets.iter().map(|(name, secret)| {
        let value = open(name, secret).ok_or_else(|| {
            Error::Refused(format!(
                "the secret {name} cannot be decrypted; set it again, or have the operator restore keys/{SECRETS_KEY_FILE} and reload"
            ))
        });
        Ok((name.clone(), value?))
    });
    opened.collect()
}

fn place(tenant: AgentId, name: &str) -> Aad<Vec<u8>> {
    Aad::from([&tenant.0, name.as_bytes()].concat())
}

fn read_key(deployment: &Deployment) -> Result<LessSafeKey, Error> {
    let path = deployment.key_file(SECRETS_KEY_FILE);
    let bytes = base64url::decode(read_text(&path)?.trim());
    let key = bytes.and_then(|bytes| UnboundKey::new(&AES_256_GCM, &bytes).ok());
    key.map(LessSafeKey::new)
        .ok_or_else(|| Error::file(&path, "it is damaged; restore it from a copy"))
}
