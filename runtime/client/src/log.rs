//! Reads a host's transparency log, and checks every proof that it is given.

use std::collections::BTreeMap;

use agtp_model::{AgentId, AuditId, Digest, Invalid};
use agtp_wire::{
    Uri,
    log::{Checkpoint, Filter, VerifierKey},
};
use bytes::Bytes;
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
    /// For [`Client::find`]: what the host calls the agents that they mention.
    #[serde(default)]
    pub names: BTreeMap<AgentId, String>,
}

/// An entry, and those that tell its story. Their signatures are for the reader to check.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Related {
    /// The entry.
    pub subject: LogEntry,
    /// The records of the requests that led to it, the nearest first.
    pub causes: Vec<LogEntry>,
    /// The records of its calls and its run, and of theirs.
    pub work: Vec<LogEntry>,
    /// The records that raised and decided the escalations that held any of those up.
    pub approvals: Vec<LogEntry>,
    /// The same for those that only paused its task, some time before it.
    pub task_approvals: Vec<LogEntry>,
    /// The events that put its setups into service.
    pub setups: Vec<LogEntry>,
    /// For an auditor, by id: what those escalations asked, while the host still has that.
    pub escalations: BTreeMap<String, KeptEscalation>,
    /// Whether there is more than fits in one answer.
    pub is_cut_short: bool,
    /// What the host calls the agents that they mention.
    pub names: BTreeMap<AgentId, String>,
}

/// What a host has kept of an escalation.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct KeptEscalation {
    /// What it asked. Its records have the hash of this.
    pub context: Value,
    /// Why it was decided as it was.
    pub reason: Option<String>,
}

/// What a host has kept of a request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeptRequest {
    /// Its verb, before any alias was applied.
    pub method: String,
    /// What followed the `?` of its path.
    pub query: Option<String>,
    /// Its body.
    pub body: Bytes,
}

#[derive(Deserialize)]
struct Newest {
    checkpoint: Checkpoint,
    key_rotations: Vec<String>,
    vkey: Option<VerifierKey>,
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
        self.newest(uri, false).await.map(|newest| (newest.checkpoint, newest.key_rotations))
    }

    /// The same, after the host has waited a few seconds for any witnesses to cosign it.
    pub async fn cosigned_checkpoint(&self, uri: &Uri) -> Result<(Checkpoint, Vec<String>), Error> {
        self.newest(uri, true).await.map(|newest| (newest.checkpoint, newest.key_rotations))
    }

    /// The key by which witnesses know a host's log, if it has one.
    pub async fn log_vkey(&self, uri: &Uri) -> Result<Option<VerifierKey>, Error> {
        Ok(self.newest(uri, false).await?.vkey)
    }

    async fn newest(&self, uri: &Uri, wait: bool) -> Result<Newest, Error> {
        let newest: Newest =
            self.inspect(uri, json!({"target": "checkpoint", "wait": wait})).await?;
        newest
            .checkpoint
            .verify(&self.keys(uri).await?)
            .map_err(|cause| Error::Rejected("checkpoint", Invalid::new(cause.to_string())))?;
        Ok(newest)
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
                "it does not begin with the {} entries of the earlier checkpoint; it is another host's, or its history was rewritten, or cut off by a restore. Keep the earlier file, and begin a new one",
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

    /// A page of up to `limit` entries that pass a filter, newest first from just before a position.
    /// The last page's `next` is 0.
    pub async fn find(
        &self,
        uri: &Uri,
        filter: &Filter,
        before: u64,
        limit: usize,
    ) -> Result<LogPage, Error> {
        let mut question = json!(filter);
        question["target"] = "log".into();
        question["before"] = before.into();
        question["limit"] = limit.into();
        question["names"] = true.into();
        self.inspect(uri, question).await
    }

    /// What goes with an Audit-ID or its start, a run or an escalation.
    pub async fn related(&self, uri: &Uri, id: &str) -> Result<Related, Error> {
        self.inspect(uri, json!({"target": "related", "id": id})).await
    }

    /// The request and the response that a host keeps beside a record. It fails if there is neither.
    /// They are for the reader to hold against that record's hashes.
    pub async fn kept_bodies(
        &self,
        uri: &Uri,
        id: AuditId,
    ) -> Result<(Option<KeptRequest>, Option<Bytes>), Error> {
        let ask = async |target| {
            let question = json!({"target": target, "audit_id": id});
            self.send(&Call::new("INSPECT", uri.with_target("/")?).json(&question)).await
        };
        let replies = [ask("request").await?, ask("response").await?];
        let has_one = replies.iter().any(|reply| reply.response().status == 200);
        let [request, response] = replies.map(|reply| match reply.response().status {
            404 if has_one => Ok(None),
            _ => reply.success().map(|reply| Some(reply.response().body.clone())),
        });
        let split = |kept: Bytes| {
            let line = kept.split(|byte| *byte == b'\n').next().unwrap_or_default();
            let text = String::from_utf8_lossy(line);
            KeptRequest {
                method: text.split(' ').next().unwrap_or_default().to_owned(),
                query: text.split_once('?').map(|(_, query)| query.to_owned()),
                body: kept.slice(kept.len().min(line.len() + 1)..),
            }
        };
        Ok((request?.map(split), response?))
    }

    async fn inspect<T: DeserializeOwned>(&self, uri: &Uri, question: Value) -> Result<T, Error> {
        let reply = self.send(&Call::new("INSPECT", uri.with_target("/")?).json(&question)).await?;
        serde_json::from_value(reply.success()?.json()?)
            .map_err(|cause| Error::Rejected("body", Invalid::new(cause.to_string())))
    }
}
