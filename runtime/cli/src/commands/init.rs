//! `agtp-host init`.

use std::path::PathBuf;

use agtp_server::deployment;
use clap::Args;
use serde_json::json;

use crate::{output::Output, stop::Stop};

#[derive(Args)]
pub(crate) struct Init {
    /// The folder to make, or to complete with the keys that it lacks
    dir: PathBuf,
}

impl Init {
    pub(super) fn run(self, output: Output) -> Result<(), Stop> {
        let deployment = deployment::init(self.dir)?;
        let dir = deployment.root().display().to_string();
        let key = deployment.signing_public_key()?;
        let operator = deployment.agent(&"operator".parse()?)?.profile.id;
        output.result(&json!({"dir": dir, "operator": operator, "signing_key": key}), || {
            vec![
                format!("Made {dir}, with its keys and the agent operator."),
                format!("Auditors check its records with {dir}/keys/signing.pub ({key})."),
                format!("Next: agtp-host agent new notes --dir {dir} --kind memory"),
                format!("      agtp-host serve {dir}"),
            ]
        });
        Ok(())
    }
}
