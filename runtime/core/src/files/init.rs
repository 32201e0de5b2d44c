//! A new deployment, or the missing parts of one that came from elsewhere.

use std::path::PathBuf;

use super::{CONFIG_FILE, Deployment, NewAgent, text};
use crate::Error;

const OPERATOR_SCOPE: &str = "*:*, inspect:all";

impl Deployment {
    /// Makes what the folder lacks of its keys, a commented configuration and the agent
    /// `operator`. It overwrites nothing. A folder that has been served gets only TLS files, since
    /// its history depends on the other keys.
    pub fn init(root: impl Into<PathBuf>) -> Result<Self, Error> {
        let deployment = Self { root: root.into() };
        let mut made_any = deployment.create_tls_keys()?;
        if !deployment.data().exists() {
            made_any |= deployment.create_signing_keys()? | deployment.create_authority()?;
            if !deployment.config_file().exists() {
                text::create(
                    &deployment.config_file(),
                    include_str!("agtp-server.toml"),
                    text::PUBLIC,
                )?;
                made_any = true;
            }
            let mut operator = NewAgent::named("operator".parse().expect("a valid name"));
            if !deployment.agent_names()?.contains(&operator.name) {
                operator.scope = OPERATOR_SCOPE.parse().expect("a valid scope");
                operator.description = Some("Acts for the people who run this host.".to_owned());
                deployment.create_agent(&operator, &agtp_agent::Library::default())?;
                made_any = true;
            }
        }
        if !made_any {
            let root = deployment.root.display();
            return Err(Error::Refused(format!(
                "{root} already has {CONFIG_FILE} and all else that init may make; choose a new folder"
            )));
        }
        Ok(deployment)
    }
}
