//! `agtp-host demo`: the main job from end to end, against a real host in its own process.

mod child;
mod tour;

use agtp_agent::Library;
use agtp_server::deployment;
use clap::Args;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use self::tour::Tour;
use super::console::LINK_LIFETIME;
use crate::{output::Output, stop::Stop};

#[derive(Args)]
pub(crate) struct Demo {
    /// Go on serving after the tour, until Ctrl-C, and keep the folder
    #[arg(long)]
    keep: bool,
}

impl Demo {
    pub(super) async fn run(self, library: &Library, output: Output) -> Result<(), Stop> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut stopped = std::pin::pin!(async {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        });
        let folder = tempfile::Builder::new().prefix("agtp-demo-").tempdir()?;
        let site = deployment::init(folder.path())?;
        let tour = Tour::new(site.clone(), output);
        let host = tokio::select! {
            host = tour.run(library) => host?,
            () = &mut stopped => return Err(Stop::Failed("the tour was interrupted".to_owned())),
        };
        if self.keep {
            let dir = folder.keep().display().to_string();
            let console = deployment::console_link(&site, LINK_LIFETIME)?;
            output.result(&json!({"dir": dir, "listening": host.uri(), "console": console}), || {
                vec![
                    String::new(),
                    format!("listening on {}", host.uri()),
                    format!("console at {console}"),
                    format!("Try: agtp-host call FETCH /agents/notes/notes/greeting --dir {dir} --as writer"),
                    "Ctrl-C stops the host. The folder stays.".to_owned(),
                ]
            });
            stopped.await;
        }
        host.stop()
    }
}
