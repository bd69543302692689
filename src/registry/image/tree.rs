//! The files that an image's layers leave under some folders. The tree exists only in memory, and a link is looked up
//! only in the tree, so no archive entry can reach the file system.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Bound;
use std::path::{Component, Path, PathBuf};

use tar::{Archive, Entry, EntryType};

use super::error::Fault;
use crate::decide::base::limits::Limits;

/// The tar reader holds long names and PAX records in memory, whatever size they claim.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// A path counts as one more file for each this many bytes, which bounds the tree's memory.
const PATH_BYTES_PER_FILE: usize = 256;
const MAX_LINK_HOPS: usize = 8;

/// Makes what the tree keeps of a file from its path, size and content.
pub(crate) type Keep<'a, T> = dyn FnMut(&Path, u64, &mut dyn Read) -> Result<T, Fault> + 'a;

pub(crate) struct Tree<T> {
    roots: Vec<PathBuf>,
    limits: Limits,
    /// Each with the number of the layer that made it.
    nodes: BTreeMap<PathBuf, (usize, Node<T>)>,
    layer: usize,
    files: usize,
    bytes: u64,
}

#[derive(Clone)]
enum Node<T> {
    File(T),
    /// To a path from the image's root.
    Link(PathBuf),
}

impl<T: Clone> Tree<T> {
    pub(crate) fn new(roots: Vec<PathBuf>, limits: Limits) -> Self {
        Self { roots, limits, nodes: BTreeMap::new(), layer: 0, files: 0, bytes: 0 }
    }

    /// The paths of files and links, in the order of a walk that sorts each folder.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.nodes.keys().map(PathBuf::as_path)
    }

    /// The file at `path`, through any links.
    pub(crate) fn file(&self, path: &Path) -> Result<&T, Fault> {
        let mut target = path;
        for _ in 0..MAX_LINK_HOPS {
            match self.nodes.get(target) {
                Some((_, Node::File(file))) => return Ok(file),
                Some((_, Node::Link(next))) => target = next,
                None => break,
            }
        }
        Err(Fault::Link { path: path.to_owned(), target: target.to_owned() })
    }

    /// Applies the next layer, and says whether it holds anything that could change the tree.
    pub(super) fn apply(&mut self, tar: &mut dyn Read, keep: &mut Keep<'_, T>) -> Result<bool, Fault> {
        self.layer += 1;
        let allowance = Cell::new(MAX_HEADER_BYTES);
        let mut archive = Archive::new(Allowed { tar, allowance: &allowance });
        let entries = archive.entries().map_err(Fault::Archive)?;
        let mut relevant = false;
        for entry in entries {
            let mut entry = entry.map_err(Fault::Archive)?;
            self.count(&entry, MAX_HEADER_BYTES - allowance.get())?;
            allowance.set(u64::MAX);
            relevant |= self.add(&mut entry, keep)?;
            io::copy(&mut entry, &mut io::sink()).map_err(Fault::Archive)?;
            allowance.set(MAX_HEADER_BYTES);
        }
        Ok(relevant)
    }

    /// Charges an entry to the limits by the size in its header, so that a refusal comes before the content is read.
    fn count(&mut self, entry: &Entry<'_, impl Read>, header_bytes: u64) -> Result<(), Fault> {
        let names = entry.path_bytes().len() + entry.link_name_bytes().map_or(0, |name| name.len());
        self.files += 1 + names / PATH_BYTES_PER_FILE;
        self.bytes = self.bytes.saturating_add(header_bytes).saturating_add(entry.size());
        let Limits { max_files, max_unpacked_bytes, .. } = self.limits;
        let refuse = |what: &str, limit: u64, flag| Err(Fault::Limit { what: what.to_owned(), limit, flag });
        if self.files > max_files {
            return refuse("the number of files in the image", max_files as u64, "max-files");
        }
        if self.bytes > max_unpacked_bytes {
            return refuse("the image's unpacked size", max_unpacked_bytes, "max-unpacked-bytes");
        }
        Ok(())
    }

    fn add(&mut self, entry: &mut Entry<'_, impl Read>, keep: &mut Keep<'_, T>) -> Result<bool, Fault> {
        let written = entry.path().map_err(Fault::Archive)?.into_owned();
        let path = normalize(&written).ok_or(Fault::Escape(written))?;
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(false) };
        if let Some(hidden) = name.to_str().and_then(|name| name.strip_prefix(".wh.")) {
            let hidden = if hidden == ".wh..opq" { folder.to_owned() } else { folder.join(hidden) };
            self.remove_under(&hidden, self.layer);
            return Ok(self.roots.iter().any(|root| root.starts_with(&hidden) || hidden.starts_with(root)));
        }
        if !self.roots.iter().any(|root| path.starts_with(root)) {
            return Ok(false);
        }
        let link = |from: &Path| -> Result<PathBuf, Fault> {
            let target = from.join(entry.link_name().map_err(Fault::Archive)?.unwrap_or_default());
            Ok(normalize(&target).unwrap_or(target))
        };
        let node = match entry.header().entry_type() {
            EntryType::Directory => {
                self.nodes.remove(&path);
                return Ok(!self.roots.contains(&path));
            }
            EntryType::XGlobalHeader => return Ok(false),
            EntryType::Symlink => Some(Node::Link(link(folder)?)),
            EntryType::Link => {
                let target = link(Path::new(""))?;
                Some(self.nodes.get(&target).map(|(_, node)| node.clone()).unwrap_or(Node::Link(target)))
            }
            EntryType::Char | EntryType::Block | EntryType::Fifo => None,
            _ => Some(Node::File(keep(&path, entry.size(), entry)?)),
        };
        self.remove_under(&path, usize::MAX);
        self.nodes.remove(folder);
        self.nodes.extend(node.map(|node| (path, (self.layer, node))));
        Ok(true)
    }

    /// Removes what layers before `layer` put at or under `top`.
    fn remove_under(&mut self, top: &Path, layer: usize) {
        let from = self.nodes.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
        let under = from.take_while(|(path, _)| path.starts_with(top));
        let gone: Vec<PathBuf> = under.filter(|(_, (made, _))| *made < layer).map(|(path, _)| path.clone()).collect();
        for path in gone {
            self.nodes.remove(&path);
        }
    }
}

/// `path` from the image's root, with no `.` or `..`. `None` if it climbs above the root.
pub(crate) fn normalize(path: &Path) -> Option<PathBuf> {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => normal.pop().then_some(())?,
            Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
        }
    }
    Some(normal)
}

/// A reader that fails once it has used up its allowance, which bounds what the tar reader takes for one header.
struct Allowed<'a> {
    tar: &'a mut dyn Read,
    allowance: &'a Cell<u64>,
}

impl Read for Allowed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.tar.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("an entry's header is larger than 1 MiB"))?);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Entries are `path=content`, `path/`, `path->target` or `path=>target` (a hard link), written unchecked.
    fn layer(entries: &str) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for entry in entries.split(' ') {
            let (kind, path, link, content) = match (entry.split_once("->"), entry.split_once('=')) {
                (Some((path, to)), _) => (EntryType::Symlink, path, to, ""),
                (_, Some((path, to))) if to.starts_with('>') => (EntryType::Link, path, &to[1..], ""),
                (_, Some((path, content))) => (EntryType::Regular, path, "", content),
                _ => (EntryType::Directory, entry, "", ""),
            };
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
            header.set_entry_type(kind);
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, content.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn apply(tree: &mut Tree<String>, tar: &[u8]) -> Result<bool, Fault> {
        tree.apply(&mut &*tar, &mut |_, _, content| io::read_to_string(content).map_err(Fault::Archive))
    }

    fn tree() -> Tree<String> {
        Tree::new(vec!["c".into()], Limits::DEFAULT)
    }

    fn unpack(layers: &[&str]) -> Result<String, Fault> {
        let mut tree = tree();
        for entries in layers {
            apply(&mut tree, &layer(entries))?;
        }
        let files = tree.paths().map(|path| Ok(format!("{}={}", path.display(), tree.file(path)?)));
        Ok(files.collect::<Result<Vec<_>, Fault>>()?.join(" "))
    }

    #[test]
    fn layers_apply_in_order() {
        for (layers, files) in [
            (&["c/a=1 c/b=1 other=1 cc/a=1", "./c/a=2"][..], "c/a=2 c/b=1"),
            (&["c/a.b=1 c/a/z=1 /c/0=1"], "c/0=1 c/a/z=1 c/a.b=1"),
            (&["c/a=1 c/d/x=1 c/dd=1", "c/.wh.a= c/.wh.d="], "c/dd=1"),
            (&["c/d/old=1 c/e=1", "c/d/new=2 c/d/.wh..wh..opq="], "c/d/new=2 c/e=1"),
            (&["c/a=1", "c/a=2 c/.wh.a="], "c/a=2"),
            (&["c/a=1", ".wh.c=", "c/b=3"], "c/b=3"),
            (&["c/d/x=1 c/f=1 c/g=1", "c/d=2 c/f/ c/g/y=2"], "c/d=2 c/g/y=2"),
            (&["c/a=1 c/hard=>c/a c/d/soft->../a c/whole->/c/a", "c/a=2"], "c/a=2 c/d/soft=2 c/hard=1 c/whole=2"),
        ] {
            assert_eq!(unpack(layers).unwrap(), files, "{layers:?}");
        }
    }

    #[test]
    fn nothing_outside_the_roots_is_reached() {
        assert!(matches!(unpack(&["c/../../x=1"]), Err(Fault::Escape(_))));
        for entries in ["x=1 c/a->/x", "x=1 c/a=>x", "c/a->../../x", "c/a->b c/b->a"] {
            assert!(matches!(unpack(&[entries]), Err(Fault::Link { .. })), "{entries}");
        }
        assert_eq!(unpack(&["c/d->/elsewhere c/d/x=1"]).unwrap(), "c/d/x=1");
    }

    #[test]
    fn a_layer_is_relevant_if_it_could_change_the_roots() {
        for (entries, relevant) in [
            ("./ bin/sh=1 c/ etc/.wh.x=", false),
            ("c/a=1", true),
            ("c/.wh.a=", true),
            (".wh.c=", true),
            (".wh..wh..opq=", true),
        ] {
            assert_eq!(apply(&mut tree(), &layer(entries)).unwrap(), relevant, "{entries}");
        }
    }

    #[test]
    fn a_huge_name_is_not_read_into_memory() {
        let mut builder = tar::Builder::new(Vec::new());
        builder.append_data(&mut tar::Header::new_gnu(), "x".repeat(2 << 20), io::empty()).unwrap();
        let fault = apply(&mut tree(), &builder.into_inner().unwrap()).unwrap_err();
        assert!(fault.to_string().contains("header is larger than 1 MiB"), "{fault}");
    }
}
