//! Items sorted into temporary files by an id, so that memory need hold only one file's at a time.

use std::{
    collections::{HashMap, hash_map::Entry},
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
};

use agtp_model::AgentId;

use super::report::Place;

/// In place of a line or a position.
pub(super) const NONE: u64 = u64::MAX;

/// An id, its agent, and the line and position of the record that has it.
pub(super) type Item = ([u8; 32], AgentId, [u64; 2]);

#[derive(Default)]
pub(super) struct Buckets(HashMap<u8, Bucket>);

pub(super) struct Bucket {
    file: BufWriter<File>,
    items: u64,
    /// How many of them have a line.
    pub(super) placed: u64,
}

impl Buckets {
    pub(super) fn add(&mut self, id: [u8; 32], agent: AgentId, place: Place) -> io::Result<()> {
        // A quarter as many files as a byte has values, to stay within a low limit on open files.
        let bucket = match self.0.entry(id[0] / 4) {
            Entry::Occupied(bucket) => bucket.into_mut(),
            Entry::Vacant(free) => free.insert(Bucket {
                file: BufWriter::new(tempfile::tempfile()?),
                items: 0,
                placed: 0,
            }),
        };
        bucket.items += 1;
        bucket.placed += u64::from(place.line.is_some());
        let [line, position] = [place.line, place.position].map(|part| part.unwrap_or(NONE));
        [&id[..], &agent.0, &line.to_be_bytes(), &position.to_be_bytes()]
            .into_iter()
            .try_for_each(|part| bucket.file.write_all(part))
    }

    pub(super) fn into_each(self) -> impl Iterator<Item = Bucket> {
        self.0.into_values()
    }
}

impl Bucket {
    /// In the order in which they were added.
    pub(super) fn read(&mut self, mut each: impl FnMut(Item)) -> io::Result<()> {
        self.file.rewind()?;
        let mut file = BufReader::new(self.file.get_ref());
        let mut ids = [[0; 32]; 2];
        let mut numbers = [[0; 8]; 2];
        for _ in 0..self.items {
            file.read_exact(ids.as_flattened_mut())?;
            file.read_exact(numbers.as_flattened_mut())?;
            each((ids[0], AgentId(ids[1]), numbers.map(u64::from_be_bytes)));
        }
        Ok(())
    }
}

pub(super) fn place_of((.., [line, position]): Item) -> Place {
    Place { line: Some(line), position: (position != NONE).then_some(position), audit_id: None }
}
