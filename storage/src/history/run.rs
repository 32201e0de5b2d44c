//! A file of sorted pointers, searched in place.

use std::{
    fs::{self, File},
    io::{BufReader, Read, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{Error, error::Result, files};

const POINTER_BYTES: usize = 16;
const POSITION_BITS: u32 = 48;
const POINTERS_PER_READ: u64 = 256;

/// Says where in the log an entry with this key may be.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pointer {
    pub(super) key: u64,
    pub(super) position: u64,
}

impl Pointer {
    fn to_bytes(self, slot: u64) -> [u8; POINTER_BYTES] {
        let check = u128::from(self.check(slot));
        (u128::from(self.key) << 64 | check << POSITION_BITS | u128::from(self.position))
            .to_be_bytes()
    }

    fn from_bytes(bytes: [u8; POINTER_BYTES], slot: u64) -> Option<Self> {
        let all = u128::from_be_bytes(bytes);
        let pointer = Self { key: (all >> 64) as u64, position: all as u64 % (1 << POSITION_BITS) };
        (pointer.check(slot) == (all >> POSITION_BITS) as u16).then_some(pointer)
    }

    /// Without it, damage would have the store deny an entry that it has. It is a parity, since a
    /// look-up checks thousands.
    fn check(self, slot: u64) -> u16 {
        let all = self.key ^ self.position ^ slot;
        !((all >> 48 ^ all >> 32 ^ all >> 16 ^ all) as u16)
    }
}

pub(super) struct Run {
    pub(super) epochs: Range<u64>,
    pub(super) len: u64,
    path: PathBuf,
    file: File,
}

impl Run {
    /// `None` if the file's name is not that of a run.
    pub(super) fn open(path: &Path) -> Result<Option<Self>> {
        let epochs = || {
            let (start, end) = path.file_name()?.to_str()?.strip_suffix(".run")?.split_once('-')?;
            let epochs = u64::from(start.parse::<u32>().ok()?)..u64::from(end.parse::<u32>().ok()?);
            (!epochs.is_empty()).then_some(epochs)
        };
        epochs().map(|epochs| Self::at(path.to_owned(), epochs)).transpose()
    }

    pub(super) fn write(
        folder: &Path,
        epochs: Range<u64>,
        sorted: impl Iterator<Item = Result<Pointer>>,
    ) -> Result<Self> {
        let path = folder.join(format!("{:010}-{:010}.run", epochs.start, epochs.end));
        files::publish(&path, |file| {
            sorted
                .zip(0..)
                .try_for_each(|(pointer, slot)| Ok(file.write_all(&pointer?.to_bytes(slot))?))
        })?;
        Self::at(path, epochs)
    }

    /// Merges neighbouring runs, holding only a buffer of each.
    pub(super) fn merge(folder: &Path, parts: &[Arc<Self>]) -> Result<Self> {
        let mut readers = Vec::new();
        for part in parts {
            readers.push(part.read_all()?.peekable());
        }
        let sorted = std::iter::from_fn(|| {
            // An error sorts first, so it ends the merge at once.
            let fronts = readers.iter_mut().filter_map(|reader| {
                let front = reader.peek()?.as_ref().ok().copied();
                Some((front, reader))
            });
            fronts.min_by_key(|(front, _)| *front)?.1.next()
        });
        Self::write(folder, parts[0].epochs.start..parts[parts.len() - 1].epochs.end, sorted)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.len * POINTER_BYTES as u64
    }

    pub(super) fn remove(&self) -> Result<()> {
        Ok(fs::remove_file(&self.path)?)
    }

    /// Keys are hashes, so where one lies can be guessed from its value: this takes one or two
    /// reads however long the run is.
    pub(super) fn find(&self, key: u64, positions: &mut Vec<u64>) -> Result<()> {
        // Every pointer before `low` is under the key, and none from `high` on is.
        let mut low = 0;
        let mut high = self.len;
        let mut low_key = 0;
        let mut high_key = u64::MAX;
        while low < high {
            let share = u128::from(key - low_key) * u128::from(high - low);
            let guess = low + (share / (u128::from(high_key - low_key) + 1)) as u64;
            let start = guess.saturating_sub(POINTERS_PER_READ / 2).max(low);
            let page = self.read(start)?;
            let (Some(first), Some(last)) = (page.first(), page.last()) else { break };
            if last.key < key {
                low = start + page.len() as u64;
                low_key = last.key;
            } else if first.key >= key && start > low {
                high = start;
                high_key = first.key;
            } else {
                return self.collect(key, start, page, positions);
            }
        }
        self.collect(key, low, self.read(low)?, positions)
    }

    /// The positions of the pointers from `first` up to `end`. Keys may repeat, or be no hashes.
    pub(super) fn between(&self, first: Pointer, end: Pointer) -> Result<Vec<u64>> {
        let mut slots = 0..self.len;
        while slots.end - slots.start > POINTERS_PER_READ {
            let middle = slots.start.midpoint(slots.end);
            match self.read(middle)?.first().is_some_and(|pointer| *pointer < first) {
                true => slots.start = middle,
                false => slots.end = middle,
            }
        }
        let mut positions = Vec::new();
        loop {
            let page = self.read(slots.start)?;
            let within = page.iter().filter(|pointer| (first..end).contains(pointer));
            positions.extend(within.map(|pointer| pointer.position));
            if page.last().is_none_or(|last| *last >= end) {
                return Ok(positions);
            }
            slots.start += page.len() as u64;
        }
    }

    pub(super) fn last(&self) -> Result<Option<Pointer>> {
        Ok(self.read(self.len.saturating_sub(1))?.pop())
    }

    fn collect(
        &self,
        key: u64,
        mut start: u64,
        mut page: Vec<Pointer>,
        positions: &mut Vec<u64>,
    ) -> Result<()> {
        loop {
            positions.extend(page.iter().filter(|p| p.key == key).map(|p| p.position));
            if page.last().is_none_or(|last| last.key > key) {
                return Ok(());
            }
            start += page.len() as u64;
            page = self.read(start)?;
        }
    }

    fn read(&self, start: u64) -> Result<Vec<Pointer>> {
        let count = POINTERS_PER_READ.min(self.len.saturating_sub(start)) as usize;
        let mut bytes = vec![[0; POINTER_BYTES]; count];
        self.file.read_exact_at(bytes.as_flattened_mut(), start * POINTER_BYTES as u64)?;
        let page =
            bytes.into_iter().zip(start..).map(|(bytes, slot)| Pointer::from_bytes(bytes, slot));
        page.collect::<Option<_>>().ok_or_else(|| Error::Rebuildable(self.path.clone()))
    }

    fn read_all(&self) -> Result<impl Iterator<Item = Result<Pointer>> + use<'_>> {
        let mut file = BufReader::with_capacity(64 * 1024, File::open(&self.path)?);
        Ok((0..self.len).map(move |slot| {
            let mut bytes = [0; POINTER_BYTES];
            file.read_exact(&mut bytes)?;
            Pointer::from_bytes(bytes, slot).ok_or_else(|| Error::Rebuildable(self.path.clone()))
        }))
    }

    fn at(path: PathBuf, epochs: Range<u64>) -> Result<Self> {
        let file = File::open(&path)?;
        Ok(Self { epochs, len: file.metadata()?.len() / POINTER_BYTES as u64, path, file })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colliding_and_lopsided_keys_are_all_found() {
        let folder = tempfile::tempdir().unwrap();
        let keys = [0; 300].into_iter().chain(1..900).chain([5000; 700]).chain([u64::MAX; 2]);
        let pointers: Vec<_> =
            keys.zip(0..).map(|(key, position)| Pointer { key, position }).collect();
        let run = Run::write(folder.path(), 0..1, pointers.iter().copied().map(Ok)).unwrap();
        for key in [0, 1, 450, 899, 900, 5000, 5001, u64::MAX - 1, u64::MAX] {
            let mut found = Vec::new();
            run.find(key, &mut found).unwrap();
            let expected: Vec<_> =
                pointers.iter().filter(|p| p.key == key).map(|p| p.position).collect();
            assert_eq!(found, expected, "key {key}");
        }
    }
}
