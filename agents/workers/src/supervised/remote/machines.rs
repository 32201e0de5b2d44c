//! The machines that are attached for one tenant.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    io,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_model::{AgentName, Digest, Failure, PublicKey};
use agtp_sandbox::ProcessBudget;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::timeout,
};

use super::{
    messages::{self, HEARTBEAT, Order, Report},
    tunnel::{Lifeline, Tunnel},
};
use crate::frame::Framed;

const MACHINES_MAX: usize = 64;
/// Of all a tenant's machines together. Each process takes three of the host's file descriptors.
const WORKERS_MAX: usize = 1024;
const REPORT_BYTES_MAX: usize = 64 * 1024;
const ORDERS_WAITING_MAX: usize = 256;
const VERSIONS_REMEMBERED: usize = 16;
/// How long a machine is left alone with a version that it could not run.
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(60);

/// One tenant's, whatever code it runs.
pub struct Machines {
    pub(super) state: Mutex<State>,
    /// Notified when a machine has become ready for a version, or has begun to leave.
    pub(super) changed: Notify,
    /// For the tenant's log.
    pub(super) budget: Arc<ProcessBudget>,
}

#[derive(Default)]
pub(super) struct State {
    keys: BTreeMap<AgentName, PublicKey>,
    /// The version in service.
    version: Option<Digest>,
    pub(super) attached: BTreeMap<u64, Machine>,
    last_number: u64,
}

/// Dropping it closes all its connections.
pub(super) struct Machine {
    key: PublicKey,
    name: AgentName,
    number: u64,
    address: IpAddr,
    pub(super) workers: usize,
    pub(super) is_leaving: bool,
    /// False once the host takes no more connections.
    can_connect: bool,
    /// By ticket.
    pub(super) processes: HashMap<u64, ProcessState>,
    /// The newest last.
    versions: VecDeque<(Digest, Readiness)>,
    orders: mpsc::Sender<Order>,
    _lifeline: Lifeline,
}

pub(super) enum ProcessState {
    Ordered(oneshot::Sender<Result<Framed, String>>),
    Attached { _lifeline: Lifeline },
    NotStarted,
}

impl ProcessState {
    fn fail(&mut self, fault: &str) {
        if matches!(self, Self::Ordered(_))
            && let Self::Ordered(waiting) = std::mem::replace(self, Self::NotStarted)
        {
            let _ = waiting.send(Err(fault.to_owned()));
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Readiness {
    Preparing,
    Ready,
    FailedAt(Instant),
}

/// An attached machine, as administrators see it.
#[derive(Serialize, Deserialize)]
pub struct MachineReport {
    /// The name of its key.
    pub name: AgentName,
    /// Tells it from others that have that key.
    pub number: u64,
    /// Where it has connected from.
    pub address: IpAddr,
    /// How many plain handlers it runs at once.
    pub workers: usize,
    /// Its worker processes.
    pub processes: usize,
    /// `ready`, `preparing` or `failing`, for the version in service; or `leaving`.
    pub status: String,
}

impl Machines {
    /// `budget` is that of the tenant's processes on the host.
    pub fn new(budget: Arc<ProcessBudget>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), changed: Notify::new(), budget })
    }

    /// Cuts off every machine whose key is not among these, and has the others prepare this version.
    pub fn configure(&self, keys: BTreeMap<AgentName, PublicKey>, version: Option<Digest>) {
        let mut state = self.state.lock();
        state.attached.retain(|_, machine| keys.get(&machine.name) == Some(&machine.key));
        for machine in state.attached.values_mut() {
            version.inspect(|version| machine.prepare(*version));
        }
        (state.keys, state.version) = (keys, version);
    }

    /// Takes on a machine, and serves it on the calling runtime.
    pub fn attach(
        self: &Arc<Self>,
        key: PublicKey,
        address: IpAddr,
        workers: usize,
    ) -> Result<Tunnel, Failure> {
        let (mut tunnel, framed, _lifeline) = Tunnel::new().map_err(no_socket)?;
        let framed = framed.limited_to(REPORT_BYTES_MAX);
        let (orders, to_send) = mpsc::channel(ORDERS_WAITING_MAX);
        tunnel.orders = Some(orders.downgrade());
        let mut state = self.state.lock();
        let name = state.keys.iter().find(|(_, listed)| **listed == key);
        let name = name.ok_or_else(Self::unlisted)?.0.clone();
        let others: usize = state.attached.values().map(|machine| machine.workers).sum();
        if state.attached.len() >= MACHINES_MAX || others + workers > WORKERS_MAX {
            let explanation = format!(
                "a tenant may have {MACHINES_MAX} machines, with --workers of {WORKERS_MAX} in all; stop one of the others"
            );
            return Err(Failure::new(429, "too-many-workers", explanation).retry_after(10));
        }
        state.last_number += 1;
        let number = state.last_number;
        let mut machine = Machine {
            number,
            key,
            name,
            address,
            workers,
            is_leaving: false,
            can_connect: true,
            processes: HashMap::new(),
            versions: VecDeque::new(),
            orders,
            _lifeline,
        };
        state.version.inspect(|version| machine.prepare(*version));
        let label = machine.label();
        state.attached.insert(number, machine);
        tokio::spawn(Arc::clone(self).serve(number, label, framed, to_send));
        Ok(tunnel)
    }

    /// Takes on the process that a machine was told to start with this ticket.
    pub fn attach_process(&self, key: PublicKey, ticket: u64) -> Result<Tunnel, Failure> {
        let (tunnel, framed, _lifeline) = Tunnel::new().map_err(no_socket)?;
        let mut state = self.state.lock();
        let own = state.attached.values_mut().filter(|machine| machine.key == key);
        let ordered = own
            .filter_map(|machine| machine.processes.get_mut(&ticket))
            .find(|process| matches!(process, ProcessState::Ordered(_)));
        match ordered.map(|it| std::mem::replace(it, ProcessState::Attached { _lifeline })) {
            Some(ProcessState::Ordered(waiting)) => drop(waiting.send(Ok(framed))),
            _ => {
                return Err(Failure::new(410, "ticket-not-found", "nobody waits for this process"));
            }
        }
        Ok(tunnel)
    }

    /// The refusal of a key that the tenant does not list.
    pub fn unlisted() -> Failure {
        let explanation = "this key is no worker's of that tenant; an administrator of the host makes a profile with `agtp-host worker add`";
        Failure::new(403, "worker-not-listed", explanation)
    }

    /// Ends every process. The machines stay attached.
    pub fn end_all(&self) {
        self.state.lock().attached.values_mut().for_each(|machine| machine.processes.clear());
    }

    /// For a host that is stopping: the processes that it has go on, and any more start on its own machine.
    pub fn start_no_more(&self) {
        for machine in self.state.lock().attached.values_mut() {
            machine.can_connect = false;
            machine.processes.values_mut().for_each(|process| process.fail("the host is stopping"));
        }
    }

    /// The machines, in the order in which they came.
    pub fn reports(&self) -> Vec<MachineReport> {
        let state = self.state.lock();
        let report = |machine: &Machine| {
            let status = match state.version.and_then(|version| machine.readiness(version)) {
                _ if machine.is_leaving => "leaving",
                Some(Readiness::Preparing) => "preparing",
                Some(Readiness::FailedAt(_)) => "failing",
                Some(Readiness::Ready) | None => "ready",
            };
            MachineReport {
                name: machine.name.clone(),
                number: machine.number,
                address: machine.address,
                workers: machine.workers,
                processes: machine.processes.len(),
                status: status.to_owned(),
            }
        };
        state.attached.values().map(report).collect()
    }

    /// Changes a machine, if it is still attached, and lets it go if it has finished leaving.
    pub(super) fn change(&self, number: u64, change: impl FnOnce(&mut Machine)) {
        let attached = &mut self.state.lock().attached;
        let Some(machine) = attached.get_mut(&number) else { return };
        change(machine);
        if machine.is_leaving && machine.processes.is_empty() {
            attached.remove(&number);
        }
    }

    /// Keeps a version from a machine for a while.
    pub(super) fn note_fault(&self, number: u64, version: Digest, fault: &str) {
        self.change(number, |machine| {
            machine.note(version, Readiness::FailedAt(Instant::now()));
            let label = machine.label();
            self.log(&format!("{label} cannot run version {version:.12} for now: {fault}"));
        });
    }

    async fn serve(
        self: Arc<Self>,
        number: u64,
        label: String,
        Framed { mut reader, mut writer }: Framed,
        mut orders: mpsc::Receiver<Order>,
    ) {
        self.log(&format!("{label} has attached"));
        let mut has_left = false;
        let send = async {
            while let Some(order) =
                timeout(HEARTBEAT, orders.recv()).await.unwrap_or(Some(Order::Heartbeat))
            {
                messages::send(&mut writer, &order).await?;
            }
            Ok(())
        };
        let receive = async {
            loop {
                let report = messages::receive(&mut reader).await?;
                has_left |= matches!(report, Report::Leave);
                self.take(number, &label, report);
                // One read can bring thousands of lines, and other tenants share this thread.
                tokio::task::coop::consume_budget().await;
            }
        };
        let ended: io::Result<()> = tokio::select! {
            ended = send => ended,
            ended = receive => ended,
        };
        let was_let_go = self.state.lock().attached.remove(&number).is_none();
        self.log(&match ended {
            Err(cause) if !was_let_go => format!("{label} was lost: {cause}"),
            _ if has_left => format!("{label} has left"),
            _ => format!("{label} was cut off, since its key was withdrawn"),
        });
    }

    fn take(&self, number: u64, label: &str, report: Report) {
        match report {
            Report::Heartbeat => {}
            Report::Log { line } => self.log(&format!("{label}: {line}")),
            Report::Prepared { version, fault: Some(fault) } => {
                self.note_fault(number, version, &fault);
            }
            Report::Prepared { version, fault: None } => {
                self.change(number, |machine| machine.note(version, Readiness::Ready));
                self.changed.notify_waiters();
            }
            Report::NotStarted { ticket, fault } => self.change(number, |machine| {
                machine.processes.entry(ticket).and_modify(|process| process.fail(&fault));
            }),
            Report::Leave => {
                self.change(number, |machine| machine.is_leaving = true);
                self.changed.notify_waiters();
            }
        }
    }

    fn log(&self, line: &str) {
        self.budget.report(&format!("{line:.8192}").replace(char::is_control, "\u{fffd}"));
    }
}

impl Machine {
    pub(super) fn label(&self) -> String {
        format!("the remote worker {}#{} at {}", self.name, self.number, self.address)
    }

    /// A machine that takes no orders is about to be found silent, or misses its deadline.
    pub(super) fn order(&self, order: Order) {
        let _ = self.orders.try_send(order);
    }

    pub(super) fn can_run(&self, version: Digest) -> bool {
        !self.is_leaving && self.can_connect && self.readiness(version) == Some(Readiness::Ready)
    }

    /// Orders that, unless the machine has the version, is at it, or has only just failed at it.
    pub(super) fn prepare(&mut self, version: Digest) {
        let is_due = self.readiness(version).is_none_or(
            |last| matches!(last, Readiness::FailedAt(at) if at.elapsed() >= PAUSE_AFTER_FAULT),
        );
        if is_due && !self.is_leaving {
            self.note(version, Readiness::Preparing);
            self.order(Order::Prepare { version });
        }
    }

    fn readiness(&self, version: Digest) -> Option<Readiness> {
        self.versions.iter().rfind(|(own, _)| *own == version).map(|(_, readiness)| *readiness)
    }

    fn note(&mut self, version: Digest, readiness: Readiness) {
        self.versions.retain(|(other, _)| *other != version);
        self.versions.push_back((version, readiness));
        self.versions.drain(..self.versions.len().saturating_sub(VERSIONS_REMEMBERED));
    }
}

fn no_socket(cause: io::Error) -> Failure {
    tracing::error!(%cause, "a remote worker could not be given a socket");
    Failure::internal()
}
