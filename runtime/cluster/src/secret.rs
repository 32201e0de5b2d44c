//! The key that every node has in its folder. It seals what nodes pass on through the database, and
//! proves to the leader that a connection comes by another node.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
};

/// One cluster's secret.
#[derive(Clone)]
pub struct ClusterKey(hmac::Key);

impl ClusterKey {
    /// From 32 random bytes.
    pub fn new(secret: &[u8; 32]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    /// Tells this cluster's tables from another's.
    pub(crate) fn id(&self) -> Vec<u8> {
        self.derive(b"id").as_ref().to_vec()
    }

    /// Proves that a node has written this message.
    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        hmac::sign(&self.signing_key(), message).as_ref().to_vec()
    }

    /// Checks such a proof.
    pub fn verifies(&self, message: &[u8], proof: &[u8]) -> bool {
        hmac::verify(&self.signing_key(), message, proof).is_ok()
    }

    pub(crate) fn seal(&self, purpose: &str, secret: &[u8]) -> Option<Vec<u8>> {
        let nonce = rand::random::<[u8; NONCE_LEN]>();
        let mut sealed = secret.to_vec();
        let once = Nonce::assume_unique_for_key(nonce);
        self.sealing_key()?.seal_in_place_append_tag(once, Aad::from(purpose), &mut sealed).ok()?;
        Some([&nonce[..], &sealed].concat())
    }

    pub(crate) fn open(&self, purpose: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = sealed.split_first_chunk()?;
        let once = Nonce::assume_unique_for_key(*nonce);
        let mut sealed = sealed.to_vec();
        Some(
            self.sealing_key()?.open_in_place(once, Aad::from(purpose), &mut sealed).ok()?.to_vec(),
        )
    }

    fn signing_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.derive(b"sign").as_ref())
    }

    fn sealing_key(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, self.derive(b"seal").as_ref()).ok().map(LessSafeKey::new)
    }

    fn derive(&self, purpose: &[u8]) -> hmac::Tag {
        hmac::sign(&self.0, purpose)
    }
}
