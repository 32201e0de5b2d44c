//! One `Budget-Limit`, shared by a request and all the work that is done for it.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use agtp_model::{Cost, Failure, Timestamp};
use agtp_storage::Store;
use parking_lot::Mutex;

use crate::{
    change::Change,
    error::internal,
    host::{Host, new_id},
    rows::{self, Expiring, PurseRow},
};

/// The unit that says how many seconds a budget lasts.
const LIFETIME: &str = "ttl";

pub(crate) struct Purse {
    id: String,
    pub(crate) limit: Cost,
    until: Timestamp,
    spent: Mutex<Cost>,
    /// Whether a stored run or task refers to it, so that what is spent must be stored too.
    is_kept: AtomicBool,
}

/// The purses that rows refer to, so that work which is taken up again shares one.
#[derive(Default)]
pub(crate) struct Purses(Mutex<HashMap<String, Weak<Purse>>>);

impl Purse {
    pub(super) fn new(host: &Host, limit: Cost) -> Arc<Self> {
        let longest = host.limits.session_seconds.duration();
        let stated = limit.amount(LIFETIME).map(Duration::from_secs_f64);
        let until = host.clock.now().plus(stated.map_or(longest, |stated| stated.min(longest)));
        Self::of(PurseRow {
            id: new_id(),
            limit: limit.without(LIFETIME),
            until,
            spent: Cost::default(),
        })
    }

    fn of(PurseRow { id, limit, until, spent }: PurseRow) -> Arc<Self> {
        Arc::new(Self {
            id,
            limit,
            until,
            spent: Mutex::new(spent),
            is_kept: AtomicBool::new(false),
        })
    }

    /// In place of one that nothing has used yet.
    pub(super) fn within(&self, ceiling: &Cost) -> Arc<Self> {
        Self::of(PurseRow { limit: self.limit.within(ceiling), ..self.to_row() })
    }

    pub(crate) fn spent(&self) -> Cost {
        self.spent.lock().clone()
    }

    pub(crate) fn left(&self) -> Cost {
        self.limit.minus(&self.spent.lock())
    }

    /// Takes all of a cost, or nothing.
    pub(crate) fn spend(&self, cost: &Cost, now: Timestamp) -> Result<(), Failure> {
        let mut spent = self.spent.lock();
        let cause = match spent.plus(cost) {
            _ if now > self.until => "the budget's ttl has passed".to_owned(),
            Err(cause) => cause.to_string(),
            Ok(sum) => match sum.excess_over(&self.limit) {
                Some(unit) => format!("this would take more {unit} than is left"),
                None => {
                    *spent = sum;
                    return Ok(());
                }
            },
        };
        let failure = Failure::new(
            456,
            "budget-exceeded",
            format!("{cause}; raise Budget-Limit, or ask for less"),
        );
        Err(failure.with("budget_left", self.limit.minus(&spent)).with("needed", cost))
    }

    /// A price that the whole budget could never cover is the caller's to see beforehand.
    pub(super) fn pay(&self, price: &Cost, now: Timestamp) -> Result<(), Failure> {
        if price.excess_over(&self.limit).is_some() {
            let explanation =
                format!("this endpoint's price is {price}; raise Budget-Limit to that");
            return Err(Failure::new(462, "insufficient-budget", explanation).with("price", price));
        }
        self.spend(price, now)
    }

    /// Gives back what was taken, less what was used after all.
    pub(crate) fn refund(&self, taken: &Cost, used: &Cost) {
        let mut spent = self.spent.lock();
        let rest = spent.minus(taken);
        *spent = rest.plus(used).unwrap_or(rest);
    }

    /// Takes all that is left for another host to spend, and returns it with its `Budget-Limit`.
    pub(crate) fn lend(&self, now: Timestamp) -> (Cost, String) {
        let mut spent = self.spent.lock();
        let left = self.limit.minus(&spent);
        *spent = spent.plus(&left).unwrap_or_else(|_| self.limit.clone());
        let header = format!("{LIFETIME}={:.3}, {left}", self.until.since(now).as_secs_f64());
        (left, header)
    }

    /// Under the lock, so that a later commit never has an earlier sum.
    pub(crate) fn stage(&self, change: &mut Change<'_>) {
        if self.is_kept.load(SeqCst) && !self.spent.lock().is_empty() {
            // Before the sum is read, so that no older sum is written after a newer one.
            change.lock();
            change.put_until(&rows::purse(&self.id), self.spent(), self.until);
        }
    }

    fn to_row(&self) -> PurseRow {
        PurseRow {
            id: self.id.clone(),
            limit: self.limit.clone(),
            until: self.until,
            spent: self.spent(),
        }
    }
}

impl Purses {
    pub(super) fn keep(&self, purse: &Arc<Purse>) -> PurseRow {
        remember(&mut self.0.lock(), purse);
        purse.to_row()
    }

    pub(super) fn find(&self, store: &Store, row: PurseRow) -> Result<Arc<Purse>, Failure> {
        let mut purses = self.0.lock();
        if let Some(purse) = purses.get(&row.id).and_then(Weak::upgrade) {
            return Ok(purse);
        }
        let later: Option<Expiring<Cost>> =
            rows::get(store, &rows::purse(&row.id)).map_err(internal)?;
        let purse =
            Purse::of(PurseRow { spent: later.map_or(row.spent, |later| later.value), ..row });
        remember(&mut purses, &purse);
        Ok(purse)
    }
}

fn remember(purses: &mut HashMap<String, Weak<Purse>>, purse: &Arc<Purse>) {
    if purses.len() == purses.capacity() {
        purses.retain(|_, purse| purse.strong_count() > 0);
        purses.reserve(purses.len());
    }
    purse.is_kept.store(true, SeqCst);
    purses.insert(purse.id.clone(), Arc::downgrade(purse));
}
