//! The registrar's keys, past and present. What a former key issued still counts as the host's own,
//! but that key can issue and authorize nothing more.

use std::fs;

use agtp_model::{PublicKey, SecretKey};

use super::{Config, Deployment, keys, text};
use crate::error::Error;

/// One public key to a line, the oldest first.
pub const FORMER_REGISTRARS_FILE: &str = "registrar.former.pub";
const STAGED: &str = "registrar.next.key";

impl Deployment {
    /// The keys that its registrar has had before the present one, the oldest first.
    pub fn former_registrars(&self) -> Result<Vec<PublicKey>, Error> {
        let path = self.key_file(FORMER_REGISTRARS_FILE);
        let text = if path.exists() { text::read_text(&path)? } else { String::new() };
        let damaged =
            |cause| Error::file(&path, format!("a line is {cause}; restore it from a copy"));
        text.split_whitespace().map(|line| line.parse().map_err(damaged)).collect()
    }

    /// How a host with these settings names itself. A rotation of the registrar does not change that.
    pub fn server_id_with(&self, config: &Config) -> Result<String, Error> {
        let first = match self.former_registrars()?.first() {
            Some(first) => *first,
            None => self.registrar_key()?.public_key(),
        };
        Ok(config.server_id(&first))
    }

    /// The registrar's next key, if a rotation has begun.
    pub fn staged_registrar(&self) -> Result<Option<SecretKey>, Error> {
        let path = self.key_file(STAGED);
        path.exists().then(|| keys::read_secret(&path)).transpose()
    }

    /// Makes that key, unless one is waiting already.
    pub fn stage_registrar(&self) -> Result<PublicKey, Error> {
        if let Some(staged) = self.staged_registrar()? {
            return Ok(staged.public_key());
        }
        let key = SecretKey::generate();
        self.put_staged_registrar(&key).map(|()| key.public_key())
    }

    /// Stages this key, in place of any other.
    pub fn put_staged_registrar(&self, key: &SecretKey) -> Result<(), Error> {
        text::replace(&self.key_file(STAGED), &key.to_pem(), text::PRIVATE)
    }

    /// Once the store names the staged key: puts that in the old one's place. It can be repeated.
    pub fn finish_registrar_rotation(&self, former: &[PublicKey]) -> Result<(), Error> {
        let lines = String::from_iter(former.iter().map(|key| format!("{key}\n")));
        text::replace(&self.key_file(FORMER_REGISTRARS_FILE), &lines, text::PUBLIC)?;
        let path = self.key_file("registrar.key");
        fs::rename(self.key_file(STAGED), &path).map_err(|cause| Error::unwritable(&path, &cause))
    }
}
