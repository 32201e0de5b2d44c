//! The choices that are made when a store is opened.

use serde::Deserialize;

/// What a durable batch survives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Durability {
    /// A loss of power.
    #[default]
    Synced,
    /// The death of the process, but not of the machine.
    Process,
}

/// How to open a store.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What a durable batch survives.
    pub durability: Durability,
    /// How many entries make an epoch. A store keeps the value that it was created with.
    pub entries_per_epoch: u64,
    /// What entries can be searched by. Without it, a search finds every entry.
    pub labeller: Option<crate::Labeller>,
}

impl Default for Options {
    fn default() -> Self {
        Self { durability: Durability::default(), entries_per_epoch: 16_384, labeller: None }
    }
}
