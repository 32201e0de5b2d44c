//! A deployment in a temporary folder, driven through the built binary.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Site {
    pub(crate) program: PathBuf,
    folder: TempDir,
}

/// How a command ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// A host process. Dropping it is `kill -9`.
pub(crate) struct Running {
    pub(crate) process: Child,
    pub(crate) address: String,
    /// The URLs of its other listeners.
    pub(crate) others: Vec<String>,
}

impl Site {
    /// A fresh deployment with this configuration.
    pub(crate) fn new(config: &str) -> Self {
        // Under `target`, since the system's temporary folder may never reach a disk.
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let site = Self { program: env!("CARGO_BIN_EXE_agtp-host").into(), folder };
        site.run(&["init", "DIR"]).json();
        fs::write(site.path("agtp-server.toml"), config).unwrap();
        site
    }

    pub(crate) fn dir(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.dir().join(file)
    }

    pub(crate) fn write(&self, file: &str, text: impl ToString) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text.to_string()).unwrap();
    }

    /// Runs a command with `--json`. The argument `DIR` stands for the deployment.
    pub(crate) fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command(arguments).arg("--json"))
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(
            arguments
                .iter()
                .map(|&word| if word == "DIR" { self.dir().as_os_str() } else { word.as_ref() }),
        );
        command
    }

    /// Makes an agent, and returns its id.
    pub(crate) fn agent(&self, name: &str, flags: &[&str]) -> String {
        let made = self.run(&[&["agent", "new", name, "--dir", "DIR"], flags].concat()).json();
        made["agent_id"].as_str().unwrap().to_owned()
    }

    pub(crate) fn serve(&self) -> Running {
        self.start(self.command(&["serve", "DIR", "--listen", "127.0.0.1:0"]))
    }

    /// Starts a host, with its log in `host.log`, and waits until it listens.
    pub(crate) fn start(&self, command: Command) -> Running {
        self.try_to_start(command)
            .unwrap_or_else(|status| panic!("the host ended with {status}: {}", self.log()))
    }

    pub(crate) fn try_to_start(&self, mut command: Command) -> Result<Running, ExitStatus> {
        let log = File::options().create(true).append(true).open(self.path("host.log")).unwrap();
        let process =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let mut running = Running { process, address: String::new(), others: Vec::new() };
        for line in BufReader::new(running.process.stdout.take().unwrap()).lines() {
            let url = line.unwrap().replace("listening on ", "");
            if let Some(address) = url.strip_prefix("agtp://") {
                running.address = address.to_owned();
                return Ok(running);
            }
            running.others.push(url);
        }
        Err(running.process.wait().unwrap())
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.path("host.log")).unwrap()
    }
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// The result of a command that must have succeeded.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// An endpoint file in JSON, with open schemas, which `changes` may alter.
pub(crate) fn endpoint(method: &str, path: &str, function: &str, changes: Value) -> Value {
    let impact = if method == "QUERY" { "informational" } else { "reversible" };
    let mut endpoint = serde_json::json!({
        "method": method,
        "path": path,
        "description": "For a test.",
        "semantic": {"intent": "i", "actor": "agent", "outcome": "o", "capability": "analysis", "confidence": 1, "impact": impact, "is_idempotent": false},
        "input_schema": {"type": "object", "properties": {"value": true}},
        "output_schema": true,
        "handler": {"type": "registered_function", "function": function},
    });
    endpoint.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    endpoint
}
