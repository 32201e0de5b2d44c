//! What a server prints. Its messages go to the SDK, and all else to the log, but never a part of a result.

use std::{
    io,
    time::{Duration, Instant},
};

use agtp_sandbox::Secrets;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

use crate::message::{MESSAGE_BYTES_MAX, TOO_LARGE, error_for, readable};

const LINE_BYTES_MAX: u64 = MESSAGE_BYTES_MAX as u64;
const LINES_PER_MINUTE_MAX: u32 = 600;
/// How many braces of a line are tried as the start of a message.
const STARTS_TRIED_MAX: usize = 8;
/// A message has its id within so much of its start or its end.
const EDGE_BYTES: usize = 64;

#[derive(Clone)]
pub(crate) struct Log {
    agent: String,
    secrets: Secrets,
    since: Instant,
    lines: u32,
}

impl Log {
    pub(crate) fn new(agent: &str, secrets: Secrets) -> Self {
        Self { agent: agent.to_owned(), secrets, since: Instant::now(), lines: 0 }
    }

    fn write(&mut self, line: &[u8]) {
        if self.since.elapsed() > Duration::from_secs(60) {
            self.since = Instant::now();
            self.lines = 0;
        }
        if self.lines < LINES_PER_MINUTE_MAX {
            self.lines += 1;
            let line = self.secrets.mask(line);
            tracing::info!(agent = self.agent, line = ?format!("{:.1000}", line.trim_end()), "an MCP server printed");
        }
    }
}

/// Reads one of a server's outputs to its end. `messages` is `None` for its standard error.
pub(crate) async fn sift(
    mut log: Log,
    printed: impl AsyncRead + Unpin,
    mut messages: Option<DuplexStream>,
) -> io::Result<()> {
    let mut printed = BufReader::new(printed);
    loop {
        let mut line = read_part(&mut printed).await?;
        if line.is_empty() {
            return Ok(());
        } else if is_cut(&line) {
            log.write(b"(a line of over 16 MiB, which is left out)");
            line = skip_rest(&mut printed, &line).await?;
        }
        let found = messages.as_ref().and_then(|_| message_in(&line));
        let (stray, message) = found.unwrap_or((&line, String::new()));
        let text = String::from_utf8_lossy(stray);
        // Half a message may be a result.
        if !text.trim().is_empty() && !text.contains("\"jsonrpc\"") && !text.contains("\"result\"")
        {
            log.write(stray);
        }
        if let Some(messages) = &mut messages {
            messages.write_all(message.as_bytes()).await?;
        }
    }
}

async fn read_part(printed: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut part = Vec::new();
    printed.take(LINE_BYTES_MAX).read_until(b'\n', &mut part).await.map(|_| part)
}

fn is_cut(part: &[u8]) -> bool {
    part.len() as u64 == LINE_BYTES_MAX && !part.ends_with(b"\n")
}

/// Passes over a line that is too long. If it answers a call, returns an error in its place, so that the
/// call need not wait for its timeout.
async fn skip_rest(
    printed: &mut BufReader<impl AsyncRead + Unpin>,
    first: &[u8],
) -> io::Result<Vec<u8>> {
    let end_of = |part: &[u8]| part[part.len().saturating_sub(EDGE_BYTES)..].to_vec();
    let mut end = end_of(first);
    loop {
        let part = read_part(printed).await?;
        end = end_of(&[end, end_of(&part)].concat());
        if !is_cut(&part) {
            break;
        }
    }
    let start = String::from_utf8_lossy(&first[..EDGE_BYTES]);
    let end = String::from_utf8_lossy(&end);
    // What lies inside the result may have ids of its own.
    let before = start.split("\"result\"").next();
    let after = end.trim_end().strip_suffix('}').and_then(|end| end.rsplit('}').next());
    let refusal = |id: u64| error_for(id.into(), TOO_LARGE).into_bytes();
    Ok(before.into_iter().chain(after).find_map(id_in).map(refusal).unwrap_or_default())
}

fn id_in(fields: &str) -> Option<u64> {
    let value = fields.split_once("\"id\"")?.1.trim_start_matches([':', ' ']);
    value.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// A line's message, and any stray output with no line break that lies before it.
fn message_in(line: &[u8]) -> Option<(&[u8], String)> {
    let starts = (0..line.len()).filter(|place| line[*place] == b'{');
    starts
        .take(STARTS_TRIED_MAX)
        .find_map(|start| Some((&line[..start], readable(&line[start..])?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_id_of_a_result_that_is_too_long_is_found_at_either_end() {
        let filler = "x".repeat(LINE_BYTES_MAX as usize);
        for line in [
            format!(r#"{{"jsonrpc": "2.0", "id": 7, "result": {{"text": "{filler}", "id": 1}}}}"#),
            format!(r#"{{"result":{{"id":1,"text":"{filler}"}},"jsonrpc":"2.0","id":7}}"#),
        ] {
            let text = line + "\nnext";
            let mut printed = BufReader::new(text.as_bytes());
            let first = read_part(&mut printed).await.unwrap();
            let answer = skip_rest(&mut printed, &first).await.unwrap();
            assert_eq!(serde_json::from_slice::<serde_json::Value>(&answer).unwrap()["id"], 7);
            assert_eq!(read_part(&mut printed).await.unwrap(), b"next");
        }
    }
}
