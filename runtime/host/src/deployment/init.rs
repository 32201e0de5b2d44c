//! A new deployment, or the missing parts of one that came from elsewhere.

use std::path::PathBuf;

use agtp_agent::Library;
use agtp_core::{
    error::Error,
    files::{CONFIG_FILE, Deployment, NewAgent},
};

use super::new_agent::create_agent;

const OPERATOR_SCOPE: &str = "*:*, inspect:all";

/// Makes what the folder lacks of its keys, a commented configuration and the agent `operator`. It
/// overwrites nothing. A folder that has been served gets only TLS files.
pub fn init(root: impl Into<PathBuf>) -> Result<Deployment, Error> {
    let (deployment, made_any) = make_missing(root.into())?;
    if !made_any {
        let root = deployment.root().display();
        return Err(Error::Refused(format!(
            "{root} already has {CONFIG_FILE} and all else that init may make; choose a new folder"
        )));
    }
    Ok(deployment)
}

/// Like [`init`], for a folder that may lack nothing.
pub fn init_or_open(root: impl Into<PathBuf>) -> Result<Deployment, Error> {
    Ok(make_missing(root.into())?.0)
}

fn make_missing(root: PathBuf) -> Result<(Deployment, bool), Error> {
    let (deployment, mut made_any) = Deployment::create(root, include_str!("agtp-server.toml"))?;
    let mut operator = NewAgent::named("operator".parse().expect("a valid name"));
    if !deployment.data().exists() && !deployment.agent_names()?.contains(&operator.name) {
        operator.scope = OPERATOR_SCOPE.parse().expect("a valid scope");
        operator.description = Some("Acts for the people who run this host.".to_owned());
        create_agent(&deployment, &operator, &Library::default())?;
        made_any = true;
    }
    Ok((deployment, made_any))
}
