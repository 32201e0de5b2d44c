//! Reads a host's transparency log, and checks every proof that it is given.

use agtp_model::{AuditId, Digest, Invalid};
use agtp_wire::{
    Uri,
    log::{Checkpoint, Filter},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{Call, Client, Error};

/// An entry of the log. Its signature is for the reader to check.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct LogEntry {
    /// Where it is, from 0.
    pub position: u64,
    /// A compact JWS, or `cose:` and a COSE_Sign1 in base64url.
    pub entry: String,
    /// Its inclusion proof, if it was read through a filter and up to a checkpoint.
    #[serde(default)]
    pub proof: Vec<Digest>,
}

/// Some entries, in order. A filter may leave none.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct LogPage {
    /// The entries.
    pub entries: Vec<LogEntry>,
    /// How many archived records it has only a stand-in for, or has passed over.
    #[serde(default)]
    pub archived: u64,
    /// The position to go on from.
    pub next: u64,
}

#[derive(Deserialize)]
struct Proof {
    #[serde(default)]
    position: u64,
    proof: Vec<Digest>,
}

impl Client {
    /// The verified checkpoint of a URI's host, and the rotations that lead to its key.
    pub async fn checkpoint(&self, uri: &Uri) -> Result<(Checkpoint, Vec<String>), Error> {
        #[derive(Deserialize)]
        struct Newest {
            checkpoint: Checkpoint,
            key_rotations: Vec<String>,
        }

        let Newest { checkpoint, key_rotations } =
            self.inspect(uri, json!({"target": "checkpoint"})).await?;
        checkpoint
            .verify(&self.keys(uri).await?)
            .map_err(|cause| Error::Rejected("checkpoint", Invalid::new(cause.to_string())))?;
        Ok((checkpoint, key_rotations))
    }

    /// Has the host prove that a checkpoint covers an entry, and returns the entry's position.
    pub async fn inclusion(
        &self,
        uri: &Uri,
        id: AuditId,
        checkpoint: &Checkpoint,
    ) -> Result<u64, Error> {
        let Proof { position, proof } = self
            .inspect(uri, json!({"target": "inclusion", "audit_id": id, "size": checkpoint.size()}))
            .await?;
        let rejected = || {
            Error::Rejected(
                "inclusion proof",
                Invalid::new("it does not lead to the checkpoint's root"),
            )
        };
        checkpoint.includes((position, id), &proof).then_some(position).ok_or_else(rejected)
    }

    /// Has the host prove that one checkpoint only adds to another, and returns the proof.
    pub async fn consistency(
        &self,
        uri: &Uri,
        earlier: &Checkpoint,
        later: &Checkpoint,
    ) -> Result<Vec<Digest>, Error> {
        let rejected = || {
            let cause = format!(
                "it does not begin with the {} entries of the earlier checkpoint; it is another host's, or its history was cut off or rewritten",
                earlier.size()
            );
            Error::Rejected("log", Invalid::new(cause))
        };
        if earlier.size() > later.size() {
            return Err(rejected());
        }
        let Proof { proof, .. } = self
            .inspect(
                uri,
                json!({"target": "consistency", "from": earlier.size(), "size": later.size()}),
            )
            .await?;
        later.extends(earlier, &proof).then_some(proof).ok_or_else(rejected)
    }

    /// A page of the log from a position on. With no checkpoint to stop at, the host waits a few
    /// seconds for news before it gives an empty one.
    pub async fn log(
        &self,
        uri: &Uri,
        filter: &Filter,
        from: u64,
        up_to: Option<&Checkpoint>,
    ) -> Result<LogPage, Error> {
        let mut question = json!(filter);
        question["target"] = "log".into();
        question["from"] = from.into();
        match up_to {
            Some(checkpoint) => question["size"] = checkpoint.size().into(),
            None => question["wait"] = true.into(),
        }
        self.inspect(uri, question).await
    }

    async fn inspect<T: DeserializeOwned>(&self, uri: &Uri, question: Value) -> Result<T, Error> {
        let reply = self.send(&Call::new("INSPECT", uri.with_target("/")?).json(&question)).await?;
        serde_json::from_value(reply.success()?.json()?)
            .map_err(|cause| Error::Rejected("body", Invalid::new(cause.to_string())))
    }
}
