//! The witnesses that the operator has listed, and how one is asked: C2SP tlog-witness.

use std::collections::HashSet;

use agtp_model::{Digest, quote};
use agtp_upstream::Upstreams;
use agtp_wire::log::{Checkpoint, VerifierKey};

use crate::files::{Config, Deployment, Findings, SourceFile};

const WITNESSES_MAX: usize = 16;
const ANSWER_BYTES_MAX: usize = 64 * 1024;

/// A witness, ready to be asked.
#[derive(Clone)]
pub struct Witness {
    /// What its cosignatures are checked with.
    pub key: VerifierKey,
    url: String,
    client: Upstreams,
}

/// What a witness makes of a checkpoint.
pub enum WitnessAnswer {
    /// The checkpoint, with its cosignature.
    Cosigned(Checkpoint),
    /// The last checkpoint that it cosigned has this size, and not the one that was named.
    HasSize(u64),
}

pub(super) fn load(
    deployment: &Deployment,
    source: &SourceFile,
    config: &Config,
    findings: &mut Findings,
) -> Vec<Witness> {
    let listed = &config.audit.witnesses;
    let mut keys = HashSet::new();
    for (place, witness) in listed.iter().enumerate() {
        let source = source.at_table("audit.witnesses", place);
        let host = witness.url.strip_prefix("https://").or(witness.url.strip_prefix("http://"));
        if host.is_none_or(|rest| rest.is_empty() || rest.contains(['@', '?', '#', ' '])) {
            let fault = "a witness's url is an https or http address with no password or query; write it like https://witness.example";
            findings.faults.push(source.fault(&["url"], fault));
        } else if !keys.insert(witness.key.key()) || place == WITNESSES_MAX {
            let fault = format!("list each witness once, and {WITNESSES_MAX} at most");
            findings.faults.push(source.fault(&["key"], fault));
        }
    }
    let tls = (!listed.is_empty()).then(|| findings.keep(deployment.https_client(config)));
    let Some(tls) = tls.flatten() else { return Vec::new() };
    // Both directions are signed, so plain HTTP gives away only the log's size.
    let client = Upstreams::allowing_http(tls, ANSWER_BYTES_MAX);
    Vec::from_iter(listed.iter().map(|witness| {
        let prefix = witness.url.trim_end_matches('/').trim_end_matches("/add-checkpoint");
        let url = format!("{prefix}/add-checkpoint");
        Witness { key: witness.key.clone(), url, client: client.clone() }
    }))
}

impl Witness {
    /// Sends a checkpoint, with the proof that it grew from `old_size`. The caller bounds the time.
    pub async fn add_checkpoint(
        &self,
        checkpoint: &Checkpoint,
        old_size: u64,
        proof: &[Digest],
    ) -> Result<WitnessAnswer, String> {
        let request = checkpoint.witness_request(old_size, proof);
        let (status, body) = self.client.post(&self.url, &[], request).await?;
        let body = String::from_utf8_lossy(&body);
        match status {
            200 => checkpoint.with_cosignature(&self.key, &body).map(WitnessAnswer::Cosigned).ok_or_else(
                || "its answer has no cosignature by its key; check the key in [[audit.witnesses]]".to_owned(),
            ),
            409 if let Ok(size) = body.trim().parse() => Ok(WitnessAnswer::HasSize(size)),
            403 | 404 => Err(format!(
                "it does not know this log ({status}); check its url, and give it the key that `agtp-host audit vkey` prints"
            )),
            409 | 422 => Err("it has cosigned a log that this one does not continue; find out why the history differs".to_owned()),
            _ => Err(format!("it answered {status}: {}", quote(body.trim()))),
        }
    }
}
