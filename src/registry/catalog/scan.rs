//! Turns one JSON document into a compact line with sorted keys, without building values.
//!
//! The whole JSON grammar is checked. Strings and numbers are copied as they are written, the last of two equal keys
//! wins, and nesting uses a stack on the heap. A scanner keeps its buffers from one document to the next.

use std::cmp::Ordering;
use std::ops::Range;

/// The two properties that make up most of a catalog, as they begin in a line.
const BULKY: [&[u8]; 2] = [br#"{"type":"olm.csv.metadata","#, br#"{"type":"olm.bundle.object","#];
const ONES: u64 = u64::from_ne_bytes([1; 8]);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    #[error("invalid JSON: the document is cut short")]
    Incomplete,
    #[error("invalid JSON: expected {expected}")]
    Syntax { at: usize, expected: &'static str },
    #[error("the document is nested more than {0} deep; raise --max-depth")]
    Depth(usize),
    #[error("the document is not an object; a file that is no part of the catalog belongs in .indexignore")]
    NotAnObject,
    #[error("{0:?} must be a string")]
    NotAString(&'static str),
    #[error("two top-level keys differ only by case")]
    KeysCollide,
}

/// The fields that a catalog is indexed by. An absent one is empty.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub schema: String,
    pub package: String,
    pub name: String,
}

#[derive(Default)]
pub struct Scanner {
    /// The last document, without a newline.
    pub line: Vec<u8>,
    /// The same with `{}` for each bulky property: enough to tell whether it is well formed, and far quicker to read.
    pub outline: Vec<u8>,
    pub head: Head,
    open: Vec<Open>,
    /// The members of every open object, the innermost's last.
    members: Vec<Member>,
    bulky: Vec<Range<usize>>,
    scratch: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Open {
    closer: u8,
    start: usize,
    first_member: usize,
    sorted: bool,
}

/// Places in the line.
#[derive(Clone, Copy)]
struct Member {
    start: usize,
    colon: usize,
    end: usize,
}

impl Member {
    fn key(self, line: &[u8]) -> &[u8] {
        &line[self.start + 1..self.colon - 1]
    }
}

impl Scanner {
    /// Reads the document that `bytes` begins with, and returns how many bytes it took.
    pub fn scan(&mut self, bytes: &[u8], max_depth: usize) -> Result<usize, Stop> {
        self.line.clear();
        self.open.clear();
        self.members.clear();
        self.bulky.clear();
        let mut input = Input { bytes, at: 0 };
        if input.peek()? != b'{' {
            return Err(if input.at_comment() { input.expected("an object") } else { Stop::NotAnObject });
        }
        loop {
            let byte = input.peek()?;
            if let b'{' | b'[' = byte {
                if self.open.len() >= max_depth {
                    return Err(Stop::Depth(max_depth));
                }
                let closer = if byte == b'{' { b'}' } else { b']' };
                self.open.push(Open { closer, start: self.line.len(), first_member: self.members.len(), sorted: true });
                self.line.push(input.take(byte));
                if input.peek()? != closer {
                    self.begin_item(&mut input)?;
                    continue;
                }
            } else {
                self.line.extend_from_slice(if byte == b'"' { input.string()?.0 } else { input.literal()? });
            }
            // A value has ended: close what ends with it, up to the next item.
            loop {
                let Some(&open) = self.open.last() else { return Ok(input.at) };
                match input.peek()? {
                    b',' => break,
                    byte if byte == open.closer => self.close(open, input.take(byte))?,
                    _ => return Err(input.expected("',' or a closing bracket")),
                }
            }
            self.line.push(input.take(b','));
            self.begin_item(&mut input)?;
        }
    }

    /// In an object, reads a key and its colon.
    fn begin_item(&mut self, input: &mut Input<'_>) -> Result<(), Stop> {
        let Some(object) = self.open.last_mut().filter(|open| open.closer == b'}') else { return Ok(()) };
        if input.peek()? != b'"' {
            return Err(input.expected("a key in double quotes"));
        }
        let start = self.line.len();
        let (key, escaped) = input.string()?;
        // Equal keys must have equal bytes.
        let respelled = escaped.then(|| respell(key)).flatten();
        self.line.extend_from_slice(respelled.as_ref().map_or(key, String::as_bytes));
        if input.peek()? != b':' {
            return Err(input.expected("':'"));
        }
        let member = Member { start, colon: self.line.len(), end: 0 };
        self.line.push(input.take(b':'));
        if let Some(previous) = self.members[object.first_member..].last_mut() {
            previous.end = start - 1;
            object.sorted &= previous.key(&self.line) < member.key(&self.line);
        }
        self.members.push(member);
        Ok(())
    }

    fn close(&mut self, open: Open, closer: u8) -> Result<(), Stop> {
        self.open.pop();
        if let Some(last) = self.members[open.first_member..].last_mut() {
            last.end = self.line.len();
        }
        self.line.push(closer);
        if self.open.is_empty() {
            self.cut_outline();
            self.head = read_head(&self.line, &mut self.members)?;
        }
        if !open.sorted {
            self.sort(open);
        }
        self.members.truncate(open.first_member);
        match self.open[..] {
            [] if str::from_utf8(&self.line).is_err() => {
                // As Go does.
                self.line = String::from_utf8_lossy(&self.line).into_owned().into_bytes();
            }
            [_, Open { closer: b']', .. }] if BULKY.iter().any(|bulky| self.line[open.start..].starts_with(bulky)) => {
                self.bulky.push(open.start..self.line.len());
            }
            _ => {}
        }
        Ok(())
    }

    /// Rewrites the object that ends the line.
    fn sort(&mut self, object: Open) {
        let line: &[u8] = &self.line;
        let members: &mut [Member] = &mut self.members[object.first_member..];
        members.sort_unstable_by_key(|member| (member.key(line), member.start));
        self.scratch.clear();
        for same in members.chunk_by(|a, b| a.key(line) == b.key(line)).filter_map(<[Member]>::last) {
            self.scratch.push(if self.scratch.is_empty() { b'{' } else { b',' });
            self.scratch.extend_from_slice(&line[same.start..same.end]);
        }
        self.scratch.push(b'}');
        if object.start == 0 {
            std::mem::swap(&mut self.line, &mut self.scratch);
        } else {
            self.line.truncate(object.start);
            self.line.extend_from_slice(&self.scratch);
        }
    }

    fn cut_outline(&mut self) {
        self.outline.clear();
        let mut from: usize = 0;
        for bulky in &self.bulky {
            self.outline.extend_from_slice(&self.line[from..=bulky.start]);
            from = bulky.end - 1;
        }
        self.outline.extend_from_slice(&self.line[from..]);
    }
}

/// catalogd finds these keys in any case, and so refuses keys that differ by nothing else.
fn read_head(line: &[u8], members: &mut [Member]) -> Result<Head, Stop> {
    let folded = |member: &Member| member.key(line).iter().map(u8::to_ascii_lowercase);
    members.sort_by(|a, b| folded(a).cmp(folded(b)));
    let collide = |[a, b]: &[Member; 2]| folded(a).cmp(folded(b)) == Ordering::Equal && a.key(line) != b.key(line);
    if members.array_windows().any(collide) {
        return Err(Stop::KeysCollide);
    }
    let field = |name: &'static str| {
        let member = members.iter().rfind(|member| folded(member).eq(name.bytes()));
        member.map_or(Ok(String::new()), |member| {
            let value = String::from_utf8_lossy(&line[member.colon + 1..member.end]);
            serde_json::from_str(&value).map_err(|_| Stop::NotAString(name))
        })
    };
    Ok(Head { schema: field("schema")?, package: field("package")?, name: field("name")? })
}

fn respell(string: &[u8]) -> Option<String> {
    serde_json::to_string(&serde_json::from_slice::<String>(string).ok()?).ok()
}

struct Input<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Input<'a> {
    /// The next byte that is not white space.
    #[inline]
    fn peek(&mut self) -> Result<u8, Stop> {
        loop {
            match self.byte()? {
                b' ' | b'\t' | b'\r' => self.at += 1,
                b'\n' => {
                    self.at += 1;
                    self.skip_words(|word| word ^ (ONES * u64::from(b' ')));
                }
                byte => return Ok(byte),
            }
        }
    }

    /// Steps over the byte that was peeked at.
    fn take(&mut self, byte: u8) -> u8 {
        self.at += 1;
        byte
    }

    /// The string that starts here, with its quotes, and whether it has an escape.
    #[inline]
    fn string(&mut self) -> Result<(&'a [u8], bool), Stop> {
        let start = self.at;
        let mut escaped = false;
        self.at += 1;
        loop {
            self.skip_words(|word| {
                let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word & (ONES << 7);
                let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
                equal(b'"') | equal(b'\\') | below(word, b' ')
            });
            match self.byte()? {
                b'"' => break,
                b'\\' => {
                    escaped = true;
                    self.escape()?;
                }
                ..b' ' => return Err(self.expected("'\"' before a line break or control character")),
                _ => self.at += 1,
            }
        }
        self.at += 1;
        Ok((&self.bytes[start..self.at], escaped))
    }

    fn escape(&mut self) -> Result<(), Stop> {
        self.at += 1;
        if self.accept(b"u")? {
            (0..4).try_for_each(|_| self.require(b"0123456789abcdefABCDEF", "four hex digits"))
        } else {
            self.require(b"n\"\\/bfrt", "an escape")
        }
    }

    /// A number, `true`, `false` or `null`.
    fn literal(&mut self) -> Result<&'a [u8], Stop> {
        let start = self.at;
        let first = self.byte()?;
        if let Some(word) = [&b"true"[..], b"false", b"null"].into_iter().find(|word| word.starts_with(&[first])) {
            word.chunks(1).try_for_each(|letter| self.require(letter, "a value"))?;
        } else {
            self.accept(b"-")?;
            if !self.accept(b"0")? {
                self.digits("a value")?;
            }
            if self.accept(b".")? {
                self.digits("a digit")?;
            }
            if self.accept(b"eE")? {
                self.accept(b"+-")?;
                self.digits("a digit")?;
            }
        }
        Ok(&self.bytes[start..self.at])
    }

    fn digits(&mut self, expected: &'static str) -> Result<(), Stop> {
        self.require(b"0123456789", expected)?;
        while self.accept(b"0123456789")? {}
        Ok(())
    }

    /// Advances, eight bytes at a time, to the first byte in which `stops` sets a bit, or to the last few bytes.
    #[inline]
    fn skip_words(&mut self, stops: impl Fn(u64) -> u64) {
        let mut at = self.at;
        while let Some(word) = self.bytes.get(at..).and_then(<[u8]>::first_chunk) {
            let found = stops(u64::from_le_bytes(*word));
            if found != 0 {
                at += found.trailing_zeros() as usize / 8;
                break;
            }
            at += 8;
        }
        self.at = at;
    }

    #[inline]
    fn byte(&self) -> Result<u8, Stop> {
        self.bytes.get(self.at).copied().ok_or(Stop::Incomplete)
    }

    fn accept(&mut self, any_of: &[u8]) -> Result<bool, Stop> {
        let byte = self.byte()?;
        let found = any_of.contains(&byte);
        self.at += usize::from(found);
        Ok(found)
    }

    fn require(&mut self, any_of: &[u8], expected: &'static str) -> Result<(), Stop> {
        if self.accept(any_of)? { Ok(()) } else { Err(self.expected(expected)) }
    }

    fn expected(&self, expected: &'static str) -> Stop {
        let expected = if self.at_comment() { "no comment, since JSON has none; remove it" } else { expected };
        Stop::Syntax { at: self.at, expected }
    }

    fn at_comment(&self) -> bool {
        matches!(self.bytes.get(self.at..), Some([b'#', ..] | [b'/', b'/' | b'*', ..]))
    }
}
