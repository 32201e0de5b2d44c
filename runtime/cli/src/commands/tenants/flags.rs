//! Which tenant a command is about.

use agtp_model::AgentName;
use clap::Args;
use serde_json::Value;

use crate::{
    connect::{HostFlags, ask},
    stop::Stop,
};

#[derive(Args)]
pub(crate) struct TenantFlags {
    /// The tenant [default: the profile's]
    #[arg(long, value_name = "NAME")]
    tenant: Option<AgentName>,
    #[command(flatten)]
    pub(crate) host: HostFlags,
}

impl TenantFlags {
    pub(crate) fn name(&self) -> Result<Option<AgentName>, Stop> {
        Ok(self.tenant.clone().or(self.host.profile()?.and_then(|profile| profile.tenant)))
    }

    /// A path below the tenant's own.
    pub(crate) fn path(&self, below: &str) -> Result<String, Stop> {
        let name = self
            .name()?
            .ok_or_else(|| Stop::Usage("no tenant is named; give --tenant NAME".to_owned()))?;
        Ok(format!("/hosting/tenants/{name}{below}"))
    }

    pub(crate) async fn ask(&self, method: &str, below: &str, body: &Value) -> Result<Value, Stop> {
        Ok(ask(&self.host.admin_client()?, method, &self.path(below)?, body).await?)
    }
}
