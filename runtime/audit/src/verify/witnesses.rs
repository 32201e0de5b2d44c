//! Holds an export's last checkpoint against the witnesses and the log key that the auditor trusts.

use agtp_model::Timestamp;
use agtp_wire::log::Checkpoint;
use serde::Serialize;

use super::{
    Evidence,
    report::{Findings, Place},
};

/// A witness that has cosigned a checkpoint.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Cosigner {
    /// Its name.
    pub name: String,
    /// When it says that it did.
    pub at: Timestamp,
}

/// An earlier checkpoint's cosignatures would not do: a host could fork its log after that.
pub(super) fn check(last: Option<&Checkpoint>, evidence: &Evidence, findings: &mut Findings) {
    let place = Place::default();
    if let Some(key) = &evidence.log_key
        && !last.is_some_and(|last| last.is_signed_by(key))
    {
        let origin = last.map_or("none", Checkpoint::origin);
        findings.doubt(
            place,
            format!("its checkpoint is not signed by the --vkey, and has the origin {origin}; a restored host has a new one"),
        );
    }
    for key in &evidence.witnesses {
        match last.and_then(|last| last.cosigned_at(key)) {
            Some(Ok(at)) => findings.cosigners.push(Cosigner { name: key.name().to_owned(), at }),
            Some(Err(_)) => {
                findings.broken(place, format!("the cosignature of {} is forged", key.name()))
            }
            None => {}
        }
    }
    let count = findings.cosigners.len();
    if count < evidence.quorum {
        findings.doubt(
            place,
            format!(
                "its checkpoint has {count} of the {} cosignatures that are asked for; a witness is down, is not listed by the host, or has refused this log",
                evidence.quorum
            ),
        );
    }
}
