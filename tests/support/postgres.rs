//! A PostgreSQL server of a test's own, on loopback.

use std::{
    fs,
    net::TcpListener,
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use super::Ran;

pub(crate) const PASSWORD: &str = "tea-for-two";
/// PostgreSQL will not run as root.
const NOBODY: u32 = 65534;

pub(crate) struct Postgres {
    programs: PathBuf,
    pub(crate) port: u16,
    server: Option<Child>,
    pub(crate) folder: TempDir,
}

impl Postgres {
    /// `None` if none is installed, on the `PATH` or where Debian puts it.
    pub(crate) fn new() -> Option<Self> {
        let debians = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let mut places = Vec::from_iter(debians.map(|version| version.path().join("bin")));
        places.extend(std::env::split_paths(&std::env::var_os("PATH")?));
        let programs = places.into_iter().find(|place| place.join("initdb").exists())?;
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut this = Self { programs, port, server: None, folder: tempfile::tempdir().unwrap() };
        this.write("", None);
        this.write("password", Some(PASSWORD));
        let flags =
            ["-D", "data", "-U", "host", "--pwfile", "password", "-A", "scram-sha-256", "-N"];
        let made = Ran::of(this.command("initdb").args(flags).args(["--locale", "C"]));
        assert_eq!(made.code, Some(0), "{made:?}");
        this.start(&[]);
        Some(this)
    }

    /// Gives the server a private file, or with `None` a folder that is there.
    pub(crate) fn write(&self, name: &str, text: Option<&str>) {
        let path = self.folder.path().join(name);
        if let Some(text) = text {
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600))
                .unwrap();
        }
        chown(path, geteuid().is_root().then_some(NOBODY), None).unwrap();
    }

    pub(crate) fn url(&self) -> String {
        self.url_at(self.port)
    }

    pub(crate) fn url_at(&self, port: u16) -> String {
        format!("postgresql://host:{PASSWORD}@127.0.0.1:{port}/postgres")
    }

    /// Starts it with more settings, such as `fsync=off`, and waits until it answers.
    pub(crate) fn start(&mut self, settings: &[&str]) {
        self.crash();
        let mut server = self.command("postgres");
        server.args(["-D", "data", "-k", "", "-h", "127.0.0.1", "-p", &self.port.to_string()]);
        server.args(settings.iter().flat_map(|setting| ["-c", setting]));
        let log = self.folder.path().join("log");
        let server = server.stdout(Stdio::null()).stderr(fs::File::create(&log).unwrap()).spawn();
        let server = self.server.insert(server.unwrap());
        while !fs::read_to_string(&log).unwrap().contains("ready to accept connections") {
            assert_eq!(server.try_wait().unwrap(), None, "{}", fs::read_to_string(&log).unwrap());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Ends it at once, so that it has to recover.
    pub(crate) fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            let _ = kill_process(Pid::from_child(&server), Signal::QUIT);
            let _ = server.wait();
        }
    }

    /// What `psql` prints for a statement.
    pub(crate) fn ask(&self, sql: &str) -> String {
        let ran = Ran::of(&mut self.psql(sql));
        assert_eq!(ran.code, Some(0), "{ran:?}");
        ran.stdout.trim().to_owned()
    }

    pub(crate) fn psql(&self, sql: &str) -> Command {
        let mut command = self.command("psql");
        command.args(["-XAtq", "-c", sql, &self.url()]);
        command
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(self.folder.path()).env("HOME", self.folder.path()).env("LC_ALL", "C");
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
