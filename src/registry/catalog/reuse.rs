//! Spares a new catalog the YAML documents that the one before it had too: their lines are copied, not parsed again.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::contents::{Contents, Fingerprint, Origin, Run, Stamp, stamp};
use crate::decide::base::limits::Limits;

/// A shorter document is quick to parse, and not worth the memory to note it.
const MIN_BYTES: usize = 1 << 10;
/// How many documents a catalog notes. That is 2 MiB, and about ten times what the largest public catalog has.
pub(super) const MAX_ORIGINS: usize = 1 << 16;

/// The catalog that a new one replaces.
pub(super) struct Previous {
    file: File,
    stamp: Stamp,
    /// By document, its line. Those of a malformed package are left out, so that they are checked anew.
    lines: HashMap<Fingerprint, Run>,
}

pub(super) struct Reuse {
    /// Begins each hash, because another version or other limits might make something else of a document.
    salted: Sha256,
    previous: Option<Arc<Previous>>,
}

impl Previous {
    /// `stamp` is that of the file when it was last known to be whole.
    pub(super) fn of(Contents { file, index, .. }: &Contents, stamp: Stamp) -> io::Result<Self> {
        let line = |Origin(fingerprint, bytes): &Origin| {
            let run = index.runs.get(index.runs.partition_point(|run| run.bytes.end <= bytes.start))?;
            (!index.suspects.contains(&run.package))
                .then(|| (*fingerprint, Run { bytes: bytes.clone(), ..run.clone() }))
        };
        Ok(Self { file: file.try_clone()?, stamp, lines: index.origins.iter().filter_map(line).collect() })
    }
}

impl Reuse {
    pub(super) fn new(previous: Option<Arc<Previous>>, limits: &Limits) -> Self {
        Self { salted: Sha256::new_with_prefix(format!("{} {limits:?}\n", env!("CARGO_PKG_VERSION"))), previous }
    }

    pub(super) fn fingerprint(&self, yaml: &[u8]) -> Option<Fingerprint> {
        if yaml.len() < MIN_BYTES {
            return None;
        }
        self.salted.clone().chain_update(yaml).finalize().first_chunk().copied().map(u128::from_le_bytes)
    }

    /// The document's line in the previous catalog.
    pub(super) fn find(&self, fingerprint: Fingerprint) -> Option<Run> {
        self.previous.as_ref()?.lines.get(&fingerprint).cloned()
    }

    /// The file that holds the lines that [`find`](Self::find) names.
    pub(super) fn file(&self) -> Option<&File> {
        self.previous.as_ref().map(|previous| &previous.file)
    }

    /// Whether nothing has written to that file, so that what was copied from it is right.
    pub(super) fn is_intact(&self) -> bool {
        self.previous.as_ref().is_none_or(|previous| stamp(&previous.file).is_ok_and(|now| now == previous.stamp))
    }
}

/// The origins of the lines in `runs`, as they lie once those runs are written one after the other. `origins` is in
/// the order of the lines.
pub(super) fn rearranged(origins: &[Origin], runs: &[Run]) -> Vec<Origin> {
    let mut moved: Vec<Origin> = Vec::new();
    let mut start: u64 = 0;
    for Run { bytes: run, .. } in runs {
        let from = origins.partition_point(|Origin(_, line)| line.start < run.start);
        let inside = origins[from..].iter().take_while(|Origin(_, line)| line.end <= run.end);
        let shift = |at: u64| at - run.start + start;
        let shifted = inside.map(|Origin(fingerprint, line)| Origin(*fingerprint, shift(line.start)..shift(line.end)));
        moved.extend(shifted.take(MAX_ORIGINS - moved.len()));
        start += run.end - run.start;
    }
    moved
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::fs::FileExt;
    use std::path::Path;

    use super::super::Catalog;
    use super::super::spool::Spool;
    use super::*;

    type Files = Vec<(String, String)>;

    /// The files arrive in the order given, and count in the order of their paths.
    fn spool(files: &Files, previous: Option<&Arc<Catalog>>, limits: Limits) -> Option<Arc<Catalog>> {
        let mut spool = Spool::new(&std::env::temp_dir(), limits, previous.and_then(|it| it.as_previous())).unwrap();
        let mut added = Vec::from_iter(
            files.iter().map(|(path, text)| (Path::new(path), spool.add(Path::new(path), &mut text.as_bytes()))),
        );
        added.sort_by_key(|(path, _)| *path);
        Some(Arc::new(Catalog::new(spool.finish(added).ok()?).unwrap()))
    }

    fn lines(catalog: &Catalog) -> String {
        let mut lines = String::new();
        let end = catalog.contents.index.runs.last().map_or(0, |run| run.bytes.end);
        catalog.read(0..end).read_to_string(&mut lines).unwrap();
        lines
    }

    fn document(rng: &mut fastrand::Rng) -> String {
        let schema = ["olm.package", "olm.channel", "other"][rng.usize(..3)];
        let (package, padding) = (rng.u8(..3), "x".repeat([5, MIN_BYTES, 2 * MIN_BYTES][rng.usize(..3)]));
        let entries = if rng.u8(..30) == 0 { "7" } else { "[]" };
        format!("---\nschema: {schema}\nname: p{package}\npackage: p{package}\nentries: {entries}\nnote: {padding}\n")
    }

    #[test]
    fn a_catalog_is_the_same_whatever_came_before_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut previous, mut noted) = (None, 0);
        for _ in 0..200 {
            let mut files = Files::from_iter(
                (0..rng.usize(1..6)).map(|n| (format!("{n}.yaml"), (0..4).map(|_| document(&mut rng)).collect())),
            );
            files.push(("2.json".into(), r#"{"schema": "other", "package": "p1"}"#.into()));
            files.push((".indexignore".into(), format!("{}.yaml", rng.u8(..8))));
            rng.shuffle(&mut files);
            let [fresh, reusing] = [None, previous.as_ref()].map(|it| spool(&files, it, Limits::DEFAULT).unwrap());
            assert_eq!(lines(&reusing), lines(&fresh));
            let [a, b] = [&fresh, &reusing].map(|it| serde_json::to_string(&it.contents.index).unwrap());
            assert_eq!(a, b);
            noted += reusing.contents.index.origins.len();
            previous = Some(reusing);
        }
        assert!(noted > 1000, "{noted}");
    }

    #[test]
    fn a_line_is_copied_unless_the_limits_have_changed_or_the_file_was_written_to() {
        let files = vec![("a.yaml".into(), format!("schema: other\nnote: {}\n", "x".repeat(MIN_BYTES)))];
        let first = spool(&files, None, Limits::DEFAULT).unwrap();
        let file = &first.contents.file;
        let modified = file.metadata().unwrap().modified().unwrap();
        file.write_all_at(b"COPIED", 20).unwrap();
        file.set_modified(modified).unwrap();
        assert!(lines(&spool(&files, Some(&first), Limits::DEFAULT).unwrap()).contains("COPIED"));
        let other_limits = Limits { max_depth: 9, ..Limits::DEFAULT };
        assert!(!lines(&spool(&files, Some(&first), other_limits).unwrap()).contains("COPIED"));
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        assert!(spool(&files, Some(&first), Limits::DEFAULT).is_none());
    }
}
