//! A new deployment.

use std::path::PathBuf;

use super::{CONFIG_FILE, Deployment, NewAgent, text};
use crate::Error;

const OPERATOR_SCOPE: &str = "*:*, inspect:all";

impl Deployment {
    /// Makes keys, a commented configuration and the agent `operator`. It overwrites nothing.
    pub fn init(root: impl Into<PathBuf>) -> Result<Self, Error> {
        let deployment = Self { root: root.into() };
        let parts = [CONFIG_FILE, "keys", "agents", "data"];
        if let Some(part) = parts.iter().find(|part| deployment.root.join(part).exists()) {
            let root = deployment.root.display();
            return Err(Error::Refused(format!("{root} already has {part}; choose a new folder")));
        }
        deployment.create_keys()?;
        text::create(
            &deployment.root.join(CONFIG_FILE),
            include_str!("agtp-server.toml"),
            text::PUBLIC,
        )?;
        let mut operator = NewAgent::named("operator".parse().expect("a valid name"));
        operator.scope = OPERATOR_SCOPE.parse().expect("a valid scope");
        operator.description = Some("Acts for the people who run this host.".to_owned());
        deployment.create_agent(&operator, &agtp_agent::Library::default())?;
        Ok(deployment)
    }
}
