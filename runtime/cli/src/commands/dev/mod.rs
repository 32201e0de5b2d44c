//! `agtp-host dev`: a host for somebody who is writing agents.

mod watcher;

use std::{env, net::SocketAddr, os::unix::process::CommandExt, path::PathBuf, process::Command};

use agtp_agent::Library;
use agtp_server::{Controls, Deployment, Error, Listening, Server, deployment};
use clap::Args;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use self::watcher::Watcher;
use super::new::{Language, is_empty, write_project};
use crate::{output::Output, stop::Stop, telemetry::Telemetry};

#[derive(Args)]
pub(crate) struct Dev {
    /// The project. If it is missing or empty, a small one in Python is written there
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Where to listen; port 0 picks a free one [default: 127.0.0.1:4480]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
}

impl Dev {
    pub(super) fn run(self, library: &Library, output: Output) -> Result<(), Stop> {
        let log = Telemetry::for_development()?;
        let has_own_kinds = library.kinds().len() > Library::default().kinds().len();
        if is_empty(&self.dir) && !has_own_kinds {
            write_project(&self.dir, Language::Python)?;
            output.note(format!(
                "Wrote a first agent in {}.",
                self.dir.join("handlers/shop.py").display()
            ));
        }
        let mut watcher = Watcher::new(&self.dir);
        match self.serve(library, &mut watcher, output) {
            // No edit mends a port that is taken, or a store that another host has.
            Err(fault) if !matches!(fault, Error::Refused(_)) => {
                Stop::from(fault).report(output);
                output.note("Not serving. Save a file to try again.");
                if super::block_on(has_changed(watcher))? {
                    // A start that fails leaves threads and an open store behind, so this begins anew.
                    drop(log);
                    return Err(Command::new(env::current_exe()?)
                        .args(env::args_os().skip(1))
                        .exec()
                        .into());
                }
                Ok(())
            }
            ended => Ok(ended?),
        }
    }

    fn serve(&self, library: &Library, watcher: &mut Watcher, output: Output) -> Result<(), Error> {
        let deployment = deployment::init_or_open(&self.dir)?;
        make_agents(&deployment, library, output)?;
        *watcher = Watcher::new(&self.dir);
        let server = Server::new(deployment.clone(), library.clone()).with_console();
        self.listen.into_iter().fold(server, Server::listen).run_with(
            async |listening, controls| {
                greet(&deployment, &listening, output);
                loop {
                    watcher.changed().await;
                    match reload(&deployment, library, controls, watcher, output).await {
                        Ok(()) => output.note("Reloaded."),
                        Err(fault) => {
                            Stop::from(fault).report(output);
                            output.note("The last version that worked is still serving.");
                        }
                    }
                }
            },
        )
    }
}

/// The agents come second, since the reload has then imported the handlers already.
async fn reload(
    deployment: &Deployment,
    library: &Library,
    controls: &Controls<'_>,
    watcher: &mut Watcher,
    output: Output,
) -> Result<(), Error> {
    let reloaded = controls.reload().await;
    let (deployment, library) = (deployment.clone(), library.clone());
    match tokio::task::spawn_blocking(move || make_agents(&deployment, &library, output)).await {
        Ok(Ok(true)) => {
            watcher.overlook_new_agents();
            controls.reload().await
        }
        Ok(Err(fault)) => reloaded.and(Err(fault)),
        _ => reloaded,
    }
}

/// Returns whether it has made any.
fn make_agents(deployment: &Deployment, library: &Library, output: Output) -> Result<bool, Error> {
    let made = deployment::create_missing_agents(deployment, library)?;
    made.iter().for_each(|name| output.note(format!("Made the agent {name}.")));
    Ok(!made.is_empty())
}

fn greet(deployment: &Deployment, listening: &Listening, output: Output) {
    let console = deployment::console_link(deployment, super::console::LINK_LIFETIME).ok();
    let uri = format!("agtp://{}", listening.address);
    output.result(&json!({"listening": uri, "console": console, "http": listening.http}), || {
        let others = listening.http.iter().chain([&uri]).map(|url| format!("listening on {url}"));
        console.iter().map(|link| format!("console at {link}")).chain(others).collect()
    });
}

/// False if the command is to stop. The host's handlers for these signals are still installed.
async fn has_changed(mut watcher: Watcher) -> Result<bool, Stop> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(tokio::select! {
        () = watcher.changed() => true,
        _ = terminate.recv() => false,
        _ = interrupt.recv() => false,
    })
}
