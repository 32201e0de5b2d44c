//! `agtp-host agent set`: what `NAME.host.toml` says, for an agent that has no files.

use std::path::Path;

use agtp_model::{AgentName, json as strict_json};
use agtp_server::read_text;
use clap::Args;
use serde_json::{Value, json};

use super::show;
use crate::{
    connect::{HostFlags, ask, read_answer},
    output::Output,
    stop::Stop,
};

#[derive(Args)]
pub(super) struct Settings {
    /// All the tenants and agents from outside its own tenant that may call it; '' for none
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    callers: Option<Vec<String>>,
    /// All that its handlers are configured with
    #[arg(long, value_name = "JSON|@FILE")]
    settings: Option<String>,
}

#[derive(Args)]
pub(crate) struct Set {
    /// Its name
    name: AgentName,
    /// What it serves from now on. Its state stays
    #[arg(long)]
    kind: Option<String>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    host: HostFlags,
}

impl Settings {
    pub(super) fn are_given(&self) -> bool {
        self.callers.is_some() || self.settings.is_some()
    }

    pub(super) fn add_to(self, body: &mut Value) -> Result<(), Stop> {
        if let Some(callers) = self.callers {
            body["callers"] = callers
                .iter()
                .map(|caller| caller.trim())
                .filter(|caller| !caller.is_empty())
                .collect();
        }
        if let Some(given) = self.settings {
            let text = given
                .strip_prefix('@')
                .map_or(Ok(given.clone()), |file| read_text(Path::new(file)))?;
            body["settings"] = strict_json::parse(text.as_bytes(), strict_json::DEPTH_DEFAULT)
                .map_err(|cause| Stop::Usage(format!("--settings is not JSON: {cause}")))?;
        }
        Ok(())
    }
}

impl Set {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        if self.kind.is_none() && !self.settings.are_given() {
            return Err(Stop::Usage(
                "there is nothing to set; give --kind, --callers or --settings".to_owned(),
            ));
        }
        let mut body = json!({"kind": self.kind});
        self.settings.add_to(&mut body)?;
        let path = format!("/hosting/agents/{}", self.name);
        let answer = ask(&self.host.admin_client()?, "CONFIGURE", &path, &body).await?;
        let agent = read_answer(answer.clone())?;
        output.result(&answer, || show::one(&agent, &[], &[]));
        Ok(())
    }
}
