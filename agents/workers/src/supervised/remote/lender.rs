//! The side of a machine that lends itself to a host: it stays attached, and starts the processes
//! that the host orders.

use std::{collections::HashMap, io, rc::Rc, time::Duration};

use agtp_model::{Digest, Invalid};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    messages::{self, HEARTBEAT, Launch, Order, Report},
    tunnel::{Tunnel, relay},
};
use crate::{
    frame::{FrameReader, Framed},
    supervised::{Interpreter, Language, process::Process},
};

const PAUSE_AFTER_END: Duration = Duration::from_millis(50);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// What a machine needs of its host.
pub trait Host: 'static {
    /// A connection whose ATTACH has been answered.
    type Connection: AsyncRead + AsyncWrite + 'static;

    /// Attaches the machine, or with a ticket one of its processes.
    fn attach(
        &self,
        ticket: Option<u64>,
    ) -> impl Future<Output = Result<Self::Connection, AttachError>>;

    /// Fetches a version and installs its packages, unless that has been done.
    fn prepare(&self, version: Digest) -> impl Future<Output = Result<(), Invalid>>;

    /// How a version that has been prepared is run.
    fn interpreter(&self, language: Language, launch: Launch) -> Result<Interpreter, Invalid>;

    /// The next line for the tenant's log. It loses none if it is cancelled.
    fn next_line(&self) -> impl Future<Output = Option<String>>;
}

/// Why a host has not taken a connection.
pub enum AttachError {
    /// It may later.
    Unavailable(Invalid),
    /// It never will.
    Refused(Invalid),
}

/// Serves a host until `stop` is ready or the host refuses, and then waits for up to `drain` for the
/// turns that have begun. Call it inside a `LocalSet`.
pub async fn lend(
    host: Rc<impl Host>,
    stop: impl Future<Output = ()>,
    drain: Duration,
) -> Result<(), Invalid> {
    let mut attachments = JoinSet::new();
    let outcome = tokio::select! {
        refusal = stay_attached(&host, &mut attachments) => Err(refusal),
        () = stop => Ok(()),
    };
    if timeout(drain, attachments.join_all()).await.is_err() {
        tracing::warn!("stopping with turns unfinished");
    }
    outcome
}

/// Dropping it has every attachment leave.
async fn stay_attached(host: &Rc<impl Host>, attachments: &mut JoinSet<()>) -> Invalid {
    let mut earlier = None;
    let mut last_cause = String::new();
    loop {
        let attached = host.attach(None).await;
        // Only now does that one leave, so that the host is not without this machine meanwhile.
        drop(earlier.take());
        while attachments.try_join_next().is_some() {}
        match attached {
            Ok(connection) => {
                tracing::info!("attached");
                last_cause.clear();
                let (stay, leave) = oneshot::channel::<()>();
                let (wanted, unwanted) = oneshot::channel();
                let host = Rc::clone(host);
                attachments.spawn_local(async move {
                    let cause = serve(host, connection, wanted, leave).await.err();
                    // The host just closes a connection that it is done with.
                    let cause = cause.filter(|cause| cause.kind() != io::ErrorKind::UnexpectedEof);
                    tracing::info!(cause = cause.map(tracing::field::display), "detached");
                });
                earlier = Some(stay);
                let _ = unwanted.await;
                sleep(PAUSE_AFTER_END).await;
            }
            Err(AttachError::Refused(refusal)) => return refusal,
            Err(AttachError::Unavailable(cause)) => {
                if std::mem::replace(&mut last_cause, cause.to_string()) != last_cause {
                    tracing::warn!(cause = ?last_cause, "not attached, and trying again");
                }
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

/// One attachment. It drops `wanted` once there is to be another. Its processes end with it.
async fn serve<H: Host>(
    host: Rc<H>,
    connection: H::Connection,
    wanted: oneshot::Sender<()>,
    mut leave: oneshot::Receiver<()>,
) -> io::Result<()> {
    let (tunnel, Framed { reader, mut writer }, _lifeline) = Tunnel::new()?;
    // Bounded by the orders that they answer.
    let (reports, mut to_send) = mpsc::unbounded_channel();
    let send = async {
        let mut is_leaving = false;
        loop {
            let report = tokio::select! {
                _ = &mut leave, if !is_leaving => Report::Leave,
                Some(report) = to_send.recv() => report,
                Some(line) = host.next_line() => Report::Log { line },
                () = sleep(HEARTBEAT) => Report::Heartbeat,
            };
            is_leaving |= matches!(report, Report::Leave);
            messages::send(&mut writer, &report).await?;
        }
    };
    tokio::select! {
        carried = tunnel.carry(connection, std::future::pending()) => carried,
        ended = take_orders(&host, reader, reports, wanted) => ended,
        ended = send => ended,
    }
}

async fn take_orders(
    host: &Rc<impl Host>,
    mut orders: FrameReader,
    reports: mpsc::UnboundedSender<Report>,
    wanted: oneshot::Sender<()>,
) -> io::Result<()> {
    let mut wanted = Some(wanted);
    let mut tasks = JoinSet::new();
    let mut interrupts = HashMap::<u64, oneshot::Sender<()>>::new();
    loop {
        let order = messages::receive(&mut orders).await?;
        while tasks.try_join_next().is_some() {}
        interrupts.retain(|_, process| !process.is_closed());
        let (host, reports) = (Rc::clone(host), reports.clone());
        match order {
            Order::Heartbeat => {}
            Order::Reattach => drop(wanted.take()),
            Order::Interrupt { ticket } => drop(interrupts.remove(&ticket)),
            Order::Prepare { version } => drop(tasks.spawn_local(async move {
                let fault = host.prepare(version).await.err().map(|fault| fault.to_string());
                match &fault {
                    None => tracing::info!("ready for version {version:.12}"),
                    Some(fault) => tracing::error!(?fault, "cannot run version {version:.12}"),
                }
                let _ = reports.send(Report::Prepared { version, fault });
            })),
            Order::Start { ticket, language, launch } => {
                let (interrupt, interrupted) = oneshot::channel();
                interrupts.insert(ticket, interrupt);
                tasks.spawn_local(async move {
                    if let Err(fault) = run(&*host, ticket, (language, launch), interrupted).await {
                        let fault = fault.to_string();
                        tracing::error!(?fault, "a {language} worker did not start");
                        let _ = reports.send(Report::NotStarted { ticket, fault });
                    }
                });
            }
        }
    }
}

/// Starts a process, and returns once it has ended.
async fn run(
    host: &impl Host,
    ticket: u64,
    (language, launch): (Language, Launch),
    interrupted: oneshot::Receiver<()>,
) -> Result<(), Invalid> {
    host.prepare(launch.version).await?;
    let launcher = host.interpreter(language, launch)?.prepare().map_err(|error| error.fault)?;
    let (process, socket) = Process::spawn(language, &launcher).await?;
    let connection = host.attach(Some(ticket)).await;
    let connection = connection
        .map_err(|(AttachError::Unavailable(cause) | AttachError::Refused(cause))| cause)?;
    let mut relayed = Box::pin(relay(connection, socket));
    tokio::select! {
        _ = &mut relayed => process.report_any_failure().await,
        _ = interrupted => process.show_where_it_is().await,
    }
    Ok(())
}
