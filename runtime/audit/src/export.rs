//! Copies a host's log to a file, a page at a time, and goes on where an earlier copy stopped.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

use agtp_client::{Client, LogEntry};
use agtp_model::Invalid;
use agtp_wire::{
    Uri,
    log::{Checkpoint, Filter},
};

use crate::{
    Error,
    format::{self, Head, Lines, Row},
    spreadsheet::Spreadsheet,
};

/// What to export, and from where.
#[derive(Debug)]
pub struct Export<'a> {
    client: &'a Client,
    host: &'a Uri,
    filter: Filter,
}

/// What an export did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exported {
    /// How many entries it added to the file.
    pub entries: u64,
    /// How many archived records it could not copy, or could not hold against its filter.
    pub archived: u64,
    /// Where the file now ends.
    pub checkpoint: Checkpoint,
}

impl Exported {
    fn up_to(checkpoint: &Checkpoint) -> Self {
        Self { entries: 0, archived: 0, checkpoint: checkpoint.clone() }
    }
}

/// Told how far through the log the export is, and how long that is.
type Progress<'a> = &'a mut dyn FnMut(u64, u64);

impl<'a> Export<'a> {
    /// The entries of a URI's host that pass a filter.
    pub fn new(client: &'a Client, host: &'a Uri, filter: Filter) -> Self {
        Self { client, host, filter }
    }

    /// Writes JSON Lines. A file that holds an earlier export is finished and brought up to date,
    /// but only from a log that begins with the one that it was made from.
    pub async fn to_lines(&self, path: &Path, progress: Progress<'_>) -> Result<Exported, Error> {
        let (earlier, mut from, whole_bytes) = self.find_end(path)?;
        let (checkpoint, key_rotations) = self.begin().await?;
        let end = if self.filter.is_empty() { "" } else { format::END };
        let consistency = match &earlier {
            Some(earlier) => self.client.consistency(self.host, earlier, &checkpoint).await?,
            None => Vec::new(),
        };
        let file = File::options().create(true).append(true).open(path).map_err(Error::at(path))?;
        file.set_len(whole_bytes).map_err(Error::at(path))?;
        let mut file = BufWriter::new(file);
        let mut exported = Exported::up_to(&checkpoint);
        let mut write = |line: String| file.write_all(line.as_bytes()).map_err(Error::at(path));
        let row = |LogEntry { position, entry, proof, .. }| {
            format::to_line(&Row { position, entry: entry.into(), proof })
        };
        if let Some(earlier) = earlier {
            self.copy(from, &earlier, progress, &mut exported, |entry| write(row(entry))).await?;
            write(end.to_owned())?;
            from = earlier.size();
        }
        let filter = self.filter.clone();
        write(format::to_line(&Head {
            agtp_export: format::VERSION,
            checkpoint: checkpoint.clone(),
            key_rotations,
            filter,
            consistency,
        }))?;
        self.copy(from, &checkpoint, progress, &mut exported, |entry| write(row(entry))).await?;
        write(end.to_owned())?;
        file.flush().and_then(|()| file.get_ref().sync_all()).map_err(Error::at(path))?;
        Ok(exported)
    }

    /// Writes a new CSV file, for reading and not for verifying.
    pub async fn to_csv(&self, path: &Path, progress: Progress<'_>) -> Result<Exported, Error> {
        if path.metadata().is_ok_and(|file| file.len() > 0) {
            return Err(Error::Unfit(
                path.to_owned(),
                "it exists, and CSV is not resumed; remove it, or choose another name".to_owned(),
            ));
        }
        let (checkpoint, _) = self.begin().await?;
        let mut sheet = Spreadsheet::create(path).map_err(Error::at(path))?;
        let mut exported = Exported::up_to(&checkpoint);
        self.copy(0, &checkpoint, progress, &mut exported, |entry| {
            sheet.add(&entry).map_err(Error::at(path))
        })
        .await?;
        sheet.finish().map_err(Error::at(path))?;
        Ok(exported)
    }

    /// Asks for an empty page too, so that a refusal comes before any file is touched.
    async fn begin(&self) -> Result<(Checkpoint, Vec<String>), Error> {
        let (checkpoint, key_rotations) = self.client.cosigned_checkpoint(self.host).await?;
        self.client.log(self.host, &self.filter, checkpoint.size(), Some(&checkpoint)).await?;
        Ok((checkpoint, key_rotations))
    }

    async fn copy(
        &self,
        mut from: u64,
        checkpoint: &Checkpoint,
        progress: Progress<'_>,
        exported: &mut Exported,
        mut write: impl FnMut(LogEntry) -> Result<(), Error>,
    ) -> Result<(), Error> {
        while from < checkpoint.size() {
            let page = self.client.log(self.host, &self.filter, from, Some(checkpoint)).await?;
            if page.next <= from {
                return Err(agtp_client::Error::Rejected(
                    "log",
                    Invalid::new("it ends before its checkpoint does"),
                )
                .into());
            }
            exported.entries += page.entries.len() as u64;
            exported.archived += page.archived;
            page.entries.into_iter().try_for_each(&mut write)?;
            from = page.next;
            progress(from, checkpoint.size());
        }
        Ok(())
    }

    /// The file's last checkpoint, the next position, and its length less any torn line or last end.
    fn find_end(&self, path: &Path) -> Result<(Option<Checkpoint>, u64, u64), Error> {
        let unfit =
            |cause: &str| Error::Unfit(path.to_owned(), format!("{cause}; choose another name"));
        if !path.exists() {
            return Ok((None, 0, 0));
        }
        let mut lines = Lines::open_undecoded(path).map_err(Error::at(path))?;
        let mut last = None::<Checkpoint>;
        let mut from = 0;
        let mut kept_bytes = 0;
        while let Some((line, is_whole)) = lines.next().map_err(Error::at(path))? {
            let head =
                format::is_head(&line).then(|| serde_json::from_str::<Head>(&line).ok()).flatten();
            match (head, serde_json::from_str::<Row<'_>>(&line), &last) {
                (.., Some(_)) if !is_whole && lines.next().map_err(Error::at(path))?.is_none() => {
                    break;
                }
                (.., Some(last)) if format::is_end(&line) => {
                    from = last.size();
                    continue;
                }
                (Some(head), ..) if head.agtp_export != format::VERSION => {
                    return Err(unfit("it holds an export of another version"));
                }
                (Some(head), ..) if head.filter != self.filter => {
                    let stated = serde_json::json!(head.filter);
                    return Err(unfit(&format!(
                        "it holds an export with other filters, and only {stated} can continue it"
                    )));
                }
                (Some(head), ..) => {
                    from = last.as_ref().map_or(0, Checkpoint::size);
                    last = is_whole.then_some(head.checkpoint);
                }
                (None, Ok(row), Some(_)) => from = row.position.saturating_add(1),
                (.., None) => {
                    return Err(unfit(
                        "it is not an export, or it has been saved as UTF-16, so nothing can be added to it",
                    ));
                }
                _ => return Err(unfit(&format!("line {} is not part of an export", lines.number))),
            }
            kept_bytes = lines.whole_bytes;
        }
        Ok((last, from, kept_bytes))
    }
}
