//! The signatures on a host's own documents: manifest, Namespace and status.

use agtp_model::{Invalid, Timestamp, base64url, canonical};
use serde_json::{Value, json};

use super::{Jws, KeySet, Signer};

/// How old a Namespace Document may be. An older one could hide a revocation.
pub const NAMESPACE_FRESH_SECONDS: i64 = 300;

const MANIFEST_SIGNATURE: &str = "manifest_signature";
const SIGNATURE: &str = "signature";

/// Adds `manifest_signature`: a JWS whose payload is the canonical manifest without that field.
pub fn sign_manifest(manifest: Value, signer: &Signer) -> Value {
    let jws = signer.sign(&canonical::to_bytes(&manifest));
    with(manifest, MANIFEST_SIGNATURE, jws.into())
}

/// Checks a manifest's signature against `keys`.
pub fn verify_manifest(manifest: &Value, keys: &KeySet) -> Result<(), Invalid> {
    let jws = Jws::parse(manifest[MANIFEST_SIGNATURE].as_str().ok_or_else(unsigned)?)?;
    jws.check_signature(keys.named(jws.key_id())?)?;
    if jws.payload != canonical_without(manifest, MANIFEST_SIGNATURE) {
        return Err(altered());
    }
    Ok(())
}

/// Adds `signature`, over the canonical document without that field.
pub fn sign_document(document: Value, signer: &Signer) -> Value {
    let value = base64url::encode(signer.sign_bare(&canonical::to_bytes(&document)));
    with(
        document,
        SIGNATURE,
        json!({"algorithm": "EdDSA", "key_id": signer.public_key().key_id(), "value": value}),
    )
}

/// Checks what [`sign_document`] added.
pub fn verify_document(document: &Value, keys: &KeySet) -> Result<(), Invalid> {
    let signature = &document[SIGNATURE];
    let value = signature["value"].as_str().filter(|_| signature["algorithm"] == "EdDSA");
    let value = value.and_then(base64url::decode).ok_or_else(unsigned)?;
    let key = keys.named(signature["key_id"].as_str())?;
    if key.verifies(&canonical_without(document, SIGNATURE), &value) {
        Ok(())
    } else {
        Err(altered())
    }
}

/// Checks that a Namespace Document is signed by one of `keys`, and fresh.
pub fn verify_namespace(document: &Value, keys: &KeySet, now: Timestamp) -> Result<(), Invalid> {
    verify_document(document, keys)?;
    if document["document_type"] != "agtp-namespace" {
        return Err(Invalid::new("it is another kind of document"));
    }
    let generated_at: Timestamp = document["generated_at"].as_str().unwrap_or_default().parse()?;
    if (now.unix_seconds() - generated_at.unix_seconds()).abs() > NAMESPACE_FRESH_SECONDS {
        return Err(Invalid::new(format!(
            "it is stale, made at {generated_at}; ask again, and check both clocks"
        )));
    }
    Ok(())
}

fn with(mut document: Value, field: &str, value: Value) -> Value {
    if let Some(fields) = document.as_object_mut() {
        fields.insert(field.to_owned(), value);
    }
    document
}

fn canonical_without(document: &Value, field: &str) -> Vec<u8> {
    let mut document = document.clone();
    if let Some(fields) = document.as_object_mut() {
        fields.remove(field);
    }
    canonical::to_bytes(&document)
}

fn unsigned() -> Invalid {
    Invalid::new("it has no EdDSA signature")
}

fn altered() -> Invalid {
    Invalid::new("its signature does not match its content")
}
