//! Notices that a project's files were saved. It polls, which works on any filesystem and with any editor.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

const LOOK_EVERY: Duration = Duration::from_millis(150);
const FOLDERS: [&str; 3] = ["handlers", "endpoints", "agents"];
const ENDINGS: [&str; 9] = ["py", "ts", "mts", "js", "mjs", "toml", "json", "yaml", "yml"];
/// Past this, further files and folders are not looked at.
const ENTRIES_MAX: usize = 10_000;

/// Each file's size, and when it was changed.
type Files = BTreeMap<PathBuf, (u64, Option<SystemTime>)>;

pub(super) struct Watcher {
    root: PathBuf,
    seen: Files,
}

impl Watcher {
    pub(super) fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), seen: list(root) }
    }

    /// Waits for a change, and then until a save of several files is over.
    pub(super) async fn changed(&mut self) {
        let mut has_changed = false;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let before = std::mem::replace(&mut self.seen, list(&self.root));
            if has_changed && before == self.seen {
                return;
            }
            has_changed |= before != self.seen;
        }
    }

    /// For the files of agents that the caller has made itself.
    pub(super) fn overlook_new_agents(&mut self) {
        let agents = self.root.join("agents");
        for (path, stamp) in
            list(&self.root).into_iter().filter(|(path, _)| path.starts_with(&agents))
        {
            self.seen.entry(path).or_insert(stamp);
        }
    }
}

fn list(root: &Path) -> Files {
    let mut files = Files::new();
    let mut folders = vec![root.to_owned()];
    let mut room = ENTRIES_MAX;
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten().take(room) {
            room -= 1;
            let path = entry.path();
            let name = entry.file_name().to_string_lossy().into_owned();
            let Some(about) = path.metadata().ok().filter(|_| !name.starts_with('.')) else {
                continue;
            };
            let is_watched = match folder == root {
                true => FOLDERS.contains(&name.as_str()),
                false => name != "node_modules" && !path.join("pyvenv.cfg").exists(),
            };
            if about.is_dir() && is_watched {
                folders.push(path);
            } else if path
                .extension()
                .is_some_and(|own| ENDINGS.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
            {
                files.insert(path, (about.len(), about.modified().ok()));
            }
        }
    }
    files
}
