//! Follows a page of the manual, as its reader would.

use std::{fs, path::Path, process::Command};

use crate::harness::*;

/// The blocks of a page that are fenced as this language.
pub(crate) fn fenced<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap())
        .collect()
}

/// Runs shell lines in `folder`, leaving `serve` running, and returns all that they print. The
/// file `model` has the address of any stand-in for a model.
pub(crate) fn follow<'a>(
    folder: &Site,
    lines: impl Iterator<Item = &'a str>,
) -> (String, Option<Running>) {
    let python = std::env::var("AGTP_PYTHON").unwrap_or_default();
    // Programs that pip installed lie beside their interpreter. If that has a wheel's `agtp-host`, it is used.
    let folders =
        [Path::new(&python).parent().unwrap_or(Path::new("/")), folder.program.parent().unwrap()];
    let path = format!(
        "{}:{}:{}",
        folders[0].display(),
        folders[1].display(),
        std::env::var("PATH").unwrap()
    );
    let model = fs::read_to_string(folder.path("model")).unwrap_or_default();
    let (mut printed, mut host) = (String::new(), None);
    for line in lines {
        let serves = line.starts_with("agtp-host serve") || line.starts_with("agtp-host dev");
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            &if serves { format!("exec {line} --listen 127.0.0.1:0") } else { line.to_owned() },
        ]);
        shell
            .current_dir(folder.path("example"))
            .env("PATH", &path)
            .env("OPENAI_API_KEY", "hunter2")
            .env("OPENAI_BASE_URL", format!("http://{model}/v1"))
            .env("no_proxy", "*");
        if serves {
            host = Some(folder.start(shell));
        } else {
            let ran = Ran::of(&mut shell);
            assert_eq!(
                ran.code,
                Some(0),
                "{line}: {ran:?} {}",
                fs::read_to_string(folder.path("host.log")).unwrap_or_default()
            );
            printed += &ran.stdout;
        }
    }
    (printed, host)
}

/// A copy of an example, and its README.
pub(crate) fn copy_of(example: &str) -> (Site, String) {
    let (folder, source) =
        (Site::new(""), Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples").join(example));
    assert!(
        Command::new("cp")
            .arg("-r")
            .arg(&source)
            .arg(folder.path("example"))
            .status()
            .unwrap()
            .success()
    );
    (folder, fs::read_to_string(source.join("README.md")).unwrap_or_default())
}
