//! Which paths a child may reach. They are worked out anew at each start, since packages come and go.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
};

use rustix::fs::Access;

use crate::{
    Launcher, Sandbox,
    environment::{CERTIFICATE_PATHS, python_user_base},
    installation::{self, entries},
    scratch::Scratch,
};

const SYSTEM: [&str; 21] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/nix/store",
    // These two are often links to /run.
    "/etc/resolv.conf",
    "/etc/localtime",
    "/run/systemd/resolve",
    "/sys/devices/system",
    "/sys/fs/cgroup",
    // No process's own entries, since the host's would come with them.
    "/proc/cpuinfo",
    "/proc/filesystems",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/sys",
    "/proc/uptime",
    "/proc/version",
];
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
/// Where the C library asks for names and addresses.
pub(crate) const NAME_SERVICES: [&str; 2] = ["/run/nscd", "/run/systemd/resolve"];
/// Where the systemd unit of the manual has the host's environment.
const ENVIRONMENT_FILE: &str = "/etc/default/agtp-host";
const ETC_DEPTH_MAX: usize = 4;

/// Every path has its links resolved.
pub(crate) struct Grants<'a> {
    sandbox: &'a Sandbox,
    pub(crate) readable: BTreeSet<PathBuf>,
    pub(crate) writable: BTreeSet<PathBuf>,
    /// Whether `write` names a Unix socket itself. The child could make one in any folder.
    pub(crate) has_a_socket: bool,
}

impl<'a> Grants<'a> {
    pub(crate) fn of(
        child: &'a Launcher,
        scratch: &Scratch,
        environment: &BTreeMap<String, OsString>,
    ) -> Self {
        let folder = &child.sandbox.folder;
        let own = DEVICES.map(Path::new).into_iter().chain([&*scratch.home, &*scratch.temporary]);
        let mut grants = Self {
            sandbox: &child.sandbox,
            readable: BTreeSet::new(),
            has_a_socket: child
                .write
                .iter()
                .any(|path| path.metadata().is_ok_and(|file| file.file_type().is_socket())),
            writable: own.filter_map(|path| path.canonicalize().ok()).collect(),
        };
        // Outer folders first, so that a link which the child has put in one is not followed.
        let mut write = child.write.clone();
        write.sort_by_key(|path| path.components().count());
        for path in write {
            let resolved = grants.resolve(&path);
            grants.writable.extend(resolved);
        }
        for path in &child.read {
            let resolved = grants.resolve(path);
            grants.readable.extend(resolved);
        }
        grants.add_system();

        let variable = |name: &str| environment.get(name).cloned().unwrap_or_default();
        let certificates = CERTIFICATE_PATHS.map(variable);
        let mut needed =
            BTreeSet::from_iter(installation::needed_by(&child.program, &variable("PATH")));
        needed.extend(certificates.iter().flat_map(std::env::split_paths));
        if let Some(own) = child.sandbox.compartment() {
            // The host has made these below a protected folder, and no child can put a link there.
            grants.readable.extend(own.read.iter().chain([&own.folder]).cloned());
            grants.writable.extend(own.is_installer.then(|| own.folder.clone()));
            // pyenv chooses its interpreter by the nearest of these.
            needed.extend(folder.ancestors().map(|above| above.join(".python-version")));
        } else {
            needed.extend(installation::named_by(&child.args, folder));
            needed.extend(installation::project_files(folder).chain(child.code.clone()));
            needed
                .extend(python_user_base().iter().flat_map(|base| installation::packages_of(base)));
        }
        for path in needed.iter().filter(|path| path.is_absolute()) {
            let resolved = grants.resolve(path).filter(|path| !is_too_broad(path));
            grants.readable.extend(resolved);
        }
        grants
    }

    /// `None` for what is missing or protected, or lies where the child can write. That is granted
    /// already, and the child may have made it a link to anywhere.
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let mut above = path.ancestors().skip(1).filter_map(|folder| folder.canonicalize().ok());
        let resolved = path.canonicalize().ok()?;
        let is_safe = self.sandbox.protected_at(&resolved).is_none()
            && !above.any(|folder| self.writable.iter().any(|own| folder.starts_with(own)));
        is_safe.then_some(resolved)
    }

    fn add_system(&mut self) {
        let mut kept_out = self.sandbox.protected.clone();
        kept_out.extend(self.sandbox.folder.canonicalize());
        kept_out.extend(Path::new(ENVIRONMENT_FILE).canonicalize());
        find_private(Path::new("/etc"), ETC_DEPTH_MAX, &mut kept_out);
        for path in SYSTEM.iter().filter_map(|path| fs::canonicalize(path).ok()) {
            self.add_without(path, &kept_out);
        }
    }

    /// Landlock cannot make an exception, so a folder that needs one is granted entry by entry.
    fn add_without(&mut self, path: PathBuf, kept_out: &[PathBuf]) {
        if kept_out.iter().any(|each| path.starts_with(each)) {
            return;
        }
        if !kept_out.iter().any(|each| each.starts_with(&path)) {
            self.readable.insert(path);
            return;
        }
        for entry in entries(&path).filter(|entry| !entry.is_symlink()) {
            self.add_without(entry, kept_out);
        }
    }
}

/// What the host's user can read and others cannot, as root can `/etc/shadow`.
fn find_private(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    for path in entries(folder) {
        match path.symlink_metadata() {
            Ok(file) if file.permissions().mode() & 0o004 == 0 => {
                // A group may be able to open the files of a folder that it cannot list.
                let needed = if file.is_dir() { Access::EXEC_OK } else { Access::READ_OK };
                found.extend(rustix::fs::access(&path, needed).is_ok().then_some(path));
            }
            Ok(file) if file.is_dir() && depth > 1 => find_private(&path, depth - 1, found),
            _ => {}
        }
    }
}

/// A home folder, or a shared one such as `/tmp`, holds far more than a program. Only `read` grants one.
fn is_too_broad(path: &Path) -> bool {
    const STICKY: u32 = 0o1000;
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    home.is_some_and(|home| home.starts_with(path))
        || path.metadata().is_ok_and(|file| file.permissions().mode() & STICKY != 0)
}
