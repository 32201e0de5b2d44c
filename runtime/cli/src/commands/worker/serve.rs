//! `agtp-host worker URI`.

use std::{
    fs::{DirBuilder, File},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use agtp_client::{Client, ClientBuilder, Credentials};
use agtp_model::Period;
use agtp_sandbox::{Mode, Sandbox};
use agtp_server::{TenantFolder, Workplace};
use agtp_wire::Uri;
use agtp_workers::Language;
use clap::Args;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use super::machine::Machine;
use crate::{
    profile::{WorkerProfile, path_from_environment},
    stop::Stop,
    telemetry::{LogFormat, Telemetry},
};

const REPLY_TIME_MAX: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(super) struct Serve {
    /// The host, as agtp://HOST[:PORT] [default: the profile's]
    uri: Option<Uri>,
    /// The profile that `worker add` wrote [default: $AGTP_PROFILE]
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// How many plain Python handlers run here at once
    #[arg(long, value_name = "COUNT", default_value = "8", value_parser = clap::value_parser!(u8).range(1..=128))]
    workers: u8,
    /// The memory of all the processes here [default: the tenant's quota]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(64..))]
    memory_mib: Option<u32>,
    /// After SIGTERM, wait this long for the turns and steps that have begun
    #[arg(long, value_name = "TIME", default_value = "70s")]
    drain: Period,
    /// Keep code and packages in this folder between starts [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// The program that runs Python handlers [default: python3]
    #[arg(long, value_name = "PROGRAM")]
    python: Option<PathBuf>,
    /// The program that runs TypeScript and JavaScript handlers [default: node]
    #[arg(long, value_name = "PROGRAM")]
    node: Option<PathBuf>,
    /// How much to log: off, error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: LevelFilter,
    /// How to write the log
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

impl Serve {
    pub(super) async fn run(self) -> Result<(), Stop> {
        let path = self.profile.clone().or_else(path_from_environment).ok_or_else(|| {
            Stop::Usage("give --profile FILE, which `agtp-host worker add` writes".to_owned())
        })?;
        let profile = WorkerProfile::read(&path)?;
        let client = self.client(&profile)?;
        let _flush_at_exit = Telemetry::start(self.log, self.log_format)?;
        let temporary = self.cache.is_none().then(tempfile::tempdir).transpose()?;
        let cache = self.cache.as_deref().or(temporary.as_ref().map(|own| own.path()));
        let folder = cache.unwrap_or(Path::new("")).join(format!("tenant-{}", profile.tenant));
        let (folder, _lock) = claim(&folder)?;
        let workplace = Workplace {
            sandbox: Sandbox::new(Mode::Landlock, folder.clone(), [path.canonicalize()?]),
            folder: TenantFolder::at(folder),
            interpreters: Language::ALL.map(|language| self.interpreter(language)),
        };
        let limits = (self.workers.into(), self.memory_mib);
        let machine = Rc::new(Machine::new(client, profile.tenant, workplace, limits));
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("finishing the turns and steps that have begun");
        };
        let outcome = agtp_workers::lend(Rc::clone(&machine), stop, self.drain.get()).await;
        machine.end_processes();
        outcome.map_err(|refusal| Stop::Failed(refusal.to_string()))
    }

    fn client(&self, profile: &WorkerProfile) -> Result<Client, Stop> {
        let host = match self.uri.as_ref().map(Uri::host) {
            None => profile.host.address.parse()?,
            Some(Some(host)) => host.clone(),
            Some(None) => {
                return Err(Stop::Usage(
                    "the URI names no host; write agtp://HOST:PORT".to_owned(),
                ));
            }
        };
        let keys = profile.host.signing_keys.iter().copied();
        let builder = keys.fold(Client::builder(), ClientBuilder::signing_key);
        let builder = profile.host.ca.iter().fold(builder, |builder, pem| builder.trust(pem));
        let credentials = Credentials::registrar(profile.key()?);
        Ok(builder.home(host).credentials(credentials).timeout(REPLY_TIME_MAX).build()?)
    }

    /// A name on `PATH`, or a whole path.
    fn interpreter(&self, language: Language) -> PathBuf {
        let given = match language {
            Language::Python => self.python.clone(),
            Language::Node => self.node.clone(),
        };
        match given.unwrap_or_else(|| language.default_interpreter()) {
            name if name.components().count() == 1 => name,
            path => std::path::absolute(&path).unwrap_or(path),
        }
    }
}

/// Makes the folder, and returns its whole path and a lock on it.
fn claim(folder: &Path) -> Result<(PathBuf, File), Stop> {
    let shown = folder.display();
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let lock = made.and_then(|()| File::open(folder)).map_err(|cause| {
        Stop::Usage(format!("cannot make {shown} ({cause}); give --cache another folder"))
    })?;
    lock.try_lock().map_err(|_| {
        Stop::Usage(format!("another worker is using {shown}; give --cache another folder"))
    })?;
    Ok((folder.canonicalize()?, lock))
}
