//! Writes a backup, from a running host or from a store at rest.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use agtp_agent::hosting::Clock;
use agtp_client::{Call, Client};
use agtp_core::{
    error::Error,
    files::{Deployment, SECRETS_FOLDER, TENANTS_FOLDER},
};
use agtp_model::PublicKey;
use agtp_storage::{Options, Store};
use agtp_wire::{header, signed::Signer};
use serde::Serialize;

use super::{
    BackupRecipient, CHUNKS, Contents, FILES, MEMBER_BYTES_MAX, SEAL_FILE, Seal, VERSION,
    VERSION_FILE, encryption::BackupWriter,
};

const DEPTH_MAX: usize = 16;
const KEY_FILE_ENDINGS: [&str; 5] = ["key", "der", "p8", "p12", "pfx"];

/// How to write a backup.
pub struct BackupOptions {
    /// Whether it has the private keys.
    pub with_keys: bool,
    /// Who can read it. With nobody here, it is not encrypted.
    pub encrypt_to: Vec<BackupRecipient>,
}

/// What went into a backup.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct BackedUp {
    /// The length of the file.
    pub bytes: u64,
    /// How many of the folder's files it has.
    pub files: u64,
    /// How many of those are private keys.
    pub private_keys: u64,
    /// The files and folders that were not backed up.
    pub left_out: Vec<PathBuf>,
    /// The key that sealed it.
    pub registrar_key: PublicKey,
}

struct Writer<'a> {
    tar: tar::Builder<BackupWriter<'a>>,
    out: &'a Path,
    contents: Contents,
    chunks: u64,
    with_keys: bool,
    /// Links are followed, but never into the store or a folder that is being walked.
    entered: Vec<(u64, u64)>,
    report: BackedUp,
}

/// Writes a new file, whole or not at all. A running host is read through its registrar's client.
pub async fn back_up(
    deployment: &Deployment,
    out: &Path,
    BackupOptions { with_keys, encrypt_to }: BackupOptions,
    running: Option<&Client>,
) -> Result<BackedUp, Error> {
    if out.exists() {
        return Err(Error::Refused(format!("{} exists; choose another name", out.display())));
    } else if !Store::exists(&deployment.data()) {
        return Err(Error::Refused(
            "this deployment has never been served, so it has no store; copy its folder".to_owned(),
        ));
    }
    if with_keys {
        deployment.signing_key()?;
    }
    let registrar = deployment.registrar_key()?;
    let unwritable = |cause| Error::unwritable(out, &cause);
    let folder = Path::new(".").join(out).with_file_name(".");
    let signing_key = deployment.signing_public_key()?;
    let draft = tempfile::NamedTempFile::new_in(&folder).map_err(unwritable)?;
    let tar = tar::Builder::new(BackupWriter::new(draft.as_file(), &encrypt_to)?);
    let mut writer = Writer {
        tar,
        out,
        contents: Contents::default(),
        chunks: 0,
        with_keys,
        entered: [deployment.root(), &deployment.data()]
            .iter()
            .filter_map(|folder| folder.metadata().ok())
            .map(|about| (about.dev(), about.ino()))
            .collect(),
        report: BackedUp {
            bytes: 0,
            files: 0,
            private_keys: 0,
            left_out: Vec::new(),
            registrar_key: registrar.public_key(),
        },
    };
    writer.add(VERSION_FILE.as_ref(), 0o644, format!("{VERSION}\n").as_bytes())?;
    match running {
        Some(registrar) => writer.add_from_host(registrar).await?,
        None => Store::open(&deployment.data(), Options::default())?
            .dump()?
            .try_for_each(|chunk| writer.add_chunk(&chunk?))?,
    }
    // Read the files after the store, so that no agent in the store's copy lacks its files.
    writer.add_folder(deployment.root(), Path::new(""))?;
    if deployment.signing_public_key()? != signing_key
        || deployment.registrar_key()?.public_key() != registrar.public_key()
    {
        return Err(Error::Refused(
            "a key of the host was rotated meanwhile; run the backup again".to_owned(),
        ));
    }
    let seal =
        Seal { agtp_backup_digest: writer.contents.digest(), made_at: Clock::default().now() };
    let seal = Signer::new(&registrar).sign(serde_json::json!(seal).to_string().as_bytes());
    writer.add(SEAL_FILE.as_ref(), 0o644, seal.as_bytes())?;
    let mut report = writer.finish().map_err(unwritable)?;
    let put_in_place = || {
        report.bytes = draft.persist_noclobber(out)?.metadata()?.len();
        File::open(folder)?.sync_all().map(|()| report)
    };
    put_in_place().map_err(unwritable)
}

impl Writer<'_> {
    fn finish(self) -> io::Result<BackedUp> {
        self.tar.into_inner()?.finish().map(|()| self.report)
    }

    async fn add_from_host(&mut self, registrar: &Client) -> Result<(), Error> {
        let refused = |cause| {
            let hint = if matches!(cause, agtp_client::Error::Unreachable(..)) {
                ". If keys/tls.crt is new, reload the host first"
            } else {
                ""
            };
            Error::Refused(format!("the host gave no whole backup: {cause}{hint}"))
        };
        let first = Call::new("SNAPSHOT", "/store".parse().expect("a valid path"));
        let mut call = first.clone();
        loop {
            let reply = registrar
                .send(&call)
                .await
                .and_then(agtp_client::Reply::success)
                .map_err(refused)?;
            let Some(token) = reply.response().headers.get(header::CONTINUATION_TOKEN) else {
                return Ok(());
            };
            self.add_chunk(&reply.response().body)?;
            call = first.clone().header(header::CONTINUATION_TOKEN, token);
        }
    }

    fn add_chunk(&mut self, chunk: &[u8]) -> Result<(), Error> {
        self.chunks += 1;
        self.add(&Path::new(CHUNKS).join(format!("{:08}.zst", self.chunks)), 0o600, chunk)
    }

    fn add_folder(&mut self, root: &Path, below: &Path) -> Result<(), Error> {
        let unreadable = |path: &Path, cause| {
            Error::file(
                &root.join(path),
                format!("it cannot be read ({cause}); check its permissions"),
            )
        };
        let names = fs::read_dir(root.join(below)).and_then(|found| {
            found.map(|each| Ok(each?.file_name())).collect::<io::Result<Vec<_>>>()
        });
        let mut names = names.map_err(|cause| unreadable(below, cause))?;
        names.sort();
        for name in names {
            let path = below.join(&name);
            let text = name.to_string_lossy();
            let is_the_hosts =
                ["data", agtp_sandbox::SCRATCH_FOLDER, SECRETS_FOLDER, TENANTS_FOLDER]
                    .iter()
                    .any(|own| path == Path::new(own));
            if is_the_hosts || text == "__pycache__" || text.starts_with(".tmp") {
                continue;
            }
            let whole = root.join(&path);
            let is_installed = text.starts_with('.')
                || ["node_modules", "lost+found"].contains(&&*text)
                || whole.join("pyvenv.cfg").exists();
            match whole
                .metadata()
                .ok()
                .filter(|_| !is_installed && below.iter().count() < DEPTH_MAX)
            {
                Some(about)
                    if about.is_dir() && !self.entered.contains(&(about.dev(), about.ino())) =>
                {
                    self.entered.push((about.dev(), about.ino()));
                    self.add_folder(root, &path)?;
                    self.entered.pop();
                }
                Some(about) if about.is_file() && about.len() <= MEMBER_BYTES_MAX => {
                    let content = fs::read(&whole).map_err(|cause| unreadable(&path, cause))?;
                    self.add_file(path, about.permissions().mode() & 0o777, &content)?;
                }
                _ => self.report.left_out.push(path),
            }
        }
        Ok(())
    }

    /// An earlier backup that lies in the folder is never put in this one.
    fn add_file(&mut self, path: PathBuf, mode: u32, content: &[u8]) -> Result<(), Error> {
        let is_a_key = path.extension().is_some_and(|ending| {
            KEY_FILE_ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known))
        }) || has_pem_key(content);
        if (is_a_key && !self.with_keys)
            || content.starts_with(format!("{VERSION_FILE}\0").as_bytes())
        {
            self.report.left_out.push(path);
            return Ok(());
        }
        self.report.files += 1;
        self.report.private_keys += u64::from(is_a_key);
        self.add(&Path::new(FILES).join(path), mode, content)
    }

    fn add(&mut self, name: &Path, mode: u32, content: &[u8]) -> Result<(), Error> {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(mode);
        header.set_mtime(Clock::default().now().unix_seconds().unsigned_abs());
        self.contents.add(name, mode, content);
        self.tar
            .append_data(&mut header, name, content)
            .map_err(|cause| Error::unwritable(self.out, &cause))
    }
}

/// Whether the content has a PEM private key, and not just a mention of one. Zero bytes are removed
/// first, so that keys in UTF-16 are found too.
fn has_pem_key(content: &[u8]) -> bool {
    let text = String::from_utf8_lossy(content).replace('\0', "").replace("\\n", "\n");
    let is_base64 = |line: &str| {
        line.len() >= 40
            && line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
    };
    text.split("PRIVATE KEY-----").skip(1).any(|block| {
        block
            .split("-----END")
            .next()
            .is_some_and(|body| body.split_whitespace().take(8).any(is_base64))
    })
}
