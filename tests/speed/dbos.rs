//! DBOS from PyPI, with its default database, which is SQLite.

use std::{fs, path::Path, process::Command};

use crate::peer::{Peer, start_printing};

const PACKAGES: [&str; 2] = ["dbos==3.9.0", "aiohttp==3.14.5"];

pub(crate) fn start() -> Option<Peer> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("dbos");
    let python = folder.join("bin/python");
    let succeeds = |command: &mut Command| command.output().is_ok_and(|ran| ran.status.success());
    let is_installed = succeeds(Command::new(&python).args(["-c", "import dbos, aiohttp"]))
        || (succeeds(Command::new("python3").args(["-m", "venv"]).arg(&folder))
            && succeeds(Command::new(&python).args(["-m", "pip", "install"]).args(PACKAGES)));
    if !is_installed {
        println!("SKIPPED DBOS: it needs python3 with venv, and {PACKAGES:?} from PyPI\n");
        return None;
    }
    let data = tempfile::tempdir_in(&folder).unwrap();
    fs::write(data.path().join("chat.py"), include_str!("programs/chat.py")).unwrap();
    fs::write(data.path().join("main.py"), include_str!("programs/dbos_chat.py")).unwrap();
    let server = start_printing(Command::new(python).arg("main.py").current_dir(data.path()));
    Some(Peer { processes: vec![server], _data: data })
}
