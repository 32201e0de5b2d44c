//! The tasks that work for one shard, so that all of them can be ended when it closes.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::{AbortHandle, Abortable};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// A set of running tasks.
#[derive(Default)]
pub(crate) struct Tasks {
    running: Mutex<Running>,
    one_ended: Notify,
}

#[derive(Default)]
struct Running {
    handles: HashMap<u64, AbortHandle>,
    next_id: u64,
    is_closed: bool,
}

/// Takes a task out of the set when it is dropped, however the task ended.
struct Membership(Arc<Tasks>, u64);

impl Tasks {
    /// Runs a task on this thread. Once the set is closed, the task is dropped instead.
    pub(crate) fn spawn_here(self: &Arc<Self>, task: impl Future<Output = ()> + 'static) {
        let (handle, registration) = AbortHandle::new_pair();
        let Some(membership) = self.add(handle) else { return };
        // Boxed, or the outer future would keep room for it twice.
        let task = Box::pin(Abortable::new(task, registration));
        actix_rt::spawn(async move {
            let _ = task.await;
            drop(membership);
        });
    }

    /// Has every task dropped when its thread next comes to it, and takes no more.
    pub(crate) fn close(&self) {
        let mut running = self.running.lock();
        running.is_closed = true;
        running.handles.values().for_each(AbortHandle::abort);
    }

    /// Waits until no task is left.
    pub(crate) async fn ended(&self) {
        loop {
            let one_ended = self.one_ended.notified();
            if self.running.lock().handles.is_empty() {
                return;
            }
            one_ended.await;
        }
    }

    fn add(self: &Arc<Self>, handle: AbortHandle) -> Option<Membership> {
        let mut running = self.running.lock();
        if running.is_closed {
            return None;
        }
        running.next_id += 1;
        let id = running.next_id;
        running.handles.insert(id, handle);
        Some(Membership(Arc::clone(self), id))
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut running = self.0.running.lock();
        running.handles.remove(&self.1);
        if running.is_closed {
            self.0.one_ended.notify_waiters();
        }
    }
}
