//! Real bundles and catalogs, kept outside the repository in `../shared`. A test that needs them fails without them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{output, root};

/// A file under `../shared`, such as `ranges.tsv` or `corpus/bundles.tsv`.
pub fn file(name: &str) -> PathBuf {
    let path = root().join("../shared").join(name);
    assert!(path.exists(), "{} is missing; hack/test leaves out the tests that need it", path.display());
    path
}

/// The folder of an archive (`argocd-operator`, `bundles`, `catalogs`, `chains`, `plain` or `renderings`), unpacked on first use.
pub fn dir(archive: &str) -> PathBuf {
    let source = file(&format!("corpus/{archive}.tar.xz"));
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join("corpus");
    fs::create_dir_all(&home).unwrap();
    let lock = File::create(home.join(format!("{archive}.lock"))).unwrap();
    lock.lock().unwrap();
    let dir = home.join(archive);
    if !dir.exists() {
        let partial = tempfile::tempdir_in(&home).unwrap();
        output(Command::new("tar").arg("-xJf").arg(source).arg("-C").arg(partial.path()));
        fs::rename(partial.keep(), &dir).unwrap();
    }
    dir
}

/// The folders in `dir`, by name.
pub fn folders(dir: &Path) -> Vec<PathBuf> {
    let mut folders: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    folders.retain(|path| path.is_dir());
    folders.sort();
    folders
}
