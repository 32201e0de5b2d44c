//! A table ties the shape of its keys to the type of its values.

use std::marker::PhantomData;

use agtp_model::Timestamp;
use agtp_storage::Batch;
use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::key::{CompoundKey, KeyPart};
use crate::error::StoreError;

/// The rows whose keys begin with one prefix. No table's prefix may begin another's.
pub struct Table<K, V> {
    prefix: &'static [u8],
    is_shared: bool,
    types: PhantomData<fn() -> (K, V)>,
}

/// The key of one row, whose value is a `V`.
pub struct RowKey<V> {
    pub(crate) bytes: Vec<u8>,
    pub(crate) is_shared: bool,
    value: PhantomData<fn() -> V>,
}

/// Some neighbouring rows of a table, in the order of their keys.
pub struct RowRange<K, V> {
    pub(crate) table: Table<K, V>,
    pub(crate) prefix: Vec<u8>,
    pub(crate) after: Option<Vec<u8>>,
}

/// A value that is removed when its time is up.
#[derive(Serialize, Deserialize)]
pub struct Expiring<T> {
    /// When it is removed.
    pub until: Timestamp,
    /// The value.
    pub value: T,
}

impl<K: KeyPart, V> Table<K, V> {
    /// A table that several actors write. A transaction that touches it takes the shard's lock.
    pub const fn shared(prefix: &'static [u8]) -> Self {
        Self { prefix, is_shared: true, types: PhantomData }
    }

    /// A table in which each row has one writer at a time, so that it needs no lock.
    pub const fn single_writer(prefix: &'static [u8]) -> Self {
        Self { prefix, is_shared: false, types: PhantomData }
    }

    /// Stands for every table, for code that has a row's whole key.
    pub(crate) const fn any() -> Self {
        Self { prefix: &[], is_shared: true, types: PhantomData }
    }

    /// The key of a row.
    pub fn key(&self, key: K::Borrowed<'_>) -> RowKey<V> {
        RowKey { bytes: self.bytes::<K>(key), is_shared: self.is_shared, value: PhantomData }
    }

    /// The parts of a stored key, if it is one of this table's.
    pub fn parse(&self, key: &[u8]) -> Option<K> {
        K::read(&mut key.strip_prefix(self.prefix)?)
    }

    /// All of its rows.
    pub fn all(self) -> RowRange<K, V> {
        self.starting_with(&[])
    }

    /// The rows whose keys have this first part.
    pub fn under(self, first: <K::First as KeyPart>::Borrowed<'_>) -> RowRange<K, V>
    where
        K: CompoundKey,
    {
        RowRange { prefix: self.bytes::<K::First>(first), table: self, after: None }
    }

    /// The rows whose keys begin with these bytes.
    pub fn starting_with(self, start: &[u8]) -> RowRange<K, V> {
        RowRange { prefix: [self.prefix, start].concat(), table: self, after: None }
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.is_shared
    }

    fn bytes<P: KeyPart>(&self, part: P::Borrowed<'_>) -> Vec<u8> {
        // Room for two ids, so that most keys need one allocation.
        let mut bytes = Vec::with_capacity(self.prefix.len() + 64);
        bytes.extend(self.prefix);
        P::write(part, &mut bytes);
        bytes
    }
}

impl<K: KeyPart, V> RowRange<K, V> {
    /// Leaves out the rows up to and including this key.
    #[must_use]
    pub fn after(self, key: Option<K::Borrowed<'_>>) -> Self {
        Self { after: key.map(|key| self.table.key(key).bytes), ..self }
    }
}

impl<V> RowKey<V> {
    /// The key as it is stored.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Writes the row in a batch, for a store that no host is serving yet. A host writes through a
    /// `Transaction`.
    pub fn put_in(&self, batch: &mut Batch, value: &V)
    where
        V: Serialize,
    {
        batch.put(&self.bytes, encode(value));
    }
}

/// A value as it is stored.
pub fn encode(value: &impl Serialize) -> Bytes {
    rmp_serde::to_vec_named(value).expect("rows are plain data").into()
}

/// A value from its stored bytes.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StoreError> {
    rmp_serde::from_slice(bytes).map_err(|cause| {
        agtp_storage::Error::Damaged(format!("a row is unreadable: {cause}")).into()
    })
}
