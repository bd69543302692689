//! A sliding view of a file, as large as the document at its start needs it to be.

use std::io::{self, Read};

use memchr::memmem;

const STEP_BYTES: usize = 256 << 10;

pub(super) struct Window<'a> {
    file: &'a mut dyn Read,
    buffer: &'a mut Vec<u8>,
    start: usize,
    /// The line that the window starts in.
    pub(super) line: usize,
    max_document_bytes: usize,
}

/// What came of an attempt to see more.
#[derive(PartialEq)]
pub(super) enum Growth {
    Grown,
    EndOfFile,
    TooLarge,
}

impl<'a> Window<'a> {
    /// Opens at the first byte after a byte order mark.
    pub(super) fn open(file: &'a mut dyn Read, buffer: &'a mut Vec<u8>, max_document_bytes: u64) -> io::Result<Self> {
        buffer.clear();
        let max_document_bytes: usize = max_document_bytes.try_into().unwrap_or(usize::MAX);
        let mut window = Self { file, buffer, start: 0, line: 1, max_document_bytes };
        window.grow()?;
        if window.bytes().starts_with("\u{feff}".as_bytes()) {
            window.advance('\u{feff}'.len_utf8());
        }
        Ok(window)
    }

    /// What is in view: never more than one byte over the largest document.
    pub(super) fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub(super) fn advance(&mut self, count: usize) {
        self.line = self.line_at(count);
        self.start += count;
    }

    pub(super) fn line_at(&self, offset: usize) -> usize {
        self.line + memchr::memchr_iter(b'\n', &self.bytes()[..offset]).count()
    }

    /// At least doubles the view, so that scanning a large document again and again takes linear time.
    pub(super) fn grow(&mut self) -> io::Result<Growth> {
        self.buffer.drain(..self.start);
        self.start = 0;
        let held = self.buffer.len();
        let Some(room) = self.max_document_bytes.checked_sub(held) else { return Ok(Growth::TooLarge) };
        let spare = self.buffer.capacity() - held;
        let wanted = held.max(spare).max(STEP_BYTES).min(room.saturating_add(1));
        self.buffer.reserve_exact(wanted);
        let count = self.file.take(wanted as u64).read_to_end(self.buffer)?;
        Ok(if count == 0 { Growth::EndOfFile } else { Growth::Grown })
    }

    /// The first byte that is not white space, which stays in view.
    pub(super) fn first(&mut self) -> io::Result<Option<u8>> {
        loop {
            let bytes = self.bytes();
            let blank = bytes.len() - bytes.trim_ascii_start().len();
            let first = bytes.get(blank).copied();
            // The indentation of the first line means something in YAML.
            let indented = memchr::memrchr(b'\n', &bytes[..blank]).map_or(0, |at| at + 1);
            self.advance(indented);
            if first.is_some() {
                return Ok(first);
            }
            match self.grow()? {
                Growth::Grown => {}
                Growth::EndOfFile => return Ok(None),
                Growth::TooLarge => return Ok(Some(b' ')),
            }
        }
    }

    /// The length of the YAML document that starts here, unless it is too large. A line that starts with `---` and
    /// white space begins a document wherever it stands, even among the lines of a scalar.
    pub(super) fn yaml_document(&mut self) -> io::Result<Option<usize>> {
        loop {
            let bytes = self.bytes();
            let mut starts = memmem::find_iter(bytes, b"\n---")
                .filter(|at| bytes.get(at + 4).is_some_and(u8::is_ascii_whitespace))
                .map(|at| with_directives(bytes, at + 1));
            if let Some(length) = starts.find(|start| *start > 0) {
                return Ok(Some(length));
            }
            match self.grow()? {
                Growth::Grown => {}
                Growth::EndOfFile => return Ok(Some(self.bytes().len())),
                Growth::TooLarge => return Ok(None),
            }
        }
    }
}

/// Where the document begins whose `---` is at `start`: directives, such as `%YAML 1.1`, belong to the one after them.
fn with_directives(bytes: &[u8], mut start: usize) -> usize {
    while let Some(end) = start.checked_sub(1) {
        let line = memchr::memrchr(b'\n', &bytes[..end]).map_or(0, |at| at + 1);
        if !(bytes[line..].starts_with(b"%YAML ") || bytes[line..].starts_with(b"%TAG ")) {
            break;
        }
        start = line;
    }
    start
}
