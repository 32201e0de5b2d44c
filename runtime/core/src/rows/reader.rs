//! Reads rows, with no lock and no way to write.

use std::sync::Arc;

use agtp_model::AgentName;
use agtp_storage::{Reader, Store};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::{
    agents::{AGENTS, AgentRow, NAMES},
    key::KeyPart,
    table::{RowKey, RowRange, Table, decode},
};
use crate::error::StoreError;

/// The rows of an open store. It shows a commit at once, even before that is on disk.
#[derive(Clone)]
pub struct Rows(Arc<Store>);

impl Rows {
    /// The rows of this store.
    pub fn of(store: &Arc<Store>) -> Self {
        Self(Arc::clone(store))
    }

    /// A row's value.
    pub fn get<V: DeserializeOwned>(&self, key: &RowKey<V>) -> Result<Option<V>, StoreError> {
        self.raw(key)?.map(|bytes| decode(&bytes)).transpose()
    }

    /// Only those fields of a row's value that `F` has, which is quicker.
    pub fn get_fields<F: DeserializeOwned, V>(
        &self,
        key: &RowKey<V>,
    ) -> Result<Option<F>, StoreError> {
        self.raw(key)?.map(|bytes| decode(&bytes)).transpose()
    }

    /// The value of a row that must exist, since another row refers to it.
    pub fn require<V: DeserializeOwned>(&self, key: &RowKey<V>) -> Result<V, StoreError> {
        let missing = || agtp_storage::Error::Damaged("a row is missing".to_owned()).into();
        self.get(key)?.ok_or_else(missing)
    }

    /// The length of a row's value, which is not read.
    pub fn value_bytes<V>(&self, key: &RowKey<V>) -> Result<Option<usize>, StoreError> {
        Ok(self.0.value_bytes(&key.bytes)?)
    }

    /// The keys and values in a range.
    pub fn scan<K: KeyPart, V: DeserializeOwned>(
        &self,
        range: RowRange<K, V>,
    ) -> impl Iterator<Item = Result<(K, V), StoreError>> {
        self.scan_raw(range).map(|row| row.and_then(|(key, value)| Ok((key, decode(&value)?))))
    }

    /// The values in a range.
    pub fn values<K: KeyPart, V: DeserializeOwned>(
        &self,
        range: RowRange<K, V>,
    ) -> impl Iterator<Item = Result<V, StoreError>> {
        self.scan(range).map(|row| row.map(|(_, value)| value))
    }

    /// The keys in a range. No value is read.
    pub fn keys<K: KeyPart, V>(
        &self,
        range: RowRange<K, V>,
    ) -> impl Iterator<Item = Result<K, StoreError>> {
        self.sizes(range).map(|row| row.map(|(key, _)| key))
    }

    /// The keys in a range, each with the length of its value.
    pub fn sizes<K: KeyPart, V>(
        &self,
        RowRange { table, prefix, after }: RowRange<K, V>,
    ) -> impl Iterator<Item = Result<(K, usize), StoreError>> {
        self.0.scan_keys(&prefix, after.as_deref()).filter_map(move |row| parse_key(&table, row))
    }

    pub(crate) fn raw<V>(&self, key: &RowKey<V>) -> Result<Option<Bytes>, StoreError> {
        Ok(self.0.get(&key.bytes)?)
    }

    pub(crate) fn scan_raw<K: KeyPart, V>(
        &self,
        RowRange { table, prefix, after }: RowRange<K, V>,
    ) -> impl Iterator<Item = Result<(K, Bytes), StoreError>> {
        self.0.scan(&prefix, after.as_deref()).filter_map(move |row| parse_key(&table, row))
    }
}

/// A key that does not have its table's shape is passed over.
fn parse_key<K: KeyPart, V, T>(
    table: &Table<K, V>,
    row: Result<(Vec<u8>, T), agtp_storage::Error>,
) -> Option<Result<(K, T), StoreError>> {
    match row {
        Ok((key, value)) => Some(Ok((table.parse(&key)?, value))),
        Err(cause) => Some(Err(cause.into())),
    }
}

/// The rows that a check of a deployment can see. `check` must not open the store, since a host may
/// be serving it.
#[derive(Clone, Copy)]
pub enum StoredRows<'a> {
    /// The deployment has never been served.
    None,
    /// This process has the store open.
    Open(&'a Rows),
    /// The store is only looked at.
    ReadOnly(&'a Reader),
}

impl StoredRows<'_> {
    /// A row's value.
    pub fn get<V: DeserializeOwned>(self, key: &RowKey<V>) -> Result<Option<V>, StoreError> {
        match self {
            Self::None => Ok(None),
            Self::Open(rows) => rows.get(key),
            Self::ReadOnly(reader) => {
                reader.get(&key.bytes)?.map(|bytes| decode(&bytes)).transpose()
            }
        }
    }

    /// The agent that has this name.
    pub fn agent_named(self, name: &AgentName) -> Result<Option<AgentRow>, StoreError> {
        self.get(&NAMES.key(name.as_str()))?.map_or(Ok(None), |id| self.get(&AGENTS.key(id)))
    }
}

/// Every row of a table, in a store that is only looked at.
pub fn scan_read_only<K: KeyPart, V: DeserializeOwned>(
    reader: &Reader,
    table: Table<K, V>,
) -> impl Iterator<Item = Result<(K, V), StoreError>> {
    let RowRange { table, prefix, .. } = table.all();
    let rows = reader.scan(&prefix).filter_map(move |row| parse_key(&table, row));
    rows.map(|row| row.and_then(|(key, value)| Ok((key, decode(&value)?))))
}
