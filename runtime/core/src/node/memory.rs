//! The host-wide bound on memory held by large requests and replies.

use std::sync::Arc;

use agtp_model::Failure;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::deployment::Limits;

/// A message up to this size is free: the cap on connections bounds those, and so a lifecycle
/// call or a refusal always gets through.
pub(crate) const FREE_BYTES: usize = 64 * 1024;

pub(crate) struct Budget {
    main: Pool,
    /// Apart, so that strangers cannot use up what proven callers need.
    unproven: Pool,
}

pub(crate) struct Pool {
    free: Arc<Semaphore>,
    pub(super) bytes: usize,
}

/// Bytes taken from a pool until this is dropped.
#[derive(Default)]
pub(crate) struct Charge(Option<OwnedSemaphorePermit>);

impl Budget {
    pub(crate) fn new(limits: &Limits) -> Self {
        let pool = |bytes| Pool { free: Arc::new(Semaphore::new(bytes)), bytes };
        let bytes = limits.buffered_bytes.get();
        Self { main: pool(bytes - bytes / 4), unproven: pool(bytes / 4) }
    }

    pub(crate) fn pool(&self, is_proven: bool) -> &Pool {
        if is_proven { &self.main } else { &self.unproven }
    }
}

impl Pool {
    /// A charge for the most that `body` may weigh once it is parsed. An estimate alone must not
    /// refuse what an idle host has room for.
    pub(super) fn charge_estimate(&self, weight: usize, body: &[u8]) -> Result<Charge, Failure> {
        let mut charge = Charge::default();
        self.grow(&mut charge, weight.min(self.bytes.saturating_sub(body.len())))?;
        Ok(charge)
    }

    /// Makes `charge` cover a message of so many bytes.
    pub(crate) fn grow(&self, charge: &mut Charge, bytes: usize) -> Result<(), Failure> {
        let more = bytes.saturating_sub(
            FREE_BYTES + charge.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits),
        );
        if more == 0 {
            return Ok(());
        }
        let permit = u32::try_from(more)
            .ok()
            .and_then(|more| Arc::clone(&self.free).try_acquire_many_owned(more).ok());
        let permit = permit.ok_or_else(|| {
            Failure::new(
                503,
                "host-overloaded",
                "the host has no room for another large message; try again shortly",
            )
            .retry_after(1)
        })?;
        match &mut charge.0 {
            Some(held) => held.merge(permit),
            none => *none = Some(permit),
        }
        Ok(())
    }
}

impl Charge {
    /// Gives back what a message of so many bytes does not need.
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        let needed = bytes.saturating_sub(FREE_BYTES);
        if let Some(held) = &mut self.0 {
            held.split(held.num_permits().saturating_sub(needed));
        }
        self.0.take_if(|held| held.num_permits() == 0);
    }

    pub(crate) fn is_free(&self) -> bool {
        self.0.is_none()
    }
}
