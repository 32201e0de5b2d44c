//! What happens in a store's folder at start: it is created, upgraded or recovered.

use std::{fs, path::Path};

use crate::{
    Error, Options,
    error::Result,
    files,
    folder::{Folder, Format, epochs, first_state, state},
    history::{ENTRIES_PER_BLOCK, Heads, History},
    live::{self, Access, Live},
};

/// Opens the state and the log. A store is created only where no part of one exists, and one of
/// format 1 is upgraded. Nothing is changed until all of it has been found sound.
pub(crate) fn open(folder: &Folder, mut options: Options) -> Result<(Live, History, Heads)> {
    let root = folder.root();
    let state = state(root);
    let unborn = state.with_extension("new");
    if !Folder::holds_store(root) {
        create(root, &unborn, options.entries_per_epoch)?;
    }
    let format = Format::read(root)?;
    options.entries_per_epoch = format.entries_per_epoch;
    if !state.exists() && unborn.exists() {
        fs::rename(&unborn, &state)?;
        files::sync(root)?;
    }
    let open = || {
        let live = Live::open(&state, Access::Write, &state, options)?;
        let (history, heads) =
            History::recover(folder, &live, format.entries_per_epoch, options.labeller)?;
        Ok((live, history, heads))
    };
    let opened = if format.is_first() {
        // Until the format file says otherwise, `state` is only a draft.
        let converted = convert(root, &state).and_then(|()| open());
        let opened = converted.inspect_err(|_| drop(files::remove(&state)))?;
        Format::current(format.entries_per_epoch).publish(root)?;
        tracing::info!("converted the store to the current format");
        opened
    } else {
        open()?
    };
    opened.0.begin()?;
    if first_state(root).exists() {
        files::sync(root)?;
        files::remove(&first_state(root))?;
    }
    Ok(opened)
}

/// The format file comes last: without it, `unborn` is what a crash in here left behind.
fn create(root: &Path, unborn: &Path, entries_per_epoch: u64) -> Result<()> {
    fs::create_dir_all(epochs(root))?;
    if fs::read_dir(epochs(root))?.next().is_some() {
        return Err(Error::damaged("it has history, but no format file or state"));
    }
    files::remove(unborn)?;
    Live::create(unborn)?;
    files::sync(root)?;
    Format::current(entries_per_epoch.max(1).next_multiple_of(ENTRIES_PER_BLOCK)).publish(root)?;
    files::sync(&root.join(".."))
}

fn convert(root: &Path, state: &Path) -> Result<()> {
    files::remove(state)?;
    fs::create_dir(state)?;
    live::convert_format_1(&first_state(root), state)?;
    files::sync(root)
}
