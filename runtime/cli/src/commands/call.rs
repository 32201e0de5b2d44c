//! `agtp-host call`.

use agtp_wire::{body::Format, header, is_success};
use clap::Args;
use serde_json::{Map, json};

use crate::{
    connect::{HostFlags, ProofBy, RequestFlags},
    output::{Output, pretty},
    stop::Stop,
};

const REDIRECTS_MAX: u32 = 3;

#[derive(Args)]
pub(crate) struct CallCommand {
    #[command(flatten)]
    request: RequestFlags,
    #[command(flatten)]
    host: HostFlags,
    /// How the caller proves its key
    #[arg(long, value_enum, default_value = "signature")]
    proof: ProofBy,
    /// Ask for a stream, and print each chunk as a line of JSON when it comes
    #[arg(long)]
    stream: bool,
    /// If the call becomes a run and is answered with 202, wait for the run's end
    #[arg(long, conflicts_with = "detach")]
    wait: bool,
    /// If the call becomes a run, print its id at once and do not wait
    #[arg(long)]
    detach: bool,
    /// Keep receipt.jws, request.body and response.body in this folder, for `audit verify`
    #[arg(long, value_name = "FOLDER")]
    save: Option<std::path::PathBuf>,
    /// Do not check the receipt, for a host that gives none that can be checked
    #[arg(long, conflicts_with_all = ["stream", "wait", "save"])]
    unverified: bool,
}

impl CallCommand {
    /// The body goes to standard output and the rest to standard error, so it can be piped.
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let is_a_purchase = self.request.method == "PURCHASE";
        let has_own_headers = !self.request.headers.is_empty();
        let (mut client, call) = self.host.client_for(self.request.into_call()?, self.proof)?;
        if self.unverified {
            let call = if self.detach { call.detach() } else { call };
            let (response, body) = client.send_unverified(&call).await?;
            let status = response.status;
            output.note(format!(
                "{status} {}, NOT verified: no receipt was checked",
                response.status_text()
            ));
            output.result(&json!({"status": status, "verified": false, "body": body}), || {
                pretty(&body)
            });
            return if is_success(status) { Ok(()) } else { Err(Stop::Reported) };
        }
        let call = if is_a_purchase { client.name_merchant(call).await? } else { call };
        let mut call = if self.detach { call.detach() } else { call };
        // Before the call, so that a receipt is never lost to a folder that cannot be used.
        if let Some(folder) = &self.save
            && (folder.join("receipt.jws").exists() || std::fs::create_dir_all(folder).is_err())
        {
            return Err(Stop::Usage(format!(
                "{} has a receipt already, or cannot be made; choose another folder",
                folder.display()
            )));
        }
        let mut last_chunk = 0;
        let mut redirects = 0;
        let reply = loop {
            let show = |number, chunk| {
                last_chunk = number;
                super::run::show_chunk(number, &chunk, output);
            };
            let reply = if self.stream {
                client.stream_numbered(&call, show).await
            } else {
                client.send(&call).await
            }?;
            let moved = reply.moved_to(call.uri()).filter(|_| redirects < REDIRECTS_MAX);
            let Some(uri) = moved else { break reply };
            // A header that the user has added may be a secret for the first host alone.
            if uri.host() != call.uri().host() && has_own_headers {
                break reply;
            }
            output.note(format!("301, following it to {uri}"));
            redirects += 1;
            (client, call) = self.host.client_for(call.to(uri), self.proof)?;
        };
        let response = reply.response();
        let audit_id = reply.record().audit_id();
        let body = reply.json()?;
        if let Some(folder) = &self.save {
            let receipt = response.headers.get(header::ATTRIBUTION_RECORD).unwrap_or_default();
            std::fs::write(
                folder.join("request.body"),
                call.to_request(client.credentials())?.body,
            )?;
            std::fs::write(folder.join("response.body"), &response.body)?;
            std::fs::write(folder.join("receipt.jws"), format!("{receipt}\n"))?;
        }
        if !output.is_json() {
            output.note(format!(
                "{} {}, receipt {audit_id} verified",
                response.status,
                response.status_text()
            ));
            for name in [header::AGENT_WARNING, header::CONTINUATION_TOKEN, header::COST_ESTIMATE] {
                response.headers.get(name).inspect(|value| output.note(format!("{name}: {value}")));
            }
        }
        if let Some(id) = reply.run_id().filter(|_| self.wait) {
            if !output.is_json() {
                output.note(format!("waiting for the run {id}"));
            }
            let run = match self.stream {
                true => super::run::follow(&client, call.uri(), &id, last_chunk, output).await?,
                false => client.wait_for_run(call.uri(), &id).await?,
            };
            let (status, body) = match &run.failure {
                Some(failure) => (failure.status, json!(failure)),
                None if run.status.has_ended() => (200, run.result.clone()),
                None => (202, json!({"run_id": id, "status": run.status})),
            };
            let all = json!({"status": status, "audit_id": run.audit_id, "body": body, "run": run});
            output.result(&all, || super::run::outcome(&run));
            return super::run::report(&run, output);
        }
        let headers: Map<_, _> =
            response.headers.iter().map(|(name, value)| (name.to_owned(), value.into())).collect();
        let all = json!({"status": response.status, "audit_id": audit_id, "headers": headers, "body": body, "record": **reply.record()});
        output.result(&all, || match Format::of(response.headers.get(header::CONTENT_TYPE)) {
            Ok(Format::Yaml) => {
                String::from_utf8_lossy(&response.body).lines().map(String::from).collect()
            }
            _ => pretty(&body),
        });
        if is_success(response.status) { Ok(()) } else { Err(Stop::Reported) }
    }
}
