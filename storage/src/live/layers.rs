//! The saved keys and values: a stack of files, in which a newer one overrides those below it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;

use super::{
    Access,
    changes::Changes,
    extent::{ExtentFile, Value},
    manifest::{Listed, Shape},
    table::{BlockCache, Table},
};
use crate::{Error, error::Result};

/// A key, with `None` if it has been removed.
pub(super) type Found = (Bytes, Option<Value>);

#[derive(Clone)]
pub(super) enum Layer {
    Changes(Arc<Changes>),
    Table(Arc<Table>),
}

#[derive(Clone)]
pub(super) struct Layers {
    /// Takes what is saved.
    pub(super) top: Arc<Changes>,
    /// Newest first. Changes are among them only until a compaction has made a table of them.
    pub(super) below: Vec<Layer>,
}

impl Layers {
    pub(super) fn open(
        folder: &Path,
        listed: &[Listed],
        access: Access,
        scratch: &Path,
        cache: &Arc<BlockCache>,
    ) -> Result<Self> {
        let open = |&Listed { number, length, shape }: &Listed| {
            Ok(match shape {
                Shape::Changes(last) => {
                    let file = ExtentFile::open(changes_path(folder, number), length, access)?;
                    Layer::Changes(Changes::open(number, file, last, scratch)?.into())
                }
                Shape::Table(root) => {
                    let file = ExtentFile::open(table_path(folder, number), length, access)?;
                    Layer::Table(Table { number, file, root, cache: Arc::clone(cache) }.into())
                }
            })
        };
        let mut layers = listed.iter().map(open);
        let Some(Layer::Changes(top)) = layers.next().transpose()? else {
            return Err(Error::damaged("its manifest lists no file of changes"));
        };
        Ok(Self { top, below: layers.collect::<Result<_>>()? })
    }

    /// Newest first.
    pub(super) fn all(&self) -> impl Iterator<Item = Layer> {
        [Layer::Changes(Arc::clone(&self.top))].into_iter().chain(self.below.iter().cloned())
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Value>> {
        Ok(self.all().find_map(|layer| layer.get(key).transpose()).transpose()?.flatten())
    }

    /// The first key from `from` on, as the newest layer that has it says.
    pub(super) fn next(&self, from: &[u8]) -> Result<Option<Found>> {
        let mut first: Option<Found> = None;
        for layer in self.all() {
            first = first.into_iter().chain(layer.next(from)?).min_by(|a, b| a.0.cmp(&b.0));
        }
        Ok(first)
    }

    pub(super) fn file_bytes(&self) -> u64 {
        self.all().map(|layer| layer.file().length()).sum()
    }
}

impl Layer {
    pub(super) fn file(&self) -> &Arc<ExtentFile> {
        match self {
            Self::Changes(changes) => &changes.file,
            Self::Table(table) => &table.file,
        }
    }

    pub(super) fn next(&self, from: &[u8]) -> Result<Option<Found>> {
        let found = match self {
            Self::Changes(changes) => changes.database.next(from),
            Self::Table(table) => table.next(from),
        };
        Ok(found?.map(|(key, stored)| (key, self.file().value(stored))))
    }

    pub(super) fn listed(&self) -> Listed {
        let (number, shape) = match self {
            Self::Changes(changes) => (changes.number, Shape::Changes(changes.last())),
            Self::Table(table) => (table.number, Shape::Table(table.root)),
        };
        Listed { number, length: self.file().length(), shape }
    }

    /// The outer `None` means that it says nothing of the key.
    fn get(&self, key: &[u8]) -> Result<Option<Option<Value>>> {
        let stored = match self {
            Self::Changes(changes) => changes.database.get(key)?,
            Self::Table(table) => {
                table.next(key)?.filter(|(found, _)| found == key).map(|(_, stored)| stored)
            }
        };
        Ok(stored.map(|stored| self.file().value(stored)))
    }
}

pub(super) fn changes_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number:010}.changes"))
}

pub(super) fn table_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number:010}.table"))
}
