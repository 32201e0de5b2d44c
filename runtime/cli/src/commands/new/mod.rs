//! `agtp-host new`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use agtp_server::NODE_PACKAGE;
use clap::Args;
use serde_json::json;

use crate::{output::Output, stop::Stop};

/// Each file by its path in the project, with its text.
type Template = &'static [(&'static str, &'static str)];

const PYTHON: Template = &[
    ("handlers/shop.py", include_str!("python/shop.py")),
    ("tests/test_shop.py", include_str!("python/test_shop.py")),
];
const TYPESCRIPT: Template = &[
    ("handlers/shop.ts", include_str!("typescript/shop.ts")),
    ("test/shop.test.ts", include_str!("typescript/shop.test.ts")),
    ("package.json", include_str!("typescript/project.json")),
    ("tsconfig.json", include_str!("typescript/tsconfig.json")),
    ("vendor/agtp-host/package.json", include_str!("typescript/vendor.json")),
];
const RUST: Template = &[
    ("src/main.rs", include_str!("rust/shop.rs")),
    ("Cargo.toml", include_str!("rust/manifest.toml")),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    Python,
    TypeScript,
    Rust,
}

#[derive(Args)]
pub(crate) struct New {
    /// The folder to make
    dir: PathBuf,
    /// In Python, which is the default
    #[arg(long, group = "language")]
    python: bool,
    /// In TypeScript
    #[arg(long, group = "language")]
    typescript: bool,
    /// In Rust
    #[arg(long, group = "language")]
    rust: bool,
}

impl New {
    pub(super) fn run(self, output: Output) -> Result<(), Stop> {
        let (language, test, serve) = match (self.typescript, self.rust) {
            (true, _) => (Language::TypeScript, "npm install && npm test", "agtp-host dev"),
            (_, true) => (Language::Rust, "cargo test", "cargo run -- dev"),
            _ => (Language::Python, "pip install pytest && pytest", "agtp-host dev"),
        };
        let dir = self.dir.display().to_string();
        write_project(&self.dir, language)?;
        output.result(&json!({"dir": dir}), || {
            vec![
                format!("Made {dir}, with the agent shop and its test. In that folder:"),
                format!("  {test}"),
                format!("  {serve}"),
                r#"  agtp-host call BUY /agents/shop/tickets -d '{"count": 2}' --dir ."#.to_owned(),
            ]
        });
        Ok(())
    }
}

/// Whether a folder is missing, or has only hidden files such as `.git` and `.venv`.
pub(super) fn is_empty(dir: &Path) -> bool {
    let mut entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.all(|entry| entry.file_name().as_encoded_bytes().starts_with(b"."))
}

/// It overwrites nothing.
pub(super) fn write_project(dir: &Path, language: Language) -> Result<(), Stop> {
    let template = match language {
        Language::Python => PYTHON,
        Language::TypeScript => TYPESCRIPT,
        Language::Rust => RUST,
    };
    let fill = |text: &str| {
        text.replace("AGTP_HOST_DEPENDENCY", &rust_dependency())
            .replace("AGTP_HOST_VERSION", env!("CARGO_PKG_VERSION"))
    };
    let mut files =
        Vec::from_iter(template.iter().map(|(path, text)| (dir.join(path), fill(text))));
    if language == Language::TypeScript {
        // The very package that this host's workers run, so its types are right and no registry is asked.
        files.extend(
            NODE_PACKAGE
                .iter()
                .map(|(path, text)| (dir.join("vendor/agtp-host").join(path), text.to_string())),
        );
    }
    if let Some((taken, _)) = files.iter().find(|(path, _)| path.exists()) {
        return Err(Stop::Failed(format!(
            "{} already exists; choose a new folder",
            taken.display()
        )));
    }
    let ignored = dir.join(".gitignore");
    files.extend((!ignored.exists()).then(|| (ignored, include_str!("gitignore").to_owned())));
    files.iter().try_for_each(|(path, text)| {
        let written =
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
        Ok(written.map_err(|cause| agtp_server::Error::unwritable(path, &cause))?)
    })
}

/// The source that this program was built from, if that is still on this machine.
fn rust_dependency() -> String {
    match env!("CARGO_MANIFEST_DIR") {
        source if Path::new(source).exists() => {
            format!("{{ path = {} }}", toml::Value::from(source))
        }
        _ => r#"{ path = "../agtp-host/runtime/cli" } # a checkout of its repository"#.to_owned(),
    }
}
