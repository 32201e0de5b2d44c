//! `agtp-host audit bodies` and `erase-bodies`.

use std::{fs, path::PathBuf};

use agtp_audit::Signed;
use agtp_client::{Error, KeptRequest};
use agtp_wire::signed::Record;
use clap::{ArgGroup, Args};
use serde_json::json;

use super::filters::agent_id;
use crate::{
    connect::{HostFlags, ProofBy, ask},
    output::{Output, text},
    stop::Stop,
};

#[derive(Args)]
pub(crate) struct Bodies {
    /// The record's Audit-ID, or its first 8 digits or more
    id: String,
    /// Write the exact bytes to this folder, as `call --save` does
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    #[command(flatten)]
    host: HostFlags,
}

#[derive(Args)]
#[command(group = ArgGroup::new("party").required(true))]
pub(crate) struct EraseBodies {
    /// Those that this agent sent or answered
    #[arg(long, value_name = "NAME|ID", group = "party")]
    agent: Option<String>,
    /// Those of what was done for this principal
    #[arg(long, value_name = "ID", group = "party")]
    principal: Option<String>,
    /// Why, for the event. Others may read that, so name nobody
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    host: HostFlags,
}

impl Bodies {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let uri = "/".parse()?;
        let client = self.host.client(&uri, ProofBy::Signature)?;
        let entry = client.related(&uri, &self.id).await?.subject;
        let keys = client.keys(&uri).await?;
        let Signed { audit_id, payload: mut record, .. } = Signed::<Record>::verify(&entry, &keys)?;
        let (request, response) = client.kept_bodies(&uri, audit_id).await?;
        // The record of a request over HTTP may not name this verb, but its hash is of it.
        record.requested_method = request.as_ref().map(|kept| kept.method.clone());
        let (query, body) = request.map(|KeptRequest { query, body, .. }| (query, body)).unzip();
        let query = query.flatten();
        agtp_audit::check_bodies(&record, (query.as_deref(), body.as_deref()), response.as_deref())
            .map_err(|cause| Error::Rejected("kept body", cause))?;
        if let Some(folder) = &self.out {
            let files = [
                ("receipt.jws", Some(entry.entry.as_bytes())),
                ("request.query", query.as_deref().map(str::as_bytes)),
                ("request.body", body.as_deref()),
                ("response.body", response.as_deref()),
            ];
            if folder.join("receipt.jws").exists() {
                let folder = folder.display();
                return Err(Stop::Usage(format!(
                    "{folder} has a receipt already; name another folder"
                )));
            }
            fs::create_dir_all(folder)?;
            for (name, bytes) in files {
                bytes.map(|bytes| fs::write(folder.join(name), bytes)).transpose()?;
            }
        }
        let [body, response] =
            [&body, &response].map(|it| it.as_deref().map(String::from_utf8_lossy));
        let all =
            json!({"audit_id": audit_id, "query": query, "request": body, "response": response});
        output.result(&all, || {
            let (method, path) = record.as_requested();
            let query = query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
            let parts =
                [(format!("{method} {path}{query}"), body), (record.status.to_string(), response)];
            let lines = parts.into_iter().flat_map(|(first, body)| {
                let body = body.unwrap_or("(not kept with this record)".into());
                [vec![first], body.lines().map(|line| format!("  {line}")).collect()].concat()
            });
            lines.chain(["what is shown matches the record's hashes".to_owned()]).collect()
        });
        Ok(())
    }
}

impl EraseBodies {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let client = self.host.admin_client()?;
        let agent = agent_id(&client, &"/".parse()?, self.agent.as_deref()).await?;
        let asked =
            json!({"agent_id": agent, "principal_id": self.principal, "reason": self.reason});
        let answer = ask(&client, "PURGE", "/hosting/bodies", &asked).await?;
        if answer["erased_records"] == 0 {
            output.note("no bodies were kept under that name; check its spelling and its case");
        }
        output.result(&answer, || {
            vec![format!("erased the bodies of {} records", text(&answer["erased_records"]))]
        });
        Ok(())
    }
}
