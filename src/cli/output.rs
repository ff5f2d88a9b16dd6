//! Tables, sentences and JSON. Everything is printed through here, so that no text from a store
//! can steer the terminal.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};
use tabwriter::TabWriter;
use tickwheel::jiff::tz::TimeZone;
use tickwheel::jiff::{SignedDuration, Timestamp};

use crate::error::{Error, Result};

/// The most characters of a schedule, an error or data in one cell of a list.
const MAX_CELL: usize = 60;

pub struct Output {
    pub is_json: bool,
}

impl Output {
    pub fn new(is_json: bool) -> Output {
        Output { is_json }
    }

    pub fn json(&self, value: &Value) -> Result {
        // JSON escapes only the controls of ASCII. The others can stand in strings alone.
        let mut text = String::new();
        for c in format!("{value:#}").chars() {
            match c != '\n' && is_unsafe(c) {
                true => text += &format!("\\u{:04x}", u32::from(c)),
                false => text.push(c),
            }
        }
        Ok(writeln!(io::stdout(), "{text}")?)
    }

    pub fn line(&self, text: &str) -> Result {
        Ok(writeln!(io::stdout(), "{}", printable(text))?)
    }

    /// A remark for people, which stays out of a pipe.
    pub fn note(&self, text: &str) -> Result {
        Ok(writeln!(io::stderr(), "{}", printable(text))?)
    }

    /// The outcome of a change: one field of JSON, or a sentence.
    pub fn result(&self, key: &str, value: impl Into<Value>, sentence: &str) -> Result {
        match self.is_json {
            true => self.json(&json!({ key: value.into() })),
            false => self.line(sentence),
        }
    }

    /// Rows under a header, whose names are separated by commas.
    pub fn table(&self, header: &str, rows: impl IntoIterator<Item = Vec<String>>) -> Result {
        let header = header.split(',').map(str::to_owned).collect();
        self.columns([header].into_iter().chain(rows))
    }

    pub fn columns(&self, rows: impl IntoIterator<Item = Vec<String>>) -> Result {
        let mut table = TabWriter::new(Vec::new());
        for row in rows {
            let cells = Vec::from_iter(row.iter().map(|cell| printable(cell)));
            writeln!(table, "{}", cells.join("\t"))?;
        }
        Ok(io::stdout().write_all(&table.into_inner().map_err(Error::failed)?)?)
    }
}

/// Controls, line separators, and the marks that reorder text from right to left.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with what a terminal would act on written as Rust's escapes.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match is_unsafe(c) {
            true => safe.extend(c.escape_default()),
            false => safe.push(c),
        }
    }
    safe
}

pub fn shortened(text: &str) -> String {
    match text.char_indices().nth(MAX_CELL) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// An empty cell holds a dash, so that the columns stay apart.
pub fn or_dash(text: Option<impl ToString>) -> String {
    text.map_or_else(|| "-".to_owned(), |text| text.to_string())
}

pub fn time(time: Timestamp, zone: &TimeZone) -> String {
    let time = time.to_zoned_datetime(zone.clone());
    time.strftime("%F %T %Z").to_string()
}

/// To the millisecond under a minute, and to the second from there on.
pub fn length(length: Duration) -> String {
    let rounded = match length.as_secs() {
        ..60 => SignedDuration::from_millis(length.as_millis() as i64),
        seconds => SignedDuration::from_secs(seconds.try_into().unwrap_or(i64::MAX)),
    };
    format!("{rounded:#}")
}
