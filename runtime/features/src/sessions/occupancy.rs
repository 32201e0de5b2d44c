//! Which sessions have a request inside. Such a session is not idle, however long the request takes.

use std::{collections::HashMap, sync::Arc};

use agtp_model::Digest;
use parking_lot::Mutex;

/// By the hash of a session's id: how many requests are inside.
#[derive(Default)]
pub(super) struct Occupancy(Mutex<HashMap<Digest, usize>>);

/// A request holds this until it is sealed.
pub(super) struct Inside {
    occupancy: Arc<Occupancy>,
    session: Digest,
}

impl Occupancy {
    pub(super) fn enter(self: &Arc<Self>, session: Digest) -> Inside {
        *self.0.lock().entry(session).or_default() += 1;
        Inside { occupancy: Arc::clone(self), session }
    }

    pub(super) fn is_busy(&self, session: Digest) -> bool {
        self.0.lock().contains_key(&session)
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        let mut counts = self.occupancy.0.lock();
        if let Some(count @ 2..) = counts.remove(&self.session) {
            counts.insert(self.session, count - 1);
        }
    }
}
