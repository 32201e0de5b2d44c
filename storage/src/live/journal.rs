//! Where a group becomes durable: one write and one sync, in two files that are used in turn.
//!
//! A file is written over, since a sync is quickest where it changes no length. What an earlier
//! pass has left is told from the present by its lower serial number.

use std::{fs::File, io::Read, ops::RangeInclusive, os::unix::fs::FileExt, path::Path};

use bytes::Bytes;
use serde_bytes::ByteBuf;

use super::{Access, Writes, decode};
use crate::{Durability, Error, error::Result, files};

/// After a pass of this length the other file is freed. It is chosen to hold an epoch, so that under
/// load the log's tail is sealed and gone before it would be saved.
const PASS_BYTES: RangeInclusive<u64> = 4 * 1024 * 1024..=16 * 1024 * 1024;
const BYTES_PER_ENTRY: u64 = 1024;
/// How much further a pass goes while the other file is freed. Then the writer waits.
const OVERRUN_BYTES: u64 = 4 * 1024 * 1024;
const GROWTH_BYTES: u64 = 256 * 1024;
/// No two frames share one, so a write that is garbled cannot harm an earlier.
const PAGE_BYTES: usize = 4096;
/// Mark, checksum, serial number, length, and whether it was to be synced.
const HEADER_BYTES: usize = 8 + 4 + 8 + 8 + 1;

/// Begins each frame. It is random and never leaves the store, so no value can pass for a frame.
pub(super) type Mark = [u8; 8];

pub(super) struct Journal {
    mark: Mark,
    pass_bytes: u64,
    /// The one that is being written comes first.
    files: [Pass; 2],
    /// That of the newest frame.
    serial: u64,
}

struct Pass {
    file: File,
    length: u64,
    end: u64,
    last_serial: u64,
    /// Where frames lie that came after a torn one.
    strays: Vec<u64>,
    /// Whether it is to be emptied before it is written again.
    is_to_be_wiped: bool,
}

struct Frame<'a> {
    serial: u64,
    is_synced: bool,
    whole: &'a [u8],
}

impl Journal {
    pub(super) fn create(folder: &Path) -> Result<()> {
        (0..2).try_for_each(|number| {
            let file = File::create(path(folder, number))?;
            file.set_len(GROWTH_BYTES)?;
            Ok(file.sync_all()?)
        })
    }

    pub(super) fn copy(from: &Path, to: &Path) -> Result<()> {
        (0..2).try_for_each(|number| {
            let (_, bytes) = read(from, number, Access::Read)?;
            std::fs::write(path(to, number), bytes)?;
            files::sync(&path(to, number))
        })
    }

    /// Hands `replay` each group after the start of `known`, in order. A frame may be torn only if it
    /// came after the end of `known`, and no synced one follows it: any other gap is damage.
    pub(super) fn open(
        folder: &Path,
        access: Access,
        mark: Mark,
        entries_per_epoch: u64,
        known: RangeInclusive<u64>,
        mut replay: impl FnMut(u64, Writes),
    ) -> Result<Self> {
        let mut found = [read(folder, 0, access)?, read(folder, 1, access)?];
        found.sort_by_key(|(_, bytes)| Frame::at(bytes, 0, mark).map(|frame| frame.serial));
        let mut serial = *known.start();
        for (pass, bytes) in &mut found {
            while let Some(frame) =
                Frame::at(bytes, pass.end, mark).filter(|frame| frame.serial == serial + 1)
            {
                let writes: Vec<(ByteBuf, Option<Bytes>)> = decode(&frame.whole[HEADER_BYTES..])?;
                replay(
                    frame.serial,
                    writes.into_iter().map(|(key, value)| (key.into_vec(), value)).collect(),
                );
                serial = frame.serial;
                pass.last_serial = frame.serial;
                pass.end += frame.whole.len().next_multiple_of(PAGE_BYTES) as u64;
            }
        }
        let mut has_lost_one = serial < *known.end();
        // To a reader, frames that are appended meanwhile would look like strays.
        for (pass, bytes) in found.iter_mut().filter(|_| access == Access::Write) {
            for start in (pass.end..pass.length).step_by(PAGE_BYTES) {
                if let Some(frame) = Frame::at(bytes, start, mark).filter(|it| it.serial > serial) {
                    has_lost_one |= frame.is_synced;
                    pass.strays.push(start);
                }
            }
        }
        if has_lost_one {
            return Err(Error::damaged(format!("its journal has lost commit {}", serial + 1)));
        }
        let mut files = found.map(|(pass, _)| pass);
        files.sort_by_key(|pass| std::cmp::Reverse(pass.last_serial));
        let pass_bytes = entries_per_epoch
            .saturating_mul(BYTES_PER_ENTRY)
            .clamp(*PASS_BYTES.start(), *PASS_BYTES.end());
        Ok(Self { mark, pass_bytes, files, serial })
    }

    /// Their serial numbers will be given again, so this must come before the first append.
    pub(super) fn clear_strays(&mut self) -> Result<()> {
        for pass in &mut self.files {
            for start in std::mem::take(&mut pass.strays) {
                pass.file.write_all_at(&Mark::default(), start)?;
                pass.file.sync_data()?;
            }
        }
        Ok(())
    }

    /// For another thread to sync.
    pub(super) fn handles(&self) -> Result<[File; 2]> {
        Ok([self.files[0].file.try_clone()?, self.files[1].file.try_clone()?])
    }

    /// Returns the group's serial number.
    pub(super) fn append(&mut self, writes: &Writes, durability: Durability) -> Result<u64> {
        let bytes =
            writes.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Bytes::len));
        let mut frame = Vec::with_capacity(bytes.sum::<usize>() + PAGE_BYTES);
        frame.resize(HEADER_BYTES, 0);
        let pairs =
            Vec::from_iter(writes.iter().map(|(key, value)| (serde_bytes::Bytes::new(key), value)));
        rmp_serde::encode::write(&mut frame, &pairs).map_err(Error::damaged)?;
        let pass = &mut self.files[0];
        let serial = self.serial + 1;
        let length = frame.len() as u64;
        frame[12..20].copy_from_slice(&serial.to_be_bytes());
        frame[20..28].copy_from_slice(&length.to_be_bytes());
        frame[28] = u8::from(durability == Durability::Synced);
        let checksum = crc32fast::hash(&frame[12..]);
        frame[8..12].copy_from_slice(&checksum.to_be_bytes());
        frame[..8].copy_from_slice(&self.mark);
        frame.resize(frame.len().next_multiple_of(PAGE_BYTES), 0);
        let length = frame.len() as u64;
        if pass.end + length > pass.length {
            pass.length = (pass.end + length).next_multiple_of(GROWTH_BYTES);
            frame.resize((pass.length - pass.end) as usize, 0);
        }
        pass.file.write_all_at(&frame, pass.end)?;
        if durability == Durability::Synced {
            pass.file.sync_data()?;
        }
        pass.end += length;
        pass.last_serial = serial;
        self.serial = serial;
        Ok(serial)
    }

    /// The newest group in the file that is not being written. That file is free once it is saved.
    pub(super) fn earlier_pass(&self) -> u64 {
        self.files[1].last_serial
    }

    pub(super) fn is_full(&self) -> bool {
        self.files[0].end >= self.pass_bytes
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.files[0].end >= self.pass_bytes + OVERRUN_BYTES
    }

    /// Has each file emptied when the journal next turns to it, so that no old frame stays readable.
    pub(super) fn wipe_at_next_turns(&mut self) {
        self.files.iter_mut().for_each(|pass| pass.is_to_be_wiped = true);
    }

    pub(super) fn is_to_be_wiped(&self) -> bool {
        self.files.iter().any(|pass| pass.is_to_be_wiped)
    }

    /// Goes on at the start of the other file, which must be free.
    pub(super) fn turn(&mut self) -> Result<()> {
        self.files.reverse();
        let pass = &mut self.files[0];
        pass.end = 0;
        if std::mem::take(&mut pass.is_to_be_wiped) {
            pass.length = GROWTH_BYTES;
            pass.file.set_len(pass.length)?;
            pass.file.write_all_at(&vec![0; GROWTH_BYTES as usize], 0)?;
            pass.file.sync_data()?;
        } else if pass.length > self.pass_bytes + 2 * OVERRUN_BYTES {
            pass.length = self.pass_bytes;
            pass.file.set_len(pass.length)?;
        }
        Ok(())
    }
}

impl<'a> Frame<'a> {
    fn at(file: &'a [u8], start: u64, mark: Mark) -> Option<Self> {
        let bytes = file.get(start as usize..)?;
        let (checksum, rest) = bytes.strip_prefix(&mark)?.split_first_chunk()?;
        let (serial, rest) = rest.split_first_chunk()?;
        let length = usize::try_from(u64::from_be_bytes(*rest.first_chunk()?)).ok()?;
        let whole = bytes.get(..length).filter(|whole| whole.len() >= HEADER_BYTES)?;
        (crc32fast::hash(&whole[12..]) == u32::from_be_bytes(*checksum)).then(|| Self {
            serial: u64::from_be_bytes(*serial),
            is_synced: whole[28] == 1,
            whole,
        })
    }
}

fn read(folder: &Path, number: u8, access: Access) -> Result<(Pass, Vec<u8>)> {
    let mut file = access.open(&path(folder, number))?;
    if access == Access::Write {
        files::distrust_cache(&file)?;
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    if (bytes.len() as u64) < GROWTH_BYTES {
        return Err(Error::damaged("a file of its journal has been cut short"));
    }
    let length = bytes.len() as u64;
    let strays = Vec::new();
    Ok((Pass { file, length, end: 0, last_serial: 0, strays, is_to_be_wiped: false }, bytes))
}

fn path(folder: &Path, number: u8) -> std::path::PathBuf {
    folder.join(format!("journal-{number}"))
}
