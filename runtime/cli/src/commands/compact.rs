//! `agtp-host compact`.

use std::path::PathBuf;

use agtp_client::Call;
use agtp_server::{Compacted, Deployment, deployment};
use clap::Args;
use indicatif::HumanBytes;
use serde_json::json;

use crate::{connect, output::Output, stop::Stop};

#[derive(Args)]
pub(crate) struct Compact {
    /// The deployment folder. Its host may be running
    dir: PathBuf,
}

impl Compact {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let deployment = Deployment::open(self.dir)?;
        let compacted: Compacted = if deployment.is_served() {
            let registrar = connect::local(&deployment, "registrar")?;
            let reply = registrar.send(&Call::new("OPTIMIZE", "/store".parse()?)).await?;
            serde_json::from_value(reply.success()?.json()?).map_err(agtp_model::Invalid::new)?
        } else {
            deployment::compact_at_rest(&deployment)?
        };
        output.result(&json!(compacted), || {
            vec![format!(
                "data/ took {} and now takes {}, of which {} is live state",
                HumanBytes(compacted.bytes_before),
                HumanBytes(compacted.bytes_after),
                HumanBytes(compacted.live_state_bytes)
            )]
        });
        Ok(())
    }
}
