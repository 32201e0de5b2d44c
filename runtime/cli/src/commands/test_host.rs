//! `agtp-host test-host`: the host behind the fixtures for pytest and `node:test`.
//!
//! It prints `{"ok": null}` or `{"error": TEXT}` once it has started, and after each order. It stops
//! when its input ends, so it never outlives its test.

use std::{
    fs,
    io::{self, BufRead},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use agtp_agent::Library;
use agtp_model::{AgentName, Invalid, ScopeSet};
use agtp_server::{Controls, Deployment, NewAgent, Server, deployment, read_text};
use clap::Args;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;
use tracing::level_filters::LevelFilter;

use crate::{
    output::Output,
    stop::Stop,
    telemetry::{LogFormat, Telemetry},
};

/// A test has its own of these, and never sees the project's.
const OWN: [&str; 5] = ["agents", "data", "keys", ".scratch", ".tenants"];

#[derive(Args)]
pub(crate) struct TestHost {
    /// The folder with the handlers
    project: PathBuf,
    /// The deployment to make, or to start again
    dir: PathBuf,
    /// How many seconds the clock is ahead
    #[arg(long, default_value_t = 0.0)]
    ahead: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    Advance(f64),
    Agent {
        name: AgentName,
        kind: Option<String>,
        scope: Option<ScopeSet>,
        settings: Option<toml::Table>,
    },
}

impl TestHost {
    pub(super) fn run(self, library: &Library) -> Result<(), Stop> {
        let _flush_at_exit = Telemetry::start(LevelFilter::INFO, LogFormat::Text)?;
        self.serve(library).map_err(|stop| {
            answer(Err(stop));
            Stop::Reported
        })
    }

    fn serve(&self, library: &Library) -> Result<(), Stop> {
        let deployment = match self.dir.exists() {
            true => Deployment::open(&self.dir)?,
            false => mirror(&self.project, &self.dir, library)?,
        };
        let (sender, mut orders) = mpsc::channel(1);
        std::thread::spawn(move || {
            io::stdin()
                .lock()
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.blocking_send(line))
        });
        let server = Server::new(deployment.clone(), library.clone()).private();
        Ok(server.with_movable_clock(seconds(self.ahead)?).run_with(async |_, controls| {
            answer(Ok(()));
            while let Some(order) = orders.recv().await {
                answer(obey(&order, &deployment, library, controls).await);
            }
        })?)
    }
}

/// A deployment with links to the project's files, and with agents like its own under new keys.
fn mirror(project: &Path, dir: &Path, library: &Library) -> Result<Deployment, Stop> {
    let unreadable = |cause| {
        Stop::Usage(format!(
            "{} cannot be read ({cause}); name the folder that has handlers/",
            project.display()
        ))
    };
    fs::create_dir_all(dir)?;
    for entry in project.canonicalize().and_then(fs::read_dir).map_err(unreadable)? {
        let entry = entry?;
        if !OWN.iter().any(|own| entry.file_name() == *own) {
            symlink(entry.path(), dir.join(entry.file_name()))?;
        }
    }
    // Node also looks for packages above the project.
    let packages = project
        .canonicalize()?
        .ancestors()
        .map(|folder| folder.join("node_modules"))
        .find(|path| path.is_dir());
    packages
        .filter(|_| !dir.join("node_modules").exists())
        .map(|path| symlink(path, dir.join("node_modules")))
        .transpose()?;
    let copy = deployment::init(dir)?;
    if let Ok(original) = Deployment::open(project) {
        for name in original.agent_names()?.into_iter().filter(|name| name.as_str() != "operator") {
            let mut new = NewAgent::named(name.clone());
            new.kind = original.kind_in_files(&name)?;
            new.scope = original.agent(&name).map(|files| files.profile.grant).unwrap_or_default();
            deployment::create_agent(&copy, &new, library)?;
            let hosting = original.agent_file(&name, "host.toml");
            hosting
                .exists()
                .then(|| fs::copy(hosting, copy.agent_file(&name, "host.toml")))
                .transpose()?;
        }
    }
    deployment::create_missing_agents(&copy, library)?;
    Ok(copy)
}

async fn obey(
    order: &str,
    deployment: &Deployment,
    library: &Library,
    controls: &Controls<'_>,
) -> Result<(), Stop> {
    match serde_json::from_str(order).map_err(Invalid::new)? {
        Order::Advance(time) => controls.advance(seconds(time)?).await,
        Order::Agent { name, kind, scope, settings } => {
            if !deployment.agent_names()?.contains(&name) {
                let mut new = NewAgent::named(name.clone());
                new.kind = kind;
                new.scope = scope.unwrap_or_default();
                deployment::create_agent(deployment, &new, library)?;
            } else if kind.is_some() || scope.is_some_and(|scope| scope != ScopeSet::default()) {
                return Err(Stop::Usage(format!(
                    "{name} has its kind and scope already; give only settings, or another name"
                )));
            }
            if let Some(settings) = settings {
                let path = deployment.agent_file(&name, "host.toml");
                let text = if path.exists() { read_text(&path)? } else { String::new() };
                let mut hosting: toml::Table = text.parse().map_err(Invalid::new)?;
                hosting.insert("settings".to_owned(), settings.into());
                fs::write(path, hosting.to_string())?;
            }
            controls.reload().await?;
        }
    }
    Ok(())
}

fn seconds(given: f64) -> Result<Duration, Stop> {
    Duration::try_from_secs_f64(given)
        .map_err(|_| Stop::Usage("the clock only goes forward; give 0 or more seconds".to_owned()))
}

fn answer(outcome: Result<(), Stop>) {
    let answer =
        outcome.map_or_else(|stop| json!({"error": stop.to_string()}), |()| json!({"ok": null}));
    Output::new(true).result(&answer, Vec::new);
}
