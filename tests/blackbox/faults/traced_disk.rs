//! A store's folder as a disk would hold it, worked out from the host's system calls.
//!
//! A write counts as on the disk only if it had ended before a sync of its file began, and that
//! sync has ended. A new name counts only after such a sync of its folder.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
};

use rand::{RngExt, rngs::SmallRng};

use crate::harness::files_below;

pub(super) const STRACE_FLAGS: [&str; 6] = [
    "-y",
    "-xx",
    "-s",
    "100000000",
    "-e",
    "trace=openat,write,writev,pwrite64,ftruncate,fsync,fdatasync,rename,unlink,renameat,renameat2,unlinkat,truncate,pwritev,pwritev2",
];
const PAGE_BYTES: usize = 4096;

pub(super) enum Event {
    /// The host begins to send something on this socket.
    Send(PathBuf),
    Create(PathBuf),
    /// With no offset, at the end.
    Write(PathBuf, Option<usize>, Vec<u8>),
    Truncate(PathBuf, usize),
    /// With no new name, a removal.
    Rename(PathBuf, Option<PathBuf>),
    SyncBegins(u32, PathBuf),
    SyncEnds(u32),
}

#[derive(Default)]
struct File {
    on_disk: Vec<u8>,
    /// Each with its time and offset. No bytes is a new length.
    cached: Vec<(usize, usize, Option<Vec<u8>>)>,
    length: usize,
}

type Names = BTreeMap<PathBuf, usize>;

#[derive(Default)]
pub(super) struct Disk {
    files: Vec<File>,
    names: Names,
    names_on_disk: Names,
    /// By thread: what it is syncing, since when, and the names as they then were.
    syncs: HashMap<u32, (PathBuf, usize, Names)>,
    time: usize,
}

/// What a trace shows below a folder, with paths from there.
pub(super) fn events(trace: &str, root: &Path) -> Vec<Event> {
    let (mut begun, mut events) = (HashMap::new(), Vec::new());
    for line in trace.lines() {
        let (thread, text) = line
            .split_once(' ')
            .map(|(thread, text)| (thread.parse().unwrap(), text.trim_start()))
            .unwrap();
        let call =
            if text.starts_with("<...") { begun.remove(&thread).unwrap_or_default() } else { text };
        let Some((name, arguments)) = call.split_once('(') else { continue };
        let mut texts =
            arguments.split(['<', '>', '"']).filter(|part| part.starts_with("\\x")).map(unescape);
        let mut path = || {
            texts
                .next()
                .map(|bytes| PathBuf::from(String::from_utf8(bytes).unwrap()))
                .unwrap_or_default()
        };
        let has_a_folder = name.ends_with("at") || name.ends_with("at2");
        let whole = if has_a_folder { path().join(path()) } else { path() };
        let is_beginning = !text.starts_with("<...");
        // No start reads what sled has left.
        let own = whole.strip_prefix(root).ok().map(Path::to_owned);
        let own = own.filter(|own| !own.to_string_lossy().contains("/sled-"));
        if is_beginning && name == "writev" && whole.to_string_lossy().starts_with("socket:") {
            events.push(Event::Send(whole.clone()));
        }
        if is_beginning && name.ends_with("sync") {
            events.extend(own.clone().map(|path| Event::SyncBegins(thread, path)));
        }
        if text.ends_with("<unfinished ...>") {
            begun.insert(thread, text);
            continue;
        }
        let has_succeeded = text
            .rsplit_once("= ")
            .is_some_and(|(_, result)| result.starts_with(|c: char| c.is_ascii_digit()));
        let Some(own) = own.filter(|_| has_succeeded) else { continue };
        let last_number = || {
            arguments
                .rsplit_once(", ")
                .unwrap()
                .1
                .split([')', ' '])
                .next()
                .unwrap()
                .parse()
                .unwrap()
        };
        let event = match name {
            "openat" if arguments.contains("O_CREAT") => {
                events.push(Event::Create(own.clone()));
                if !arguments.contains("O_TRUNC") {
                    continue;
                }
                Event::Truncate(own, 0)
            }
            "openat" => continue,
            "write" => Event::Write(own, None, texts.next().unwrap()),
            "pwrite64" => Event::Write(own, Some(last_number()), texts.next().unwrap()),
            "ftruncate" => Event::Truncate(own, last_number()),
            "rename" => Event::Rename(own, Some(path().strip_prefix(root).unwrap().to_owned())),
            "unlink" | "unlinkat" => Event::Rename(own, None),
            "fsync" | "fdatasync" => Event::SyncEnds(thread),
            other => panic!("the store has used {other}, which this disk does not know"),
        };
        events.push(event);
    }
    events
}

fn unescape(text: &str) -> Vec<u8> {
    let digit = |digit: u8| if digit > b'9' { digit - b'a' + 10 } else { digit - b'0' };
    text.as_bytes()
        .as_chunks::<4>()
        .0
        .iter()
        .map(|[.., high, low]| digit(*high) << 4 | digit(*low))
        .collect()
}

impl Disk {
    /// A folder that is all on the disk.
    pub(super) fn of(root: &Path) -> Self {
        let mut disk = Self::default();
        for (name, on_disk) in files_below(root).into_iter().filter(|(name, _)| name != "reserve") {
            disk.names.insert(name, disk.files.len());
            disk.files.push(File { length: on_disk.len(), on_disk, cached: Vec::new() });
        }
        Self { names_on_disk: disk.names.clone(), ..disk }
    }

    pub(super) fn apply(&mut self, event: Event) {
        self.time += 1;
        match event {
            Event::Send(_) => {}
            Event::Create(path) => {
                if *self.names.entry(path).or_insert(self.files.len()) == self.files.len() {
                    self.files.push(File::default());
                }
            }
            Event::Write(path, offset, bytes) => {
                let file = &mut self.files[self.names[&path]];
                let offset = offset.unwrap_or(file.length);
                file.length = file.length.max(offset + bytes.len());
                file.cached.push((self.time, offset, Some(bytes)));
            }
            Event::Truncate(path, length) => {
                let file = &mut self.files[self.names[&path]];
                file.length = length;
                file.cached.push((self.time, length, None));
            }
            Event::Rename(old, new) => {
                let file = self.names.remove(&old);
                self.names.extend(new.zip(file));
            }
            Event::SyncBegins(thread, path) => {
                _ = self.syncs.insert(thread, (path, self.time, self.names.clone()))
            }
            Event::SyncEnds(thread) => {
                let (path, began, names) = self.syncs.remove(&thread).unwrap();
                if let Some(File { on_disk, cached, .. }) =
                    names.get(&path).map(|file| &mut self.files[*file])
                {
                    cached
                        .extract_if(.., |(time, ..)| *time < began)
                        .for_each(|(_, offset, bytes)| change(on_disk, offset, bytes.as_deref()));
                }
                self.names_on_disk.retain(|name, _| name.parent() != Some(&path));
                self.names_on_disk
                    .extend(names.into_iter().filter(|(name, _)| name.parent() == Some(&path)));
            }
        }
    }

    /// Writes what a loss of power might leave now: all that was synced, and each other page by this chance.
    pub(super) fn leave(&self, root: &Path, chance: f64, dice: &mut SmallRng) {
        for (name, file) in if dice.random_bool(chance) { &self.names } else { &self.names_on_disk }
        {
            let mut left = self.files[*file].on_disk.clone();
            for (_, offset, bytes) in &self.files[*file].cached {
                let Some(bytes) = bytes else {
                    if dice.random_bool(chance) {
                        change(&mut left, *offset, None);
                    }
                    continue;
                };
                let (first, rest) =
                    bytes.split_at(bytes.len().min(PAGE_BYTES - offset % PAGE_BYTES));
                [first].into_iter().chain(rest.chunks(PAGE_BYTES)).fold(*offset, |offset, page| {
                    if dice.random_bool(chance) {
                        change(&mut left, offset, Some(page));
                    }
                    offset + page.len()
                });
            }
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), left).unwrap();
        }
        fs::create_dir_all(root.join("epochs")).unwrap();
    }
}

fn change(file: &mut Vec<u8>, offset: usize, bytes: Option<&[u8]>) {
    file.resize(bytes.map_or(offset, |bytes| file.len().max(offset + bytes.len())), 0);
    bytes.inspect(|bytes| file[offset..][..bytes.len()].copy_from_slice(bytes));
}
