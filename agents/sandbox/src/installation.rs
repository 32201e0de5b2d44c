//! Where a program keeps its interpreter, its packages and its code. Nothing is run to find that out.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// What launchers such as `uvx` and `npx` look for on `PATH`.
const INTERPRETERS: [&str; 2] = ["python3", "node"];
/// What they and pyenv look for in their working folder, and in each folder above it.
const PROJECT_FILES: [&str; 5] =
    ["node_modules", "package.json", "pyproject.toml", "uv.toml", ".python-version"];
const SCRIPT_ENDINGS: [&str; 5] = ["py", "js", "mjs", "cjs", "ts"];
/// Of links and `#!` lines.
const HOPS_MAX: usize = 16;
const TEXT_BYTES_MAX: u64 = 64 * 1024;

/// A bare name is looked up on the host's `PATH`, and any other path from `folder`.
pub(crate) fn find_program(command: &Path, folder: &Path) -> Option<PathBuf> {
    match command.components().count() {
        1 => find_on_path(command, &std::env::var_os("PATH").unwrap_or_default()),
        _ => Some(folder.join(command)).filter(|path| can_run(path)),
    }
}

/// The installations of a program, of its interpreter, and of the programs on `PATH`.
pub(crate) fn needed_by(program: &Path, path_variable: &OsStr) -> Vec<PathBuf> {
    let on_path = |name: &str| find_on_path(name.as_ref(), path_variable);
    let next = |program: &PathBuf| match fs::read_link(program) {
        Ok(target) => Some(program.parent()?.canonicalize().ok()?.join(target)),
        Err(_) => {
            let text = read_start(program);
            let mut words = text.lines().next()?.strip_prefix("#!")?.split_whitespace();
            match words.next()? {
                "/usr/bin/env" => on_path(words.find(|word| !word.starts_with('-'))?),
                interpreter => Some(interpreter.into()),
            }
        }
    };
    let firsts = INTERPRETERS.into_iter().filter_map(on_path).chain([program.to_owned()]);
    let programs = Vec::from_iter(
        firsts.flat_map(|first| std::iter::successors(Some(first), next).take(HOPS_MAX)),
    );
    let own_folders = programs.iter().filter_map(|program| program.parent().map(Path::to_owned));
    let mut folders = Vec::from_iter(std::env::split_paths(path_variable).chain(own_folders));
    folders.sort();
    folders.dedup();
    let around = folders.iter().flat_map(|folder| around_programs(folder));
    around
        .chain(programs.iter().flat_map(|program| around_script(program)))
        .chain(programs.clone())
        .collect()
}

/// The files and folders that arguments name, also as in `--config=FILE`, and the code beside a script.
pub(crate) fn named_by(args: &[String], folder: &Path) -> Vec<PathBuf> {
    let values = args.iter().map(|arg| match arg.split_once('=') {
        Some((_, value)) if arg.starts_with('-') => value,
        _ => arg,
    });
    let paths = values.map(|value| folder.join(value)).filter(|path| path.exists());
    paths.flat_map(|path| around_script(&path).into_iter().chain([path])).collect()
}

pub(crate) fn project_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    folder.ancestors().flat_map(|folder| PROJECT_FILES.map(|name| folder.join(name)))
}

/// The libraries below a prefix such as a virtualenv, and the sources of its editable packages.
pub(crate) fn packages_of(prefix: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from(["bin", "lib", "lib64", "libexec"].map(|name| prefix.join(name)));
    for file in site_packages(prefix).flat_map(|packages| entries(&packages)) {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        if name.ends_with(".pth") {
            paths.extend(read_start(&file).lines().map(|line| PathBuf::from(line.trim_end())));
        } else if name.starts_with("__editable__") {
            let text = read_start(&file);
            let mapping = text.lines().filter(|line| line.starts_with("MAPPING"));
            paths.extend(mapping.flat_map(|line| line.split('\'')).map(PathBuf::from));
        }
    }
    paths
}

pub(crate) fn site_packages(prefix: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_python = |folder: &PathBuf| {
        folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
    };
    let versions = entries(&prefix.join("lib")).filter(is_python);
    versions.map(|version| version.join("site-packages")).filter(|folder| folder.is_dir())
}

/// None, for a folder that cannot be listed.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A folder of programs, and the rest of the installation that it belongs to.
fn around_programs(folder: &Path) -> Vec<PathBuf> {
    let mut paths = vec![folder.to_owned()];
    let (Some(prefix), Some(name)) = (folder.parent(), folder.file_name()) else { return paths };
    if name == "shims" {
        // pyenv keeps itself and every version beside these.
        paths.push(prefix.to_owned());
        paths.extend(entries(&prefix.join("versions")).flat_map(|version| packages_of(&version)));
    } else if name == "bin" {
        paths.extend(packages_of(prefix));
        let settings = prefix.join("pyvenv.cfg");
        // Any other prefix may be one like ~/.local, whose `share` has the user's own data.
        if settings.exists() || prefix.join("conda-meta").exists() {
            paths.extend(["share", "etc", "include", "ssl"].map(|name| prefix.join(name)));
        }
        let text = read_start(&settings);
        let base = text.lines().find_map(|line| Path::new(line.strip_prefix("home = ")?).parent());
        paths.extend(base.into_iter().flat_map(packages_of).chain([settings]));
    }
    paths
}

/// A script's folder, its Node package, and the packages that it can import.
fn around_script(script: &Path) -> Vec<PathBuf> {
    let script = script.canonicalize().unwrap_or_default();
    let is_script =
        script.extension().is_some_and(|own| SCRIPT_ENDINGS.iter().any(|each| own == *each));
    let Some(folder) = script.parent().filter(|_| is_script) else { return Vec::new() };
    let package = folder.ancestors().take(3).find(|folder| folder.join("package.json").exists());
    [folder].into_iter().chain(package).map(Path::to_owned).chain(project_files(folder)).collect()
}

fn find_on_path(name: &Path, path_variable: &OsStr) -> Option<PathBuf> {
    let folders = std::env::split_paths(path_variable);
    folders
        .filter_map(|folder| std::path::absolute(folder.join(name)).ok())
        .find(|path| can_run(path))
}

fn can_run(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Empty, for what is no readable file.
fn read_start(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(TEXT_BYTES_MAX).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
