//! The log: a tail among the live keys, and before it immutable epochs.

mod archive;
mod block;
mod epoch;
mod index;
mod label_index;
mod proof;
mod run;
mod search;
mod tail;
mod tree;

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

pub use archive::{Archive, Moved};
pub(crate) use block::{ENTRIES_PER_BLOCK, Packer, decompress};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
pub(crate) use tail::pack as pack_tail;

pub use proof::Snapshot;
pub use search::Searched;
pub use tree::TreeHash;

use self::{epoch::Epochs, index::Index, label_index::LabelIndex, run::Pointer, tree::Tree};
use crate::{
    Entry, EntryId, Error, Head, Stream,
    error::Result,
    folder::{self, Folder},
    labels::{Labeller, Labels},
    live::Live,
};

pub(crate) const SEALED_EPOCHS_KEY: &[u8] = b"Mepochs";
const BLOCKS_CACHED: usize = 128;
/// Enough for the tail and an epoch that is yet to be indexed.
const BLOCK_LABELS_CACHED: usize = 1536;

pub(crate) type Heads = HashMap<Stream, Head>;

pub(crate) struct History {
    entries_per_epoch: u64,
    /// How many entries are durable.
    len: AtomicU64,
    sealed_epochs: AtomicU64,
    /// Rebuilt at start, because random keys are what sled writes slowest.
    tail_index: Mutex<BTreeSet<Pointer>>,
    epochs: Epochs,
    index: Index,
    labels: Option<LabelIndex>,
    /// The labels of whole blocks that index lacks.
    block_labels: Cache<u64, Arc<Labels>>,
    tree: Tree,
    /// Whole blocks by number.
    blocks: Cache<u64, Arc<[Entry]>>,
}

impl History {
    /// Refuses what [`recover`](Self::recover) would, short of rebuilding anything.
    pub(crate) fn check(root: &Path, live: &Live, entries_per_epoch: u64) -> Result<()> {
        let epochs = Epochs::new(folder::epochs(root), entries_per_epoch);
        let (sealed_epochs, _) = read_tail(&epochs, live, entries_per_epoch)?;
        // A running host seals more while its state is read.
        if !Folder::is_locked(root) {
            check_not_ahead(&epochs, sealed_epochs)?;
        }
        Tree::check(&folder::tree(root), epochs.blocks(sealed_epochs).start)
    }

    /// Reads only the tail, so its cost does not grow with the log.
    pub(crate) fn recover(
        folder: &Folder,
        live: &Live,
        entries_per_epoch: u64,
        labeller: Option<Labeller>,
    ) -> Result<(Self, Heads)> {
        let epochs = Epochs::new(folder.epochs(), entries_per_epoch);
        // The tail comes first, since opening the tree or the index may write.
        let (sealed_epochs, tail) = read_tail(&epochs, live, entries_per_epoch)?;
        check_not_ahead(&epochs, sealed_epochs)?;
        let open_labels = |labeller| {
            LabelIndex::open(folder.labels(), labeller, (&epochs, sealed_epochs), entries_per_epoch)
        };
        let history = Self {
            labels: labeller.map(open_labels).transpose()?,
            block_labels: Cache::new(BLOCK_LABELS_CACHED),
            entries_per_epoch,
            len: AtomicU64::new(sealed_epochs * entries_per_epoch),
            sealed_epochs: AtomicU64::new(sealed_epochs),
            tail_index: Mutex::default(),
            tree: Tree::open(&folder.tree(), epochs.blocks(sealed_epochs).start, |block| {
                Ok(epochs.read_block(block)?.iter().map(Entry::id).collect())
            })?,
            index: Index::open(folder.index(), &epochs, sealed_epochs)?,
            epochs,
            blocks: Cache::new(BLOCKS_CACHED),
        };
        history.extend(&tail);
        let mut heads = Heads::new();
        note_heads(&mut heads, &tail);
        Ok((history, heads))
    }

    pub(crate) fn len(&self) -> u64 {
        self.len.load(SeqCst)
    }

    /// Makes entries that have become durable findable.
    pub(crate) fn extend(&self, entries: &[(Entry, EntryId)]) {
        self.tree.extend(entries.iter().map(|(_, id)| id));
        let first = self.len.fetch_add(entries.len() as u64, SeqCst);
        self.tail_index.lock().extend(index::pointers(first, entries));
    }

    pub(crate) fn find(&self, id: &EntryId, live: &Live) -> Result<Option<(u64, Entry)>> {
        self.look_up(index::id_key(id), live, |entry| entry.id() == *id)
    }

    /// The first few entries whose ids lie between these two.
    pub(crate) fn find_between(
        &self,
        [first, last]: [&EntryId; 2],
        most: usize,
        live: &Live,
    ) -> Result<Vec<(u64, Entry)>> {
        let start = Pointer { key: index::id_key(first), position: 0 };
        let end = Pointer { key: index::id_key(last), position: u64::MAX };
        let mut positions =
            BTreeSet::from_iter(self.tail_index.lock().range(start..=end).map(|p| p.position));
        for run in self.index.runs() {
            positions.extend(run.between(start, end)?);
        }
        let is_wanted = |entry: &Entry| (first..=last).contains(&&entry.id());
        let entries = positions.into_iter().flat_map(|at| self.entries(at..at + 1, live));
        entries
            .filter(|found| found.as_ref().map_or(true, |(_, entry)| is_wanted(entry)))
            .take(most)
            .collect()
    }

    pub(crate) fn entry(
        &self,
        stream: Stream,
        sequence: u64,
        live: &Live,
    ) -> Result<Option<(u64, Entry)>> {
        let key = index::sequence_key(stream, sequence);
        self.look_up(key, live, |entry| entry.stream == stream && entry.sequence == sequence)
    }

    /// The entries at some positions, which must all be durable.
    pub(crate) fn entries<'a>(
        &'a self,
        span: std::ops::Range<u64>,
        live: &'a Live,
    ) -> impl Iterator<Item = Result<(u64, Entry)>> + use<'a> {
        let mut block = Arc::<[Entry]>::default();
        span.map(move |position| {
            let number = position / ENTRIES_PER_BLOCK;
            let slot = (position % ENTRIES_PER_BLOCK) as usize;
            if slot == 0 || block.is_empty() {
                block =
                    self.blocks.get(&number).map_or_else(|| self.read_block(number, live), Ok)?;
            }
            let entry = block
                .get(slot)
                .ok_or_else(|| Error::damaged(format!("log entry {position} is missing")))?;
            Ok((position, entry.clone()))
        })
    }

    pub(crate) fn entries_per_epoch(&self) -> u64 {
        self.entries_per_epoch
    }

    /// On a disk that is nearly full, the tail stays where it is.
    pub(crate) fn can_seal(&self) -> bool {
        self.full_epochs() > 0 && self.epochs.has_room()
    }

    /// How many wait in the tail.
    pub(crate) fn full_epochs(&self) -> u64 {
        self.len().saturating_sub(self.tail_start()) / self.entries_per_epoch
    }

    /// Copies the oldest epoch of the tail to its file and indexes it. Returns how many epochs
    /// then have files, and the heads as of that epoch's end.
    pub(crate) fn write_epoch(
        &self,
        live: &Live,
        mut before_each_block: impl FnMut(),
    ) -> Result<(u64, Heads)> {
        let epoch = self.sealed_epochs.load(SeqCst);
        let mut heads = Heads::new();
        let mut pointers = Vec::new();
        self.epochs.write(epoch, |number| {
            before_each_block();
            let entries: Vec<_> =
                tail::read_block(live, number)?.into_iter().map(identify).collect();
            pointers.extend(index::pointers(number * ENTRIES_PER_BLOCK, &entries));
            note_heads(&mut heads, &entries);
            Ok(entries)
        })?;
        self.index.add(epoch, pointers)?;
        self.tree.seal(self.epochs.blocks(epoch).end)?;
        Ok((epoch + 1, heads))
    }

    pub(crate) fn forget_tail_before(&self, epoch: u64) {
        self.sealed_epochs.store(epoch, SeqCst);
        let start = self.tail_start();
        self.tail_index.lock().retain(|pointer| pointer.position >= start);
    }

    pub(crate) fn sealed_block_keys(&self, live: &Live) -> Result<Vec<Vec<u8>>> {
        tail::keys_before(live, self.tail_start())
    }

    pub(crate) fn merge_index(&self) -> Result<()> {
        self.index.merge()
    }

    /// How many sealed epochs the index of labels lacks.
    pub(crate) fn unlabelled_epochs(&self) -> u64 {
        let lacking = |index: &LabelIndex| self.sealed_epochs.load(SeqCst) - index.next_epoch();
        self.labels.as_ref().map_or(0, lacking)
    }

    /// Returns false if there is none, or no room for it.
    pub(crate) fn label_next_epoch(
        &self,
        before_each_block: impl FnMut() -> Result<()>,
    ) -> Result<bool> {
        match &self.labels {
            Some(index) if self.unlabelled_epochs() > 0 && self.epochs.has_room() => {
                index.add_next_epoch(&self.epochs, before_each_block).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    fn tail_start(&self) -> u64 {
        self.sealed_epochs.load(SeqCst) * self.entries_per_epoch
    }

    /// Keys are short hashes, so each candidate is checked against the entry itself.
    fn look_up(
        &self,
        key: u64,
        live: &Live,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Result<Option<(u64, Entry)>> {
        // The tail comes first: a pointer leaves it only after it is in a run.
        let same_key = Pointer { key, position: 0 }..=Pointer { key, position: u64::MAX };
        let mut positions: Vec<_> =
            self.tail_index.lock().range(same_key).map(|p| p.position).collect();
        self.index.find(key, &mut positions)?;
        let mut candidates =
            positions.into_iter().flat_map(|position| self.entries(position..position + 1, live));
        candidates.find(|found| found.as_ref().map_or(true, |(_, entry)| wanted(entry))).transpose()
    }

    fn read_block(&self, number: u64, live: &Live) -> Result<Arc<[Entry]>> {
        let is_sealed = || number * ENTRIES_PER_BLOCK < self.tail_start();
        let from_tail = (!is_sealed()).then(|| tail::read_block(live, number));
        let block: Arc<[Entry]> = match from_tail {
            // Asked again, because the block may have left the tail while we read it.
            Some(block) if !is_sealed() => block?.into(),
            _ => self.epochs.read_block(number)?.into(),
        };
        // Another process may bring archived entries back.
        if block.len() as u64 == ENTRIES_PER_BLOCK
            && block.iter().all(|entry| entry.bytes().is_some())
        {
            self.blocks.insert(number, Arc::clone(&block));
        }
        Ok(block)
    }
}

fn identify(entry: Entry) -> (Entry, EntryId) {
    let id = entry.id();
    (entry, id)
}

fn note_heads(heads: &mut Heads, entries: &[(Entry, EntryId)]) {
    for (entry, id) in entries {
        heads.insert(entry.stream, Head { sequence: entry.sequence, id: *id });
    }
}

/// How many epochs are sealed, and the entries after them. The file of each epoch must be there.
fn read_tail(
    epochs: &Epochs,
    live: &Live,
    entries_per_epoch: u64,
) -> Result<(u64, Vec<(Entry, EntryId)>)> {
    let sealed_epochs = live.get_decoded(SEALED_EPOCHS_KEY)?.unwrap_or(0);
    if let Some(lost) = (0..sealed_epochs).find(|epoch| !epochs.exists(*epoch)) {
        return Err(Error::damaged(format!("{} is missing", epochs.path(lost).display())));
    }
    let mut tail = Vec::new();
    let mut end = sealed_epochs * entries_per_epoch;
    loop {
        let block = tail::read_block(live, end / ENTRIES_PER_BLOCK)?;
        end += block.len() as u64;
        let is_last = (block.len() as u64) < ENTRIES_PER_BLOCK;
        tail.extend(block.into_iter().map(|entry| identify(entry.archived())));
        if is_last {
            break;
        }
    }
    tail::check_ends_at(live, end)?;
    Ok((sealed_epochs, tail))
}

/// An epoch's file is written just before it is counted, so one may be ahead.
fn check_not_ahead(epochs: &Epochs, sealed_epochs: u64) -> Result<()> {
    match epochs.exists(sealed_epochs + 1) {
        true => Err(Error::damaged("its state is older than its epochs")),
        false => Ok(()),
    }
}
