//! The key files of a rotation. Each step can be repeated.

use std::fs;

use agtp_model::{PublicKey, SecretKey};

use super::{Deployment, keys, text};
use crate::error::Error;

const STAGED: &str = "signing.next.key";
const FIRST: &str = "signing.first.pub";

impl Deployment {
    /// The first key that the host signed with, from which all its history can be verified.
    pub fn first_signing_public_key(&self) -> Result<PublicKey, Error> {
        let path = self.key_file(FIRST);
        if path.exists() { keys::read_public(&path) } else { self.signing_public_key() }
    }

    /// Makes the key that is to come next, unless one is waiting already.
    pub fn stage_key(&self) -> Result<PublicKey, Error> {
        if let Some(staged) = self.staged_key()? {
            return Ok(staged.public_key());
        }
        let key = SecretKey::generate();
        self.put_staged_key(&key).map(|()| key.public_key())
    }

    /// Stages this key, in place of any other.
    pub fn put_staged_key(&self, key: &SecretKey) -> Result<(), Error> {
        text::replace(&self.key_file(STAGED), &key.to_pem(), text::PRIVATE)
    }

    /// The next signing key, if a rotation has begun.
    pub fn staged_key(&self) -> Result<Option<SecretKey>, Error> {
        let path = self.key_file(STAGED);
        path.exists().then(|| keys::read_secret(&path)).transpose()
    }

    /// Puts the staged key in the old one's place, if it is the one that the store now names.
    pub fn finish_rotation(&self, current: PublicKey) -> Result<(), Error> {
        if self.staged_key()?.is_none_or(|staged| staged.public_key() != current) {
            return Ok(());
        }
        text::replace(
            &self.key_file(FIRST),
            &self.first_signing_public_key()?.to_pem(),
            text::PUBLIC,
        )?;
        text::replace(&self.key_file("signing.pub"), &current.to_pem(), text::PUBLIC)?;
        let path = self.key_file("signing.key");
        fs::rename(self.key_file(STAGED), &path).map_err(|cause| Error::unwritable(&path, &cause))
    }
}
