//! Writing to the terminal. Outside text is made printable here, and a reader that has gone away is no error.

use std::io::{self, IsTerminal, Write};

use serde::Serialize;
use tabwriter::TabWriter;

use super::Error;
use crate::decide::base::{document, text};
use crate::decide::change::Change;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Yaml,
}

impl Format {
    /// Prints `value` for programs, or what `for_people` makes of it.
    pub fn print<T: Serialize>(
        self,
        value: &T,
        for_people: impl FnOnce(&T) -> io::Result<String>,
    ) -> Result<(), Error> {
        Ok(print(&match self {
            Self::Table => for_people(value)?,
            Self::Json => text::escape_json(&serde_json::to_string_pretty(value)?) + "\n",
            Self::Yaml => document::to_yaml(&serde_json::to_value(value)?)?,
        })?)
    }
}

/// The ANSI codes.
#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

/// `text` made printable, and coloured if stdout is a terminal and `NO_COLOR` is not set.
pub fn paint(colour: Colour, text: &str) -> String {
    let text = text::printable(text);
    let wanted = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if wanted { format!("\x1b[{}m{text}\x1b[0m", colour as u8) } else { text }
}

/// Writes `text` to stdout as it is. Unlike `print!`, it does not panic on a closed pipe.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Writes one line to stdout, made printable.
pub fn say(line: &str) -> io::Result<()> {
    print(&(text::printable(line) + "\n"))
}

/// Writes a change set's list to stdout, one change to a line.
pub fn changes(changes: &[Change]) -> io::Result<()> {
    changes.iter().try_for_each(|change| say(&format!("  {change}")))
}

/// Writes `label: message` to stderr, such as a `warning`. Further lines are indented, so none passes for a label.
pub fn note(label: &str, message: &str) {
    let lines: Vec<String> = message.lines().map(text::printable).collect();
    // Some of OLM v1's messages open with the word "error" already.
    let label = if message.starts_with(&format!("{label} ")) { String::new() } else { format!("{label}: ") };
    // With stderr gone there is nowhere left to report to.
    let _ = writeln!(io::stderr(), "{label}{}", lines.join("\n  "));
}

/// Such as `1 image` or `2 images`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Columns as kubectl aligns them.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<String> {
    table_without(&[], header, rows.into_iter().collect())
}

/// [`table`] without those of the `optional` columns in which every row is empty.
pub fn table_without<const N: usize>(
    optional: &[&str],
    header: [&str; N],
    rows: Vec<[String; N]>,
) -> io::Result<String> {
    let is_shown =
        |column: &usize| !optional.contains(&header[*column]) || rows.iter().any(|row| !row[*column].is_empty());
    let shown = Vec::from_iter((0..N).filter(is_shown));
    let mut writer: TabWriter<Vec<u8>> = TabWriter::new(Vec::new()).padding(3);
    for row in std::iter::once(header.map(str::to_owned)).chain(rows) {
        writeln!(writer, "{}", Vec::from_iter(shown.iter().map(|column| text::printable(&row[*column]))).join("\t"))?;
    }
    let aligned = writer.into_inner().map_err(|error| io::Error::other(error.to_string()))?;
    Ok(String::from_utf8_lossy(&aligned).lines().flat_map(|line| [line.trim_end(), "\n"]).collect())
}
