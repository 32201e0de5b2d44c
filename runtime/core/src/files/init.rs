//! The first files of a deployment.

use std::path::PathBuf;

use super::{Deployment, text};
use crate::error::Error;

impl Deployment {
    /// Makes what the folder lacks of its keys and its settings file, and returns whether it made
    /// anything. A folder that has been served gets only TLS files, since its history depends on
    /// the other keys.
    pub fn create(root: PathBuf, settings: &str) -> Result<(Self, bool), Error> {
        let deployment = Self { root };
        let mut made_any = deployment.create_tls_keys()?;
        if !deployment.data().exists() {
            made_any |= deployment.create_signing_keys()? | deployment.create_authority()?;
            if !deployment.config_file().exists() {
                text::create(&deployment.config_file(), settings, text::PUBLIC)?;
                made_any = true;
            }
        }
        Ok((deployment, made_any))
    }
}
