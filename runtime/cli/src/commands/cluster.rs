//! `agtp-host cluster`.

use std::path::PathBuf;

use agtp_server::{ClusterStatus, Deployment, deployment};
use clap::{Args, Subcommand};
use serde_json::json;

use crate::{
    output::{Output, text},
    stop::Stop,
};

#[derive(Subcommand)]
pub(crate) enum Cluster {
    /// Make the tables in PostgreSQL, and move this folder's store in. Its host must be stopped
    Init(Folder),
    /// Show who leads, and how far each node is
    Status(Folder),
    /// Have the leader drain and pass on to another node
    Handover(Folder),
    /// Go back to one machine, with everything, and drop the tables. All nodes must be stopped
    Leave(Folder),
}

#[derive(Args)]
pub(crate) struct Folder {
    /// The deployment folder
    dir: PathBuf,
}

impl Cluster {
    pub(super) fn run(self, output: Output) -> Result<(), Stop> {
        let (Self::Init(folder)
        | Self::Status(folder)
        | Self::Handover(folder)
        | Self::Leave(folder)) = &self;
        let deployment = Deployment::open(&folder.dir)?;
        let done = |next: &str| output.result(&json!({"done": true}), || vec![next.to_owned()]);
        let show = |status: ClusterStatus| output.result(&json!(status), || describe(&status));
        match self {
            Self::Init(_) => {
                deployment::cluster_init(&deployment)?;
                done(
                    "The database has the store. Copy this folder to each machine, with or without data/, and run `agtp-host serve` there.",
                );
            }
            Self::Status(_) => show(deployment::cluster_status(&deployment)?),
            Self::Handover(_) => show(deployment::cluster_handover(&deployment)?),
            Self::Leave(_) => {
                deployment::cluster_leave(&deployment)?;
                done(
                    "This folder has everything. Take [cluster] out of its settings, and do not serve the other copies again.",
                );
            }
        }
        Ok(())
    }
}

fn describe(ClusterStatus { leader, term, nodes }: &ClusterStatus) -> Vec<String> {
    let mut lines = vec![format!("term {term}, led by {}", leader.as_deref().unwrap_or("nobody"))];
    let leaders_files =
        nodes.iter().find(|node| Some(&node.address) == leader.as_ref()).map(|node| &node.files);
    for node in nodes {
        let differs = leaders_files.is_some_and(|files| *files != node.files);
        let warning = if differs { "  its program or files differ from the leader's" } else { "" };
        let role = text(&json!(node.role));
        lines.push(format!(
            "{:<22} {role:<9} lag {:<6} {}{warning}",
            node.address, node.lag, node.version
        ));
    }
    lines
}
