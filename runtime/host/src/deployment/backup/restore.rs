//! Makes a deployment from a backup. Nothing is in place until all of it has been verified.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use agtp_core::{
    error::Error,
    files::{CONFIG_FILE, create_file},
    rows::{HOST_ROW, HostRow, Rows, TENANTS},
    setup::tenants::SECRETS_KEY_FILE,
};
use agtp_model::{Digest, PublicKey, Timestamp};
use agtp_storage::{Loader, Store};
use agtp_wire::signed::{Jws, LogHead, Restore};
use serde::Serialize;

use super::{
    CHUNKS, CaughtUp, Contents, FILES, MEMBER_BYTES_MAX, SEAL_FILE, Seal, VERSION, VERSION_FILE,
    catch_up::{note_later_events, note_restore},
    encryption,
};

/// How to restore a backup.
pub struct RestoreOptions {
    /// The key that must have sealed the backup. Without it, the seal shows that the backup is
    /// intact, but not who made it.
    pub sealed_by: Option<PublicKey>,
    /// The age identity that decrypts it.
    pub identity: Option<PathBuf>,
    /// A later export of the log. Without one, all that came after the backup is lost.
    pub catch_up: Option<PathBuf>,
}

/// What a backup held.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Restored {
    /// When it was finished.
    pub made_at: Timestamp,
    /// The length of its log.
    pub size: u64,
    /// That log's Merkle root.
    pub root: Digest,
    /// The key that sealed it. The restored store accepts only this key as its registrar's.
    pub registrar_key: PublicKey,
    /// The host's own keys that it lacks, and that must be put back before it serves.
    pub missing_keys: Vec<PathBuf>,
    /// What is applied again from a later export.
    pub caught_up: Option<CaughtUp>,
}

/// Restores a backup into a folder that is new or empty.
pub fn restore(
    backup: &Path,
    root: &Path,
    RestoreOptions { sealed_by, identity, catch_up }: RestoreOptions,
) -> Result<Restored, Error> {
    let unwritable = |cause| Error::unwritable(root, &cause);
    let file = encryption::open(backup, identity.as_deref())?;
    let is_new = !root.exists();
    fs::create_dir_all(root).map_err(unwritable)?;
    if names_in(root).map_err(unwritable)?.iter().any(|name| name != "lost+found") {
        return Err(Error::Refused(format!(
            "{} is not empty, and a restore overwrites nothing; name a new folder",
            root.display()
        )));
    }
    let restore = || {
        // Inside the folder, which may be a volume of its own.
        let staging =
            tempfile::Builder::new().prefix(".restoring").tempdir_in(root).map_err(unwritable)?;
        let (mut restored, store) = unpack(backup, file, staging.path())?;
        if sealed_by.is_some_and(|key| key != restored.registrar_key) {
            return Err(Error::Refused(format!(
                "{} is sealed by another key, {}; find out who made it",
                backup.display(),
                restored.registrar_key
            )));
        }
        let head = LogHead { root: restored.root, size: restored.size };
        restored.caught_up =
            catch_up.map(|export| note_later_events(&store, head, &export)).transpose()?;
        let caught_up_to = restored.caught_up.as_ref().map(|caught_up| caught_up.log);
        note_restore(
            &store,
            Restore { backup: head, backup_made_at: restored.made_at, caught_up_to },
        )?;
        store.close()?;
        drop(store);
        put_in_place(staging.path(), root).map(|()| restored).map_err(unwritable)
    };
    restore().inspect_err(|_| _ = is_new.then(|| fs::remove_dir(root)))
}

fn unpack(backup: &Path, file: impl Read, into: &Path) -> Result<(Restored, Arc<Store>), Error> {
    let damaged = |cause: &str| super::damaged(backup, cause);
    let mut tar = tar::Archive::new(file);
    let mut contents = Contents::default();
    let mut loader = Loader::new(&into.join("data"))?;
    let mut seal = None;
    for (place, member) in tar.entries().map_err(|_| damaged("it is not a tar file"))?.enumerate() {
        let (name, mode, content) =
            member.and_then(read).map_err(|_| damaged("a part is unreadable"))?;
        let is_plain = name.components().all(|part| matches!(part, Component::Normal(_)));
        match name.strip_prefix(FILES) {
            _ if place == 0 => match String::from_utf8_lossy(&content)
                .trim()
                .parse::<u32>()
                .ok()
                .filter(|_| name == Path::new(VERSION_FILE))
            {
                Some(..=VERSION) => {}
                Some(_) => {
                    return Err(Error::Refused(
                        "a later version wrote this backup; upgrade agtp-host".to_owned(),
                    ));
                }
                None => return Err(damaged("it does not begin like one")),
            },
            _ if seal.is_some() || !is_plain => return Err(damaged("it has a stray part")),
            _ if name == Path::new(SEAL_FILE) => {
                seal = Some(String::from_utf8_lossy(&content).into_owned());
                continue;
            }
            _ if name.starts_with(CHUNKS) => loader.load(&content)?,
            Ok(path) if !path.starts_with("data") => {
                create_file(&into.join(path), &content, mode & 0o777)?
            }
            _ => return Err(damaged("it has a stray part")),
        }
        contents.add(&name, mode, &content);
    }
    let seal = seal.ok_or_else(|| damaged("its end is missing"))?;
    let store = Arc::new(loader.finish()?);
    let HostRow { registrar_key, .. } = Rows::of(&store).require(&HOST_ROW.key(()))?;
    let seal = Jws::parse(&seal).and_then(|seal| seal.verify::<Seal>(&registrar_key)).ok();
    let seal = seal
        .filter(|seal| seal.agtp_backup_digest == contents.digest())
        .ok_or_else(|| damaged("it does not match its seal"))?;
    let size = store.size();
    let mut keys = vec!["signing.key", "registrar.key", "tls.key"];
    for tenant in Rows::of(&store).values(TENANTS.all()) {
        if !tenant?.secrets.is_empty() {
            keys.push(SECRETS_KEY_FILE);
            break;
        }
    }
    let keys = keys.into_iter().map(|name| Path::new("keys").join(name));
    let root = Digest(store.snapshot(size)?.root()?);
    let missing_keys = keys.filter(|key| !into.join(key).exists()).collect();
    Ok((
        Restored {
            made_at: seal.made_at,
            size,
            root,
            registrar_key,
            missing_keys,
            caught_up: None,
        },
        store,
    ))
}

fn read(member: tar::Entry<'_, impl Read>) -> io::Result<(PathBuf, u32, Vec<u8>)> {
    let name = member.path()?.into_owned();
    let mode = member.header().mode()?;
    let mut content = Vec::new();
    member.take(MEMBER_BYTES_MAX).read_to_end(&mut content)?;
    Ok((name, mode, content))
}

/// The configuration goes last, since that is what makes a folder a deployment.
fn put_in_place(staging: &Path, root: &Path) -> io::Result<()> {
    let mut names = names_in(staging)?;
    names.sort_by_key(|name| name == CONFIG_FILE);
    names.iter().try_for_each(|name| fs::rename(staging.join(name), root.join(name)))?;
    File::open(root)?.sync_all()
}

fn names_in(folder: &Path) -> io::Result<Vec<std::ffi::OsString>> {
    fs::read_dir(folder)?.map(|found| Ok(found?.file_name())).collect()
}
