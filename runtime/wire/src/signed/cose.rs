//! COSE_Sign1 with EdDSA, round a JSON payload.

use agtp_model::Invalid;
use ciborium::Value;

use super::Signer;

const TAG: u64 = 18;
const ALGORITHM: i64 = 1;
const CRITICAL: i64 = 2;
const KEY_ID: i64 = 4;
const TYPE: i64 = 16;
const EDDSA: i64 = -8;
const DEPTH_MAX: usize = 16;

/// The parts of a COSE_Sign1 that is well formed, and not yet believed.
pub(super) struct Sign1 {
    pub(super) key_id: String,
    pub(super) signed: Vec<u8>,
    pub(super) payload: Vec<u8>,
    pub(super) signature: Vec<u8>,
}

/// The labels rise, so the encoding is the deterministic one.
pub(super) fn sign(payload: &[u8], signer: &Signer) -> Vec<u8> {
    let protected = encode(&Value::Map(vec![
        (ALGORITHM.into(), EDDSA.into()),
        (KEY_ID.into(), signer.public_key().key_id().as_bytes().into()),
        (TYPE.into(), "application/agtp-lifecycle+json".into()),
    ]));
    let signature = signer.sign_bare(&to_be_signed(&protected, payload));
    let parts =
        vec![protected.into(), Value::Map(Vec::new()), payload.into(), signature.as_ref().into()];
    encode(&Value::Tag(TAG, Box::new(Value::Array(parts))))
}

pub(super) fn parse(bytes: &[u8]) -> Result<Sign1, Invalid> {
    let read = || {
        let parts = match decode(bytes)? {
            Value::Tag(TAG, tagged) => *tagged,
            untagged => untagged,
        };
        let [
            Value::Bytes(protected),
            Value::Map(_),
            Value::Bytes(payload),
            Value::Bytes(signature),
        ] = <[Value; 4]>::try_from(parts.into_array().ok()?).ok()?
        else {
            return None;
        };
        let header = decode(&protected)?.into_map().ok()?;
        let field = |label: i64| {
            header.iter().find(|(key, _)| *key == label.into()).map(|(_, value)| value)
        };
        // The reference implementation writes it as text.
        let key_id = match field(KEY_ID)? {
            Value::Text(text) => text.clone(),
            other => String::from_utf8(other.as_bytes()?.clone()).ok()?,
        };
        (*field(ALGORITHM)? == EDDSA.into() && field(CRITICAL).is_none()).then(|| Sign1 {
            key_id,
            signed: to_be_signed(&protected, &payload),
            payload,
            signature,
        })
    };
    read().ok_or_else(|| Invalid::new("it is not a COSE_Sign1 that is signed with plain EdDSA"))
}

fn to_be_signed(protected: &[u8], payload: &[u8]) -> Vec<u8> {
    encode(&Value::Array(vec![
        "Signature1".into(),
        protected.into(),
        Value::Bytes(Vec::new()),
        payload.into(),
    ]))
}

fn encode(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).expect("a vector takes any bytes");
    bytes
}

fn decode(mut bytes: &[u8]) -> Option<Value> {
    ciborium::de::from_reader_with_recursion_limit(&mut bytes, DEPTH_MAX)
        .ok()
        .filter(|_| bytes.is_empty())
}
