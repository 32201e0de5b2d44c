//! Backups as age files, which the `age` command can read too.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    path::Path,
    str::FromStr,
};

use age::{DecryptError, Decryptor, Encryptor, IdentityFile, stream::StreamWriter};
use agtp_core::{error::Error, files::read_text};

const AGE_HEADER: &[u8] = b"age-encryption.org/";

/// The public key of one who may read a backup.
#[derive(Clone)]
pub enum BackupRecipient {
    /// It begins with `age1`.
    #[expect(deprecated, reason = "it is what `age-keygen` makes by default")]
    X25519(age::x25519::Recipient),
    /// It begins with `age1pq1`.
    PostQuantum(Box<age::pq::Recipient>),
}

impl FromStr for BackupRecipient {
    type Err = Error;

    /// The error does not quote the text, which may be a private key.
    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let post_quantum = || text.parse().ok().map(|key| Self::PostQuantum(Box::new(key)));
        text.parse().ok().map(Self::X25519).or_else(post_quantum).ok_or_else(|| {
            Error::Usage("that is no age recipient; give the public key that `age-keygen` prints, which begins with age1".to_owned())
        })
    }
}

/// The file that a backup is written to.
pub(super) enum BackupWriter<'a> {
    Plain(BufWriter<&'a File>),
    Encrypted(StreamWriter<&'a File>),
}

impl<'a> BackupWriter<'a> {
    pub(super) fn new(file: &'a File, recipients: &[BackupRecipient]) -> Result<Self, Error> {
        if recipients.is_empty() {
            return Ok(Self::Plain(BufWriter::new(file)));
        }
        let keys = recipients.iter().map(|recipient| match recipient {
            BackupRecipient::X25519(key) => key as &dyn age::Recipient,
            BackupRecipient::PostQuantum(key) => &**key,
        });
        let encryptor = Encryptor::with_recipients(keys).map_err(|cause| {
            Error::Usage(format!(
                "these recipients cannot share a file ({cause}); give keys of one type"
            ))
        })?;
        let writer = encryptor.wrap_output(file);
        writer.map(Self::Encrypted).map_err(|cause| {
            Error::Refused(format!("cannot write the backup ({cause}); check the free space"))
        })
    }

    pub(super) fn finish(self) -> io::Result<()> {
        match self {
            Self::Plain(writer) => writer.into_inner()?.sync_all(),
            Self::Encrypted(writer) => writer.finish()?.sync_all(),
        }
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(writer) => writer,
            Self::Encrypted(writer) => writer,
        }
    }
}

impl Write for BackupWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}

/// The tar in a backup, decrypted if need be.
pub(super) fn open(backup: &Path, identity: Option<&Path>) -> Result<Box<dyn Read>, Error> {
    let unreadable =
        |cause| Error::file(backup, format!("it cannot be read ({cause}); check the path"));
    let mut file = BufReader::new(File::open(backup).map_err(unreadable)?);
    if !file.fill_buf().map_err(unreadable)?.starts_with(AGE_HEADER) {
        return Ok(Box::new(file));
    }
    let identity = identity.ok_or_else(|| {
        Error::file(backup, "it is encrypted; give the file with its private key as --identity")
    })?;
    // Pasting a key often adds spaces, which age does not take.
    let text = read_text(identity)?.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let keys = IdentityFile::from_buffer(text.as_bytes())
        .ok()
        .and_then(|file| file.into_identities().ok());
    let keys = keys.filter(|keys| !keys.is_empty()).ok_or_else(|| {
        Error::file(
            identity,
            "it is no age identity; give the file that `age-keygen` wrote, with no passphrase",
        )
    })?;
    let keys = keys.iter().map(|key| &**key as &dyn age::Identity);
    match Decryptor::new_buffered(file).and_then(|decryptor| decryptor.decrypt(keys)) {
        Ok(reader) => Ok(Box::new(reader)),
        Err(DecryptError::NoMatchingKeys) => Err(Error::Refused(format!(
            "{} was not encrypted to a key in {}; give another identity",
            backup.display(),
            identity.display()
        ))),
        Err(_) => Err(super::damaged(backup, "its encryption is unreadable")),
    }
}
