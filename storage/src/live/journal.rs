//! Where a group becomes durable: one write and one sync, in two files that are used in turn.
//!
//! A file is written over, since a sync is quickest where it changes no length. What an earlier
//! pass has left is told from the present by its lower serial number.

use std::{
    fs::File,
    io::{ErrorKind, Read},
    ops::RangeInclusive,
    os::unix::fs::FileExt,
    path::Path,
};

use bytes::Bytes;
use serde_bytes::ByteBuf;

use super::{Writes, decode};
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
    pub(super) serial: u64,
}

struct Pass {
    file: File,
    length: u64,
    end: u64,
    last_serial: u64,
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

    /// Hands `replay` each group after `saved`, in order. A frame may be torn only if it came after
    /// `reached`, and no synced one follows it: any other gap is damage.
    pub(super) fn open(
        folder: &Path,
        mark: Mark,
        entries_per_epoch: u64,
        (saved, reached): (u64, u64),
        mut replay: impl FnMut(u64, Writes),
    ) -> Result<Self> {
        let mut found = [read(folder, 0)?, read(folder, 1)?];
        found.sort_by_key(|(_, bytes)| Frame::at(bytes, 0, mark).map(|frame| frame.serial));
        let mut serial = saved;
        for (pass, bytes) in &mut found {
            while let Some(frame) =
                Frame::at(bytes, pass.end, mark).filter(|frame| frame.serial == serial + 1)
            {
                let writes: Vec<(ByteBuf, Option<Bytes>)> = decode(&frame.whole[HEADER_BYTES..])?;
                replay(
                    frame.serial,
                    writes.into_iter().map(|(key, value)| (key.into_vec(), value)).collect(),
                );
                (serial, pass.last_serial) = (frame.serial, frame.serial);
                pass.end += frame.whole.len().next_multiple_of(PAGE_BYTES) as u64;
            }
        }
        let strays = found.iter().flat_map(|(pass, bytes)| {
            let starts = (pass.end..pass.length).step_by(PAGE_BYTES);
            starts
                .filter_map(move |start| Some((&pass.file, start, Frame::at(bytes, start, mark)?)))
        });
        let strays = Vec::from_iter(strays.filter(|(.., frame)| frame.serial > serial));
        if serial < reached || strays.iter().any(|(.., frame)| frame.is_synced) {
            return Err(Error::damaged(format!("its journal has lost commit {}", serial + 1)));
        }
        // Their serial numbers will be given again.
        for (file, start, _) in strays {
            file.write_all_at(&Mark::default(), start)?;
            file.sync_data()?;
        }
        let mut files = found.map(|(pass, _)| pass);
        files.sort_by_key(|pass| std::cmp::Reverse(pass.last_serial));
        let pass_bytes = entries_per_epoch
            .saturating_mul(BYTES_PER_ENTRY)
            .clamp(*PASS_BYTES.start(), *PASS_BYTES.end());
        Ok(Self { mark, pass_bytes, files, serial })
    }

    /// For another thread to sync.
    pub(super) fn handles(&self) -> Result<[File; 2]> {
        Ok([self.files[0].file.try_clone()?, self.files[1].file.try_clone()?])
    }

    /// Returns the group's serial number.
    pub(super) fn append(&mut self, writes: &Writes, durability: Durability) -> Result<u64> {
        let mut frame = vec![0; HEADER_BYTES];
        let pairs =
            Vec::from_iter(writes.iter().map(|(key, value)| (serde_bytes::Bytes::new(key), value)));
        rmp_serde::encode::write(&mut frame, &pairs).map_err(Error::damaged)?;
        let (pass, serial, length) = (&mut self.files[0], self.serial + 1, frame.len() as u64);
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
        (pass.end, pass.last_serial, self.serial) = (pass.end + length, serial, serial);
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

    /// Goes on at the start of the other file, which must be free.
    pub(super) fn turn(&mut self) -> Result<()> {
        self.files.reverse();
        let pass = &mut self.files[0];
        pass.end = 0;
        if pass.length > self.pass_bytes + 2 * OVERRUN_BYTES {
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

fn read(folder: &Path, number: u8) -> Result<(Pass, Vec<u8>)> {
    let mut file =
        File::options().read(true).write(true).open(path(folder, number)).map_err(|cause| {
            match cause.kind() {
                ErrorKind::NotFound => Error::damaged("a file of its journal is missing"),
                _ => cause.into(),
            }
        })?;
    files::distrust_cache(&file)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    if (bytes.len() as u64) < GROWTH_BYTES {
        return Err(Error::damaged("a file of its journal has been cut short"));
    }
    Ok((Pass { file, length: bytes.len() as u64, end: 0, last_serial: 0 }, bytes))
}

fn path(folder: &Path, number: u8) -> std::path::PathBuf {
    folder.join(format!("journal-{number}"))
}
