//! The host-wide bound on memory held by large requests and replies.

use std::sync::Arc;

use agtp_model::Failure;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::files::Limits;

/// A message up to this size is free: the cap on connections bounds those, and so a lifecycle
/// call or a refusal always gets through.
pub const FREE_BYTES: usize = 64 * 1024;

pub struct MemoryPools {
    main: MemoryPool,
    /// Apart, so that strangers cannot use up what proven callers need.
    unproven: MemoryPool,
}

pub struct MemoryPool {
    free: Arc<Semaphore>,
    bytes: usize,
}

/// Bytes taken from a pool until this is dropped.
#[derive(Default)]
pub struct Reservation(Option<OwnedSemaphorePermit>);

impl MemoryPools {
    pub(crate) fn new(limits: &Limits) -> Self {
        let pool = |bytes| MemoryPool { free: Arc::new(Semaphore::new(bytes)), bytes };
        let bytes = limits.buffered_bytes.get();
        Self { main: pool(bytes - bytes / 4), unproven: pool(bytes / 4) }
    }

    pub fn pool(&self, is_proven: bool) -> &MemoryPool {
        if is_proven { &self.main } else { &self.unproven }
    }
}

impl MemoryPool {
    /// A reservation for the most that `body` may weigh once it is parsed. An estimate alone must not
    /// refuse what an idle host has room for.
    pub(crate) fn reserve_estimate(
        &self,
        weight: usize,
        body: &[u8],
    ) -> Result<Reservation, Failure> {
        let mut reservation = Reservation::default();
        self.grow(&mut reservation, weight.min(self.bytes.saturating_sub(body.len())))?;
        Ok(reservation)
    }

    /// Makes `reservation` cover a message of so many bytes.
    pub fn grow(&self, reservation: &mut Reservation, bytes: usize) -> Result<(), Failure> {
        let more = bytes.saturating_sub(
            FREE_BYTES + reservation.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits),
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
        match &mut reservation.0 {
            Some(held) => held.merge(permit),
            none => *none = Some(permit),
        }
        Ok(())
    }
}

impl Reservation {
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
