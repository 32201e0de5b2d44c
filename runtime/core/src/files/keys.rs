//! The files in `keys/`.

use std::path::Path;

use agtp_model::{PublicKey, SecretKey};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use super::{Deployment, text};
use crate::error::Error;

impl Deployment {
    /// The key that signs records, checked against the public half that auditors are given.
    pub fn signing_key(&self) -> Result<SecretKey, Error> {
        let path = self.key_file("signing.key");
        let key = read_secret(&path)?;
        let public = self.signing_public_key()?;
        // A rotation that was cut short has moved signing.pub on already.
        let key = self.staged_key()?.filter(|staged| staged.public_key() == public).unwrap_or(key);
        if key.public_key() != public {
            return Err(Error::file(
                &path,
                "it does not match signing.pub; restore the pair from a copy",
            ));
        }
        Ok(key)
    }

    /// The key that witnesses check checkpoints with. It is made when it is first needed.
    pub fn log_key(&self) -> Result<SecretKey, Error> {
        let path = self.key_file("log.key");
        if !path.exists() {
            text::create(&path, &SecretKey::generate().to_pem(), text::PRIVATE)?;
        }
        read_secret(&path)
    }

    pub(crate) fn tls_identity(
        &self,
    ) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), Error> {
        let chain = CertificateDer::pem_slice_iter(self.tls_certificate()?.as_bytes())
            .collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| {
            Error::file(
                &self.key_file("tls.crt"),
                "it holds no certificate; put the host's there, as PEM",
            )
        })?;
        let path = self.key_file("tls.key");
        let key = PrivateKeyDer::from_pem_slice(read(&path)?.as_bytes()).map_err(|_| {
            Error::file(
                &path,
                "it holds no private key; put that of tls.crt there, as unencrypted PEM",
            )
        })?;
        Ok((chain, key))
    }

    /// Makes the pair if both halves are missing, and returns whether it did.
    pub(crate) fn create_tls_keys(&self) -> Result<bool, Error> {
        let [certificate, key] = ["tls.crt", "tls.key"].map(|name| self.key_file(name));
        if certificate.exists() || key.exists() {
            return Ok(false);
        }
        let names = ["localhost", "127.0.0.1", "::1"].map(String::from);
        let made = rcgen::CertificateParams::new(names).and_then(|mut terms| {
            terms.distinguished_name.push(rcgen::DnType::CommonName, "agtp-host on localhost");
            let pair = rcgen::KeyPair::generate()?;
            Ok((terms.self_signed(&pair)?, pair))
        });
        let (signed, pair) = made
            .map_err(|cause| Error::Refused(format!("cannot make a TLS certificate: {cause}")))?;
        text::create(&key, &pair.serialize_pem(), text::PRIVATE)?;
        text::create(&certificate, &signed.pem(), text::PUBLIC).map(|()| true)
    }

    /// Makes those that are missing, and returns whether any was. A public key that has lost its
    /// private half gets no other.
    pub(crate) fn create_signing_keys(&self) -> Result<bool, Error> {
        let [registrar, signing, public] =
            ["registrar.key", "signing.key", "signing.pub"].map(|name| self.key_file(name));
        let lacks_registrar = !registrar.exists();
        let lacks_public = !public.exists();
        if lacks_registrar {
            text::create(&registrar, &SecretKey::generate().to_pem(), text::PRIVATE)?;
        }
        if lacks_public {
            if !signing.exists() {
                text::create(&signing, &SecretKey::generate().to_pem(), text::PRIVATE)?;
            }
            text::create(&public, &read_secret(&signing)?.public_key().to_pem(), text::PUBLIC)?;
        }
        self.log_key()?;
        Ok(lacks_registrar || lacks_public)
    }
}

/// PEM text, without the spaces that editors leave round its lines.
pub fn read(path: &Path) -> Result<String, Error> {
    if !path.exists() {
        return Err(Error::file(
            path,
            "this key file is missing; restore it from a copy, or have `agtp-host init DIR` make those of keys/ that the folder never had",
        ));
    }
    Ok(text::read_text(path)?.lines().flat_map(|line| [line.trim(), "\n"]).collect())
}

pub(super) fn read_secret(path: &Path) -> Result<SecretKey, Error> {
    SecretKey::from_pem(&read(path)?)
        .map_err(|cause| Error::file(path, format!("it is {cause}; restore it from a copy")))
}

pub(crate) fn read_public(path: &Path) -> Result<PublicKey, Error> {
    read(path)?.parse().map_err(|cause| Error::file(path, format!("it is {cause}")))
}
