//! What the compiler cannot check of the source's shape: imports point one way, and a type is implemented in one file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use crate::rig::{read_files, root};

/// A module's path from the crate's root.
type Module = Vec<String>;

struct Source {
    /// Without comments, unit tests and `use` lines.
    code: String,
    /// By the name that each gives, with whether it is a re-export.
    imports: BTreeMap<String, (Vec<String>, bool)>,
    globs: Vec<Vec<String>>,
}

static TREE: LazyLock<BTreeMap<Module, Source>> = LazyLock::new(|| {
    let files = read_files(&root().join("src")).into_iter().filter(|(path, _)| !path.contains("tests"));
    let module = |path: &str| {
        let parts = path.trim_end_matches(".rs").split('/').filter(|part| !["mod", "lib"].contains(part));
        parts.map(str::to_owned).collect()
    };
    files.map(|(path, bytes)| (module(&path), Source::parse(&String::from_utf8(bytes).unwrap()))).collect()
});

fn segments(path: &str) -> Vec<String> {
    path.split("::").map(|part| part.trim().to_owned()).filter(|part| part != "self").collect()
}

/// `a::{b, c::{d, e}}` as `a::b`, `a::c::d` and `a::c::e`.
fn flatten(tree: &str) -> Vec<String> {
    static INNERMOST: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"([\w:]*)\{([^{}]*)\}").unwrap());
    let Some(group) = INNERMOST.captures(tree) else { return tree.split(',').map(str::to_owned).collect() };
    let names = group[2].split(',').map(str::trim).filter(|name| !name.is_empty());
    flatten(&tree.replacen(&group[0], &Vec::from_iter(names.map(|name| format!("{}{name}", &group[1]))).join(","), 1))
}

impl Source {
    fn parse(text: &str) -> Self {
        static NOISE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?m)^\s*//.*$|^#\[cfg\(test\)\]\n.*mod tests \{(?s:.*)").unwrap());
        static USE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^\s*(pub\S* )?use ([^;]*);").unwrap());
        let text = NOISE.replace_all(text, "");
        let (mut imports, mut globs) = (BTreeMap::new(), Vec::new());
        for line in USE.captures_iter(&text) {
            for path in flatten(&line[2]) {
                let (path, alias) = path.split_once(" as ").map_or((&*path, None), |(path, alias)| (path, Some(alias)));
                let path = segments(path);
                match alias.unwrap_or(path.last().unwrap()).to_owned() {
                    name if name == "*" => globs.push(path[..path.len() - 1].to_vec()),
                    name => drop(imports.insert(name, (path, line.get(1).is_some()))),
                }
            }
        }
        Self { code: USE.replace_all(&text, "").into_owned(), imports, globs }
    }

    fn defines(&self, name: &str) -> bool {
        let words = Vec::from_iter(self.code.split(|c: char| !c.is_alphanumeric() && c != '_'));
        let keywords = ["struct", "enum", "type", "trait", "fn", "const", "static"];
        words.windows(2).any(|pair| pair[1] == name && keywords.contains(&pair[0]))
    }
}

/// The module that defines what `path` names in `from`, and whether that is an item and not the module itself.
fn resolve(from: &Module, path: &[String]) -> Option<(Module, bool)> {
    let Some((first, rest)) = path.split_first() else { return Some((from.clone(), false)) };
    let child = [from.as_slice(), std::slice::from_ref(first)].concat();
    let source = &TREE[from];
    match (first.as_str(), source.imports.get(first)) {
        ("crate", _) => resolve(&Vec::new(), rest),
        ("super", _) => resolve(&from[..from.len() - 1].to_vec(), rest),
        _ if TREE.contains_key(&child) => resolve(&child, rest),
        (_, Some((import, _))) if import[0] != *first => resolve(from, &[import, rest].concat()),
        _ if source.defines(first) => Some((from.clone(), true)),
        _ => source.globs.iter().find_map(|glob| resolve(&resolve(from, glob)?.0, path)),
    }
}

/// For each file, the others whose items it uses. A re-export is no use.
fn uses() -> BTreeMap<&'static Module, BTreeSet<Module>> {
    let path = Regex::new(r"(?-u)\b[a-z_][a-z_0-9]*(::\w+)+").unwrap();
    let of = |(module, source): (&'static Module, &Source)| {
        let named = source.imports.iter().filter(|(name, (_, exported))| {
            !exported || source.code.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == *name)
        });
        let inline = path.find_iter(&source.code).map(|found| segments(found.as_str()));
        let paths: BTreeSet<_> = named.map(|(_, (path, _))| path.clone()).chain(inline).collect();
        let found = paths.iter().filter_map(|path| resolve(module, path));
        (module, found.filter(|(used, is_item)| *is_item && used != module).map(|(used, _)| used).collect())
    };
    TREE.iter().map(of).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut left = uses();
    assert!(left.values().map(BTreeSet::len).sum::<usize>() > left.len(), "the imports were not understood");
    // Peeling off files that use none of the rest, or that none of the rest uses, leaves only circles.
    loop {
        let before = left.clone();
        left.retain(|module, used| !used.is_empty() && before.values().any(|used| used.contains(*module)));
        left.values_mut().for_each(|used| used.retain(|module| before.contains_key(module)));
        if left == before {
            break;
        }
    }
    let mutual = left.iter().flat_map(|(a, used)| used.iter().map(move |b| (*a, b)));
    let mutual = mutual.filter(|(a, b)| a < b && left[b].contains(*a));
    let lines = Vec::from_iter(mutual.map(|(a, b)| format!("{} and {}", a.join("/"), b.join("/"))));
    assert!(
        left.is_empty(),
        "these import each other:\n{}\nall that are on a circle: {:?}",
        lines.join("\n"),
        left.keys()
    );
}

/// From the bottom. A folder may use those of earlier rows.
const LAYERS: [&[&str]; 13] = [
    &["decide/base"],
    &["decide/api"],
    &["decide/fbc"],
    &["decide/bundle"],
    &["decide/check"],
    &["decide/resolve"],
    &["decide/record"],
    &["decide/fleet"],
    &["decide/change"],
    &["decide/plan"],
    &["decide/takeover"],
    &["registry", "cluster"],
    &["controller", "cli"],
];

#[test]
fn a_folder_uses_only_lower_ones() {
    let place = |module: &Module| {
        let path = module.join("/");
        LAYERS.iter().enumerate().find_map(|(row, all)| Some((row, *all.iter().find(|it| path.starts_with(**it))?)))
    };
    let mut upward = Vec::new();
    // `ratline run` is the command that starts the controller.
    for (module, used) in uses().into_iter().filter(|(module, _)| !["main", "cli/run"].contains(&&*module.join("/"))) {
        for other in used {
            let (from, to) = (place(module).unwrap(), place(&other).unwrap());
            if from != to && from.0 <= to.0 {
                upward.push(format!("{} uses {}", module.join("/"), other.join("/")));
            }
        }
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn each_type_is_implemented_in_the_file_that_defines_it() {
    let inherent = Regex::new(r"(?m)^impl(?:<[^{]*?>)? (\w+)(?:<[^{]*>)? \{").unwrap();
    let mut elsewhere = Vec::new();
    for (module, source) in TREE.iter() {
        let names = inherent.captures_iter(&source.code).map(|found| found[1].to_owned());
        elsewhere
            .extend(names.filter(|name| !source.defines(name)).map(|name| format!("{name} in {}", module.join("/"))));
    }
    assert_eq!(elsewhere, [""; 0]);
}
