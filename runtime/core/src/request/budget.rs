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
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    ids::new_id,
    node::Node,
    rows::{Expiring, Rows, Table},
    shard::Transaction,
};

/// By id: what a budget has paid so far, once stored work refers to it.
const SPENT: Table<String, Expiring<Cost>> = Table::shared(b"purse/");

/// The unit that says how many seconds a budget lasts.
const LIFETIME: &str = "ttl";

/// What a request, and all the calls that it leads to, may still spend.
pub struct Budget {
    id: String,
    pub(crate) limit: Cost,
    until: Timestamp,
    spent: Mutex<Cost>,
    /// Whether a stored run or task refers to it, so that what is spent must be stored too.
    is_kept: AtomicBool,
}

/// The budgets that rows refer to, so that work which is taken up again shares one.
#[derive(Default)]
pub struct StoredBudgets(Mutex<HashMap<String, Weak<Budget>>>);

/// A budget as a stored run or task has it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct BudgetRow {
    id: String,
    limit: Cost,
    until: Timestamp,
    /// When the work began. Any later sum is in [`SPENT`].
    spent: Cost,
}

impl Budget {
    /// A budget of which nothing has been spent.
    pub fn new(node: &Node, limit: Cost) -> Arc<Self> {
        let longest = node.limits().session_seconds.duration();
        let stated = limit.amount(LIFETIME).map(Duration::from_secs_f64);
        let until = node.clock().now().plus(stated.map_or(longest, |stated| stated.min(longest)));
        Self::of(BudgetRow {
            id: new_id(),
            limit: limit.without(LIFETIME),
            until,
            spent: Cost::default(),
        })
    }

    fn of(BudgetRow { id, limit, until, spent }: BudgetRow) -> Arc<Self> {
        Arc::new(Self {
            id,
            limit,
            until,
            spent: Mutex::new(spent),
            is_kept: AtomicBool::new(false),
        })
    }

    /// A copy with a lower limit. It shares no spending with this one, so it must replace it everywhere.
    pub fn within(&self, ceiling: &Cost) -> Arc<Self> {
        Self::of(BudgetRow { limit: self.limit.within(ceiling), ..self.to_row() })
    }

    pub(crate) fn spent(&self) -> Cost {
        self.spent.lock().clone()
    }

    /// What is left of it.
    pub fn left(&self) -> Cost {
        self.limit.minus(&self.spent.lock())
    }

    /// Takes all of a cost, or nothing.
    pub fn spend(&self, cost: &Cost, now: Timestamp) -> Result<(), Failure> {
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

    /// Pays a price. It is refused with 462 if it is over the whole limit, and 456 if over what is left.
    pub fn pay(&self, price: &Cost, now: Timestamp) -> Result<(), Failure> {
        if price.excess_over(&self.limit).is_some() {
            let explanation =
                format!("this endpoint's price is {price}; raise Budget-Limit to that");
            return Err(Failure::new(462, "insufficient-budget", explanation).with("price", price));
        }
        self.spend(price, now)
    }

    /// Gives back what was taken, less what was used after all.
    pub fn refund(&self, taken: &Cost, used: &Cost) {
        let mut spent = self.spent.lock();
        let rest = spent.minus(taken);
        *spent = rest.plus(used).unwrap_or(rest);
    }

    /// Takes all that is left for another host to spend, and returns it with its `Budget-Limit`.
    pub fn lend(&self, now: Timestamp) -> (Cost, String) {
        let mut spent = self.spent.lock();
        let left = self.limit.minus(&spent);
        *spent = spent.plus(&left).unwrap_or_else(|_| self.limit.clone());
        let header = format!("{LIFETIME}={:.3}, {left}", self.until.since(now).as_secs_f64());
        (left, header)
    }

    /// Stores what has been spent, if a stored run or task refers to this budget.
    pub(crate) fn stage(&self, tx: &mut Transaction<'_>) {
        if self.is_kept.load(SeqCst) && !self.spent.lock().is_empty() {
            // Before the sum is read, so that no older sum is written after a newer one.
            tx.lock();
            tx.put_until(&SPENT.key(&self.id), &self.spent(), self.until);
        }
    }

    fn to_row(&self) -> BudgetRow {
        BudgetRow {
            id: self.id.clone(),
            limit: self.limit.clone(),
            until: self.until,
            spent: self.spent(),
        }
    }
}

impl StoredBudgets {
    pub(super) fn keep(&self, budget: &Arc<Budget>) -> BudgetRow {
        remember(&mut self.0.lock(), budget);
        budget.to_row()
    }

    pub(super) fn find(&self, rows: &Rows, row: BudgetRow) -> Result<Arc<Budget>, Failure> {
        let mut budgets = self.0.lock();
        if let Some(budget) = budgets.get(&row.id).and_then(Weak::upgrade) {
            return Ok(budget);
        }
        let later = rows.get(&SPENT.key(&row.id))?;
        let budget =
            Budget::of(BudgetRow { spent: later.map_or(row.spent, |later| later.value), ..row });
        remember(&mut budgets, &budget);
        Ok(budget)
    }
}

fn remember(budgets: &mut HashMap<String, Weak<Budget>>, budget: &Arc<Budget>) {
    if budgets.len() == budgets.capacity() {
        budgets.retain(|_, budget| budget.strong_count() > 0);
        budgets.reserve(budgets.len());
    }
    budget.is_kept.store(true, SeqCst);
    budgets.insert(budget.id.clone(), Arc::downgrade(budget));
}
