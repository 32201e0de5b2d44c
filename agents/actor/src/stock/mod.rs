//! The kinds that every host has.

mod echo;
mod memory;
mod search;

use crate::Kind;

/// `echo` and `memory`.
pub(crate) fn kinds() -> Vec<Kind> {
    [echo::kind(), memory::kind()]
        .into_iter()
        .map(|kind| kind.expect("the stock kinds are valid"))
        .collect()
}
