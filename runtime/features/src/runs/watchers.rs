//! Tells the requests that watch a run when it has a new status or a new chunk.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;

/// Has an entry only for a run that somebody is watching.
#[derive(Default)]
pub(super) struct Watchers(Mutex<HashMap<String, watch::Sender<()>>>);

/// One request's watch on one run.
pub(super) struct Watch {
    watchers: Arc<Watchers>,
    id: String,
    changes: Option<watch::Receiver<()>>,
}

impl Watchers {
    pub(super) fn watch(self: &Arc<Self>, id: &str) -> Watch {
        let changes = self.0.lock().entry(id.to_owned()).or_default().subscribe();
        Watch { watchers: Arc::clone(self), id: id.to_owned(), changes: Some(changes) }
    }

    pub(super) fn notify(&self, id: &str) {
        self.0.lock().get(id).inspect(|watchers| watchers.send_replace(()));
    }
}

impl Watch {
    /// Waits for a change since the watch began, or since this last returned.
    pub(super) async fn changed(&mut self) {
        if let Some(changes) = &mut self.changes {
            // The sender lasts as long as any of its receivers.
            let _ = changes.changed().await;
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watchers = self.watchers.0.lock();
        self.changes = None;
        if watchers.get(&self.id).is_some_and(watch::Sender::is_closed) {
            watchers.remove(&self.id);
        }
    }
}
