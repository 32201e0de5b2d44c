//! Checks that each record named in `prior_actions` comes earlier, on the chain that is named.
//!
//! Records and references are sorted into temporary files by Audit-ID, and each file is then
//! checked on its own, so memory holds the references of one file at most.

use std::{
    collections::{HashMap, hash_map::Entry},
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
};

use agtp_model::{AgentId, AuditId};

use super::{
    Checked,
    chains::Chains,
    coverage::Extent,
    report::{Findings, Place},
};

/// In place of a line: the item is a record, and not a reference to one.
const ITSELF: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Priors {
    /// By the first bits of an id.
    buckets: HashMap<u8, Bucket>,
}

struct Bucket {
    file: BufWriter<File>,
    items: u64,
    /// Memory goes to these, and not to the records that nobody names.
    references: u64,
}

/// An Audit-ID, its agent, and the line and position of the record that refers to it.
type Item = (AuditId, AgentId, [u64; 2]);

impl Priors {
    pub(super) fn add(&mut self, entry: &Checked) -> io::Result<()> {
        let referrer = [entry.place.line.unwrap_or(0), entry.place.position.unwrap_or(ITSELF)];
        for prior in &entry.facts.prior_actions {
            self.file((prior.audit_id, prior.agent_id, referrer))?;
        }
        self.file((entry.id, entry.facts.agent_id, [ITSELF; 2]))
    }

    pub(super) fn finish(
        self,
        extent: Extent,
        chains: &Chains,
        findings: &mut Findings,
    ) -> io::Result<()> {
        let mut first_fault = None::<Item>;
        for bucket in self.buckets.into_values().filter(|bucket| bucket.references > 0) {
            let mut file = bucket.file.into_inner()?;
            let mut named = HashMap::new();
            read(&mut file, bucket.items, |(id, _, [line, _])| {
                if line != ITSELF {
                    named.insert(id, None);
                }
            })?;
            read(&mut file, bucket.items, |item @ (id, agent, [line, _])| {
                match named.get_mut(&id) {
                    Some(owner) if line == ITSELF => *owner = Some(agent),
                    Some(owner) if *owner == Some(agent) => {}
                    Some(None) if extent != Extent::Whole => findings.priors_outside += 1,
                    Some(None) if !chains.has(agent) => findings.doubt(
                        place_of(item),
                        format!(
                            "it builds on {id}, which another host holds for the agent {agent}"
                        ),
                    ),
                    Some(_) if first_fault.is_none_or(|(.., [first, _])| line < first) => {
                        first_fault = Some(item)
                    }
                    _ => {}
                }
            })?;
        }
        if let Some(item @ (id, agent, _)) = first_fault {
            findings.broken(
                place_of(item),
                format!("it builds on {id}, which is not an earlier record of the agent {agent}"),
            );
        }
        Ok(())
    }

    fn file(&mut self, (id, agent, [line, position]): Item) -> io::Result<()> {
        // Half as many files as a byte has values, to stay within a low limit on open files.
        let bucket = match self.buckets.entry(id.0[0] / 2) {
            Entry::Occupied(bucket) => bucket.into_mut(),
            Entry::Vacant(free) => free.insert(Bucket {
                file: BufWriter::new(tempfile::tempfile()?),
                items: 0,
                references: 0,
            }),
        };
        bucket.items += 1;
        bucket.references += u64::from(line != ITSELF);
        [&id.0[..], &agent.0, &line.to_be_bytes(), &position.to_be_bytes()]
            .into_iter()
            .try_for_each(|part| bucket.file.write_all(part))
    }
}

fn read(file: &mut File, items: u64, mut each: impl FnMut(Item)) -> io::Result<()> {
    file.rewind()?;
    let mut file = BufReader::new(file);
    let mut ids = [[0; 32]; 2];
    let mut numbers = [[0; 8]; 2];
    for _ in 0..items {
        file.read_exact(ids.as_flattened_mut())?;
        file.read_exact(numbers.as_flattened_mut())?;
        each((AuditId(ids[0]), AgentId(ids[1]), numbers.map(u64::from_be_bytes)));
    }
    Ok(())
}

fn place_of((.., [line, position]): Item) -> Place {
    Place { line: Some(line), position: (position != ITSELF).then_some(position), audit_id: None }
}
