//! `[cluster]`, and the key that a cluster's nodes share.

use std::{net::SocketAddr, time::Duration};

use agtp_model::{SecretKey, fill_variables};
use serde::Deserialize;

use super::{Deployment, Limit, keys, text};
use crate::error::Error;

const KEY_FILE: &str = "cluster.key";

/// `[cluster]`. `database` and `advertise` may have `${VARIABLES}`.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterSection {
    database: String,
    advertise: Option<String>,
    name: Option<String>,
    lease_seconds: Option<Limit>,
}

impl ClusterSection {
    /// The connection string, which may hold a password.
    pub fn database(&self) -> Result<String, String> {
        fill("database", &self.database)
    }

    /// Where the other nodes reach one that listens on `bound`.
    pub fn advertise(&self, bound: SocketAddr) -> Result<String, String> {
        match &self.advertise {
            Some(given) => {
                let host = super::parse_host(&fill("advertise", given)?);
                host.map(|host| host.to_string()).map_err(|cause| format!("advertise: {cause}"))
            }
            None if bound.ip().is_unspecified() => Err(format!(
                "the other nodes cannot reach this one at {bound}; set advertise to an address that they can"
            )),
            None => Ok(bound.to_string()),
        }
    }

    /// The schema of its tables.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("agtp_host")
    }

    /// How long a leader may be silent before another takes over.
    pub fn lease(&self) -> Duration {
        self.lease_seconds.map_or(Duration::from_secs(3), Limit::duration)
    }
}

impl std::fmt::Debug for ClusterSection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ClusterSection").finish_non_exhaustive()
    }
}

fn fill(key: &str, text: &str) -> Result<String, String> {
    fill_variables(text, |name| std::env::var(name).ok()).map_err(|cause| format!("{key}: {cause}"))
}

impl Deployment {
    /// The secret of its cluster.
    pub fn cluster_key(&self) -> Result<SecretKey, Error> {
        let path = self.key_file(KEY_FILE);
        if !path.exists() {
            let fault = "there is no such file; run `agtp-host cluster init`, or copy keys/ from the folder in which that was run";
            return Err(Error::file(&path, fault));
        }
        keys::read_secret(&path)
    }

    /// Makes that, unless it is there.
    pub fn create_cluster_key(&self) -> Result<(), Error> {
        let path = self.key_file(KEY_FILE);
        if path.exists() {
            Ok(())
        } else {
            text::create(&path, &SecretKey::generate().to_pem(), text::PRIVATE)
        }
    }
}
