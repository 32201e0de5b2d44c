//! Reminders: calls that an agent makes to itself later.

use std::{collections::BTreeMap, time::Duration};

use agtp_model::Timestamp;
use serde::{Deserialize, Serialize};

/// When a reminder fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Schedule {
    first: First,
    pub(crate) every: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum First {
    After(Duration),
    At(Timestamp),
}

impl Schedule {
    /// Once, after so long.
    pub fn after(delay: Duration) -> Self {
        Self { first: First::After(delay), every: None }
    }

    /// Once, at this moment or as soon after as the host can.
    pub fn at(moment: Timestamp) -> Self {
        Self { first: First::At(moment), every: None }
    }

    /// After each period, until it is cancelled.
    pub fn every(period: Duration) -> Self {
        Self::after(period).then_every(period)
    }

    /// Goes on after the first time. A period is at least 100 ms.
    pub fn then_every(self, period: Duration) -> Self {
        Self { every: Some(period), ..self }
    }

    /// When it first fires, and the time that this is counted from, if it is counted.
    pub(crate) fn first(self, now: Timestamp) -> (Timestamp, Option<Timestamp>) {
        match self.first {
            First::After(delay) => (now.plus(delay), Some(now)),
            First::At(moment) => (moment, None),
        }
    }
}

/// The reminder that started a turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fired {
    /// Its name.
    pub name: String,
    /// How many more times it fell due while it could not fire. This turn stands for them all.
    pub missed: u64,
}

impl Fired {
    #[doc(hidden)]
    pub fn new(name: String, missed: u64) -> Self {
        Self { name, missed }
    }
}

/// A call that an agent has asked to be made to itself.
pub struct Reminder {
    /// Its verb.
    pub method: String,
    /// Its path below the agent.
    pub path: String,
    /// Its body, as JSON.
    pub input: String,
    /// When it first fires.
    pub due: Timestamp,
    /// The time that `due` was counted from, unless it was named.
    pub counted_from: Option<Timestamp>,
    /// Its period, if it repeats.
    pub every: Option<Duration>,
}

/// Names with their new reminders, where `None` cancels.
pub type ReminderChanges = BTreeMap<String, Option<Reminder>>;
