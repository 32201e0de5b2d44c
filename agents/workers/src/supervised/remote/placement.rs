//! Which machine a worker process goes to, and the host's hold on one that runs there.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use agtp_model::{Digest, Invalid};
use tokio::{sync::oneshot, time::timeout};

use super::{
    machines::{Machine, Machines, ProcessState},
    messages::{Launch, Order},
};
use crate::{frame::Framed, supervised::Language};

const START_TIME_MAX: Duration = Duration::from_secs(30);
/// JSON holds integers of so many bits exactly, in every language.
const TICKET_BITS: u32 = 53;

/// A tenant's machines, as one version of its code can use them.
#[derive(Clone)]
pub struct RemoteWorkers {
    /// The machines.
    pub machines: Arc<Machines>,
    /// The version.
    pub version: Digest,
}

/// What the machines that are ready have between them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Capacity {
    pub(crate) machines: usize,
    pub(crate) workers: usize,
}

/// Dropping it closes its connection, and its machine then kills it.
pub(crate) struct RemoteProcess {
    of: RemoteWorkers,
    machine: u64,
    ticket: u64,
    /// Names its machine in the log.
    pub(crate) label: String,
}

pub(crate) struct OrderedProcess(oneshot::Receiver<Result<Framed, String>>);

impl RemoteWorkers {
    /// It also has the machines that are not ready prepare.
    pub(crate) fn capacity(&self) -> Capacity {
        let mut capacity = Capacity::default();
        for machine in self.machines.state.lock().attached.values_mut() {
            machine.prepare(self.version);
            if machine.can_run(self.version) {
                capacity.machines += 1;
                capacity.workers += machine.workers;
            }
        }
        capacity
    }

    /// Waits until a machine is ready.
    pub(crate) async fn available(&self) {
        self.until(|attached| attached.values().any(|machine| machine.can_run(self.version))).await;
    }

    /// Orders a process from the machine that has the fewest for its size. `None` if none is ready.
    pub(crate) fn order(
        &self,
        language: Language,
        secrets: &BTreeMap<String, String>,
    ) -> Option<(RemoteProcess, OrderedProcess)> {
        let fullness = |machine: &Machine| machine.processes.len() * 1024 / machine.workers.max(1);
        let mut state = self.machines.state.lock();
        let ready = state.attached.iter_mut().filter(|(_, machine)| machine.can_run(self.version));
        let (number, machine) = ready.min_by_key(|(_, machine)| fullness(machine))?;
        // Random, so that no order of an earlier leader is taken for it.
        let ticket = rand::random::<u64>() >> (u64::BITS - TICKET_BITS);
        let (attached, ordered) = oneshot::channel();
        machine.processes.insert(ticket, ProcessState::Ordered(attached));
        let memory_bytes = self.machines.budget.memory_bytes();
        let launch = Launch { version: self.version, secrets: secrets.clone(), memory_bytes };
        machine.order(Order::Start { ticket, language, launch });
        let label = machine.label();
        let process = RemoteProcess { of: self.clone(), machine: *number, ticket, label };
        Some((process, OrderedProcess(ordered)))
    }

    async fn until(&self, holds: impl Fn(&BTreeMap<u64, Machine>) -> bool) {
        loop {
            let changed = self.machines.changed.notified();
            if holds(&self.machines.state.lock().attached) {
                return;
            }
            changed.await;
        }
    }
}

impl OrderedProcess {
    /// Its socket, or why it has not come.
    pub(crate) async fn attached(self) -> Result<Framed, String> {
        match timeout(START_TIME_MAX, self.0).await {
            Ok(answer) => answer.unwrap_or(Err("it has gone".to_owned())),
            Err(_) => Err("it started no process in 30 s".to_owned()),
        }
    }
}

impl RemoteProcess {
    /// Waits until its machine wants to leave.
    pub(crate) async fn recalled(&self) {
        self.of
            .until(|attached| attached.get(&self.machine).is_some_and(|own| own.is_leaving))
            .await;
    }

    /// Has its machine get it to log where it is, and end it.
    pub(crate) fn interrupt(&self) {
        let order = Order::Interrupt { ticket: self.ticket };
        self.of.machines.change(self.machine, |machine| machine.order(order));
    }

    /// For one that did not start: its machine gets no other of this version for a while. It fails if
    /// the host itself has ended the process, and then no other is to take its place.
    pub(crate) fn blame_machine(self, fault: &str) -> Result<(), Invalid> {
        let machines = &self.of.machines;
        let was_ended = |own: &Machine| !own.processes.contains_key(&self.ticket);
        if machines.state.lock().attached.get(&self.machine).is_some_and(was_ended) {
            return Err(Invalid::new("the tenant's workers have been ended"));
        }
        machines.note_fault(self.machine, self.of.version, fault);
        Ok(())
    }

    pub(crate) fn log(&self, line: &str) {
        self.of.machines.budget.report(line);
    }
}

impl Drop for RemoteProcess {
    fn drop(&mut self) {
        self.of.machines.change(self.machine, |own| drop(own.processes.remove(&self.ticket)));
    }
}

impl std::fmt::Debug for RemoteWorkers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RemoteWorkers").field(&self.version).finish()
    }
}
