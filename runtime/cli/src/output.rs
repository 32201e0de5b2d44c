//! Printing, for people or for programs. Nobody else's text can steer the terminal.

use std::io::{Write, stderr, stdout};

use serde_json::Value;

#[derive(Clone, Copy)]
pub(crate) struct Output {
    json: bool,
}

impl Output {
    pub(crate) fn new(json: bool) -> Self {
        Self { json }
    }

    pub(crate) fn is_json(self) -> bool {
        self.json
    }

    /// A command's result, on standard output: one line of JSON, or lines of text.
    pub(crate) fn result(self, json: &Value, text: impl FnOnce() -> Vec<String>) {
        let lines = if self.json { vec![json.to_string()] } else { text() };
        let mut stdout = stdout().lock();
        // A reader that has gone, such as `head`, is no fault of the command.
        let _ = lines.iter().try_for_each(|line| writeln!(stdout, "{}", tame(line)));
    }

    /// A line for people, on standard error.
    pub(crate) fn note(self, line: impl AsRef<str>) {
        let _ = writeln!(stderr(), "{}", tame(line.as_ref()));
    }
}

pub(crate) fn pretty(value: &Value) -> Vec<String> {
    format!("{value:#}").lines().map(String::from).collect()
}

/// A value as a cell of a table.
pub(crate) fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "-".to_owned(),
        other => other.to_string(),
    }
}

/// Rows whose columns line up.
pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| tame(&cell))).collect();
    let widths: [_; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count().min(200)).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect::<Vec<_>>()
            .join("  ")
    };
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect()
}

/// Writes control characters and direction overrides as JSON would, so JSON stays JSON.
pub(crate) fn tame(line: &str) -> String {
    let is_wild =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut tamed = String::with_capacity(line.len());
    for c in line.chars() {
        if is_wild(c) { tamed += &format!("\\u{:04x}", u32::from(c)) } else { tamed.push(c) }
    }
    tamed
}
