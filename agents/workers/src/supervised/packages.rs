//! A tenant's packages, from `requirements.txt` by uv and from `package.json` by npm. Each list is
//! installed once, by a confined child that has no secret and runs no package's build script.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use agtp_model::{Digest, Invalid, quote};
use agtp_sandbox::{ChildSettings, Compartment, Launcher, Streams, is_larger_than};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Map, Value};
use tokio::{io::AsyncReadExt, net::unix::pipe, time::timeout};

use super::{Interpreter, Language};

/// The name of the host's own package, which every worker is sent.
const OWN_PACKAGE: &str = "agtp-host";
const INSTALL_TIME_MAX: Duration = Duration::from_secs(600);
const INSTALLED_BYTES_MAX: u64 = 2 * 1024 * 1024 * 1024;
const INSTALLED_FILES_MAX: u64 = 200_000;
const PRINTED_BYTES_MAX: u64 = 1024 * 1024;
const LINES_SHOWN: usize = 12;
/// The operator's own mirrors. Only an installer is told of them.
const MIRRORS: [&str; 3] = ["UV_DEFAULT_INDEX", "UV_INDEX", "NPM_CONFIG_REGISTRY"];
const PIP_OPTIONS: [&str; 11] = [
    "-i",
    "--index-url",
    "--extra-index-url",
    "-f",
    "--find-links",
    "--no-index",
    "--only-binary",
    "--prefer-binary",
    "--pre",
    "--hash",
    "--require-hashes",
];

/// The packages that one version lists for one language.
#[derive(Clone, Debug)]
pub struct Packages {
    /// Where they are, once they are installed. Its name is the hash of the list.
    pub folder: PathBuf,
    /// The files that list them, as the installer is to see them.
    lists: Vec<(&'static str, String)>,
}

impl Packages {
    /// `None` if the code lists none. `all` holds the installations of one tenant, and `read`
    /// gives the text of one of the code's files.
    pub fn listed(
        language: Language,
        all: &Path,
        interpreter: &Path,
        read: impl Fn(&str) -> Result<Option<String>, Invalid>,
    ) -> Result<Option<Self>, Invalid> {
        let mut lists = Vec::new();
        match language {
            Language::Python => {
                let list =
                    read("requirements.txt")?.map_or(Ok(None), |text| requirements(&text))?;
                lists.extend(list.map(|list| ("requirements.txt", list)));
            }
            Language::Node => {
                if let Some(list) =
                    read("package.json")?.map_or(Ok(None), |text| manifest(&text))?
                {
                    lists.push(("package.json", list));
                    lists
                        .extend(read("package-lock.json")?.map(|lock| ("package-lock.json", lock)));
                }
            }
        }
        let interpreter = interpreter.canonicalize().unwrap_or(interpreter.to_owned());
        let mut parts = vec![interpreter.as_os_str().as_encoded_bytes()];
        parts.extend(lists.iter().map(|(_, text)| text.as_bytes()));
        let folder = all.join(format!("{}-{:.32}", language.key(), Digest::of_parts(&parts)));
        Ok((!lists.is_empty()).then_some(Self { folder, lists }))
    }
}

/// Without the host's own package. `None` if nothing else is listed.
fn requirements(text: &str) -> Result<Option<String>, Invalid> {
    let is_ours = |line: &str| {
        let mut words =
            line.trim_start().split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c));
        words.next().is_some_and(|name| name.replace('_', "-").eq_ignore_ascii_case(OWN_PACKAGE))
    };
    // Its hashes follow it on continued lines.
    let joined = text.replace("\\\n", " ");
    let lines = Vec::from_iter(joined.split_terminator(['\n', '\r']).filter(|line| !is_ours(line)));
    lines.iter().try_for_each(|line| check_requirement(line))?;
    let lists_any =
        lines.iter().any(|line| !line.trim().is_empty() && !line.trim().starts_with('#'));
    Ok(lists_any.then(|| lines.join("\n")))
}

/// uv fills in `${NAME}` from its environment, where the address of the operator's mirror may have a
/// password. It does so in any further list too, so none may be named.
fn check_requirement(line: &str) -> Result<(), Invalid> {
    let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
    let mut options =
        words.filter(|word| word.starts_with('-')).filter_map(|word| word.split('=').next());
    match options.find(|option| !PIP_OPTIONS.contains(option)) {
        Some(option) => Err(Invalid::new(format!(
            "requirements.txt has the option {}; list every package in it, with no option but {}",
            quote(option),
            PIP_OPTIONS.join(", ")
        ))),
        None if line.contains("${") => {
            Err(Invalid::new("requirements.txt has a ${VARIABLE}; write its value out"))
        }
        None => Ok(()),
    }
}

/// Only what decides the packages of production. `None` if that is nothing but the host's own.
fn manifest(text: &str) -> Result<Option<String>, Invalid> {
    let mut manifest: Map<String, Value> = serde_json::from_str(text).map_err(|cause| {
        Invalid::new(format!("package.json is not a JSON object ({cause}); correct it"))
    })?;
    manifest
        .retain(|key, _| ["dependencies", "optionalDependencies", "overrides"].contains(&&**key));
    let mut count = 0;
    for (key, table) in &mut manifest {
        if let Some(table) = table.as_object_mut().filter(|_| key != "overrides") {
            table.remove(OWN_PACKAGE);
            count += table.len();
        }
    }
    Ok((count > 0).then(|| Value::from(manifest).to_string()))
}

impl Interpreter {
    /// Installs its packages, unless that has been done.
    pub async fn install_packages(&self) -> Result<(), Invalid> {
        let (Some(packages), Some(compartment)) = (&self.packages, self.sandbox.compartment())
        else {
            return Ok(());
        };
        let Packages { folder, lists } = packages;
        let failed = |cause: &dyn std::fmt::Display| {
            Invalid::new(format!("the packages of {} were not installed: {cause}", lists[0].0))
        };
        if !folder.exists() {
            let all = folder.with_file_name("");
            let draft = fs::create_dir_all(&all).and_then(|()| tempfile::tempdir_in(all));
            let draft = draft.map_err(|cause| failed(&cause))?;
            let installer =
                self.installer(compartment, draft.path()).map_err(|cause| failed(&cause))?;
            compartment.budget.report(&format!("installing the packages of {}", lists[0].0));
            install(&installer, lists, draft, folder).await.map_err(|cause| failed(&cause))?;
        }
        // Node looks for packages only beside the code, and above it.
        let link = compartment.folder.join("node_modules");
        let target = folder.join("node_modules");
        if self.language == Language::Node && link.read_link().ok().as_ref() != Some(&target) {
            let _ = fs::remove_file(&link);
            symlink(target, link).map_err(|cause| failed(&cause))?;
        }
        Ok(())
    }

    fn installer(&self, tenant: &Compartment, draft: &Path) -> Result<Launcher, String> {
        let worker = self.prepare().map_err(|error| error.fault.to_string())?;
        let interpreter = worker.program();
        let (name, words) = match self.language {
            Language::Python => (
                "uv",
                "pip install --quiet --no-config --no-cache --no-build --no-python-downloads --target . --requirement requirements.txt --python",
            ),
            Language::Node => (
                "npm",
                "install --omit=dev --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel=error --cache .cache --prefix .",
            ),
        };
        let mut args = Vec::from_iter(words.split(' ').map(String::from));
        args.extend(
            (self.language == Language::Python).then(|| interpreter.to_string_lossy().into()),
        );
        let mirrors =
            MIRRORS.iter().filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?)));
        let sandbox = self.sandbox.for_compartment(Compartment {
            folder: draft.to_owned(),
            read: Vec::new(),
            is_installer: true,
            secrets: BTreeMap::from_iter(mirrors),
            ..tenant.clone()
        });
        let beside = interpreter.with_file_name(name);
        let child = ChildSettings {
            name: "installer",
            command: if beside.exists() { &beside } else { Path::new(name) },
            args: &args,
            code: None,
            env: &Value::Null,
            read: &[],
            write: &[],
            identity: None,
        };
        let installer = sandbox.prepare(child).map_err(|(_, cause)| {
            format!("{cause}; the host's operator must put {name} on its PATH")
        })?;
        // The interpreter comes first, which also has the sandbox grant its installation.
        let path = std::env::var("PATH").unwrap_or_default();
        let path = format!("{}:{path}", interpreter.with_file_name("").display());
        Ok(installer.with_variable("PATH", path))
    }
}

/// The draft becomes `folder` only once it is whole, and is removed otherwise.
async fn install(
    installer: &Launcher,
    lists: &[(&str, String)],
    draft: tempfile::TempDir,
    folder: &Path,
) -> io::Result<()> {
    lists.iter().try_for_each(|(name, text)| fs::write(draft.path().join(name), text))?;
    let ran = run(installer).await;
    let folder = folder.to_owned();
    let finish = move || {
        ran?;
        let _ = fs::remove_dir_all(draft.path().join(".cache"));
        if is_larger_than(draft.path(), INSTALLED_BYTES_MAX, INSTALLED_FILES_MAX) {
            return Err(io::Error::other("they take over 2 GiB or 200,000 files; list fewer"));
        }
        // After a loss of power, a folder under its own name must not be half there.
        rustix::fs::syncfs(fs::File::open(draft.path())?)?;
        // Another version with the same list may have come first.
        fs::rename(draft.path(), &folder)
            .or_else(|cause| folder.exists().then_some(()).ok_or(cause))
    };
    tokio::task::spawn_blocking(finish).await?
}

async fn run(installer: &Launcher) -> io::Result<()> {
    let (input, mut ours) = io::pipe()?;
    let (printed, printer) = io::pipe()?;
    let streams = Streams {
        stdin: Stdio::from(input),
        stdout: printer.try_clone()?.into(),
        stderr: printer.into(),
    };
    let mut child = installer.spawn(streams, &mut ours).await?;
    drop(ours);
    let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let mut output = Vec::new();
    let ended = async {
        let printed = pipe::Receiver::from_owned_fd(printed.into())?;
        printed.take(PRINTED_BYTES_MAX).read_to_end(&mut output).await?;
        child.wait().await
    };
    let Ok(status) = timeout(INSTALL_TIME_MAX, ended).await else {
        let _ = group.map(|group| kill_process_group(group, Signal::KILL));
        return Err(io::Error::other("that took over ten minutes; list fewer, or try again"));
    };
    let status = status?;
    if status.success() {
        return Ok(());
    }
    let text = installer.secrets().mask(&output);
    let words = text.lines().take(LINES_SHOWN).flat_map(str::split_whitespace);
    Err(io::Error::other(format!("{:.2000} ({status})", Vec::from_iter(words).join(" "))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_own_package_is_never_installed() {
        let locked =
            "# made by uv\nagtp_host[langgraph]==0.1 \\\n  --hash=sha256:ab\nagtp-hosting==2\n";
        assert_eq!(requirements(locked).unwrap().unwrap(), "# made by uv\nagtp-hosting==2");
        assert_eq!(requirements("# nothing\n\nAGTP-Host\n").unwrap(), None);

        let project =
            r#"{"scripts": {"a": "b"}, "dependencies": {"agtp-host": "file:vendor", "zod": "4"}}"#;
        assert_eq!(manifest(project).unwrap().unwrap(), r#"{"dependencies":{"zod":"4"}}"#);
        let bare =
            r#"{"dependencies": {"agtp-host": "1"}, "devDependencies": {"typescript": "7"}}"#;
        assert_eq!(manifest(bare).unwrap(), None);
    }

    #[test]
    fn a_list_cannot_read_the_installers_environment() {
        for list in [
            "a @ https://a.example/${UV_INDEX}.whl",
            "-r https://a.example/list",
            "# a\r-chttps://a.example",
        ] {
            assert!(requirements(list).is_err(), "{list}");
        }
        let compiled = "--index-url=https://a.example\na==1 \\\n --hash=sha256:ab\n  # via -r requirements.in\n";
        assert!(requirements(compiled).is_ok());
    }
}
