//! `agtp-host audit setup`.

use std::path::PathBuf;

use agtp_server::{Code, Deployment};
use clap::Args;
use serde_json::json;

use crate::{commands::tenants::read_archive, output::Output, stop::Stop};

#[derive(Args)]
pub(crate) struct Setup {
    /// A deployment folder, or the folder or archive of a tenant's code
    #[arg(default_value = ".")]
    folder: PathBuf,
}

impl Setup {
    pub(super) fn run(self, output: Output) -> Result<(), Stop> {
        let parts = match Deployment::open(&self.folder) {
            Ok(deployment) => deployment.setup_parts(),
            Err(_) => {
                let code = read_archive(&self.folder).and_then(|bytes| Ok(Code::unpack(&bytes)?));
                let folder = self.folder.display();
                let unfit =
                    |cause| format!("{folder} is no deployment, and no tenant's code: {cause}");
                code.map_err(|cause| Stop::Usage(unfit(cause)))?.parts()
            }
        };
        let digest = parts.digest();
        output.result(&json!({"setup_digest": digest, "setup_parts": parts}), || {
            let lines = parts.0.iter().map(|(name, hash)| format!("  {hash}  {name}"));
            [digest.to_string()].into_iter().chain(lines).collect()
        });
        Ok(())
    }
}
