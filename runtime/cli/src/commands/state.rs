//! `agtp-host state`. Each look is a request, and so has a record.

use agtp_client::Call;
use agtp_model::encode_segment;
use agtp_wire::Uri;
use clap::{Args, Subcommand};
use serde_json::{Map, Value, json};

use crate::{
    connect::{HostFlags, ProofBy},
    output::{Output, pretty},
    stop::Stop,
};

/// Where a list has a Rust kind's own struct.
const TYPED: &str = "$typed";
/// The list is put together in memory.
const LIST_BYTES_MAX: usize = 64 * 1024 * 1024;

#[derive(Subcommand)]
pub(crate) enum State {
    /// Print its keys and values, as one object
    List {
        #[command(flatten)]
        agent: Agent,
        /// Only the keys that begin with this
        #[arg(long, default_value = "")]
        prefix: String,
    },
    /// Print one key's value
    Get {
        #[command(flatten)]
        agent: Agent,
        /// The key
        #[arg(id = "state_key", value_name = "KEY", allow_hyphen_values = true)]
        key: String,
    },
}

#[derive(Args)]
pub(crate) struct Agent {
    /// The agent
    #[arg(value_name = "NAME|ID")]
    name: String,
    #[command(flatten)]
    host: HostFlags,
}

impl State {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let (Self::List { agent, .. } | Self::Get { agent, .. }) = &self;
        let uri: Uri = format!("/agents/{}/state", encode_segment(&agent.name)).parse()?;
        let client = agent.host.client(&uri, ProofBy::Signature)?;
        let mut bytes = 0;
        let mut look = async |input: Value| {
            let reply =
                client.send(&Call::new("INSPECT", uri.clone()).json(&input)).await?.success()?;
            if bytes > LIST_BYTES_MAX {
                return Err(Stop::Failed(
                    "the state is over 64 MiB; list part of it with --prefix".to_owned(),
                ));
            }
            bytes += reply.response().body.len();
            Ok(reply.json()?)
        };
        let state = match &self {
            Self::Get { key, .. } => look(json!({"key": key})).await?["value"].take(),
            Self::List { prefix, .. } => {
                let mut all = Map::new();
                let mut after = Value::Null;
                loop {
                    let mut page = look(json!({"prefix": prefix, "after": after})).await?;
                    all.extend(page.get_mut("typed").map(|typed| (TYPED.to_owned(), typed.take())));
                    for entry in page["entries"].as_array_mut().into_iter().flatten() {
                        all.insert(
                            entry["key"].as_str().unwrap_or_default().to_owned(),
                            entry["value"].take(),
                        );
                    }
                    after = page["next"].take();
                    if after.is_null() {
                        break all.into();
                    }
                }
            }
        };
        output.result(&state, || pretty(&state));
        Ok(())
    }
}
