//! `.indexignore` files, as opm reads them: gitignore syntax, and the last pattern to match a file or a folder above
//! it decides. Unlike in git, a file can be brought back from an excluded folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder, Glob};

use super::Error;

/// By the folder that they are in.
#[derive(Default)]
pub(super) struct Ignores(HashMap<PathBuf, Patterns>);

struct Patterns {
    matcher: Gitignore,
    /// The last line on which each pattern stands.
    lines: HashMap<String, usize>,
}

pub(super) fn is_ignore_file(path: &Path) -> bool {
    path.ends_with(".indexignore")
}

impl Ignores {
    pub(super) fn add(&mut self, file: &Path, text: &str) -> Result<(), Error> {
        let malformed =
            |line: usize, cause: ignore::Error| Error::File { path: file.to_owned(), line, cause: cause.to_string() };
        let (mut builder, mut lines) = (GitignoreBuilder::new("."), HashMap::new());
        for (pattern, line) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            builder.add_line(None, pattern).map_err(|cause| malformed(line, cause))?;
            lines.insert(pattern.trim_end().to_owned(), line);
        }
        let matcher = builder.build().map_err(|cause| malformed(1, cause))?;
        self.0.insert(file.parent().unwrap_or(file).to_owned(), Patterns { matcher, lines });
        Ok(())
    }

    pub(super) fn exclude(&self, file: &Path) -> bool {
        let verdict = |folder: &Path| {
            let Patterns { matcher, lines } = self.0.get(folder)?;
            let relative = file.strip_prefix(folder).ok()?;
            let levels = relative.ancestors().filter(|level| level.file_name().is_some());
            let matches = levels.filter_map(|level| matcher.matched(level, level != relative).inner().copied());
            matches.max_by_key(|glob| lines.get(glob.original().trim_end())).map(Glob::is_whitelist)
        };
        !is_ignore_file(file) && file.ancestors().find_map(verdict) == Some(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_pattern_of_the_deepest_file_decides() {
        let mut ignores = Ignores::default();
        let outer = "\u{feff}**/*\r\n# but\r\n!*.yaml\r\nobjects/\r\n/top.yaml";
        ignores.add(Path::new("c/.indexignore"), outer).unwrap();
        ignores.add(Path::new("c/deep/.indexignore"), "!*.json").unwrap();
        for kept in ["c/a.yaml", "c/p/a.yaml", "c/p/top.yaml", "c/deep/objects/a.json", "elsewhere/README.md"] {
            assert!(!ignores.exclude(Path::new(kept)), "{kept}");
        }
        for excluded in ["c/README.md", "c/p/objects/a.yaml", "c/top.yaml", "c/a.json", "c/deep/README.md"] {
            assert!(ignores.exclude(Path::new(excluded)), "{excluded}");
        }
    }
}
