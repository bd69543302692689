//! `ratline update`: raises the versions that files name. All is worked out first, so a failure writes nothing.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use kube::ResourceExt;
use serde_json::Value;

use super::catalogs::{CatalogArgs, CatalogList};
use super::{Error, manifests, output, query, resources};
use crate::decide::api::{self, ClusterCatalog, ClusterExtension};
use crate::decide::base::document::Editor;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;
use crate::decide::base::version::{self, Version};
use crate::decide::plan;
use crate::decide::plan::raise::{self, Limit, Raise};

#[derive(clap::Args)]
pub struct Args {
    /// The files, or folders of them, to edit
    #[arg(long = "filename", short, value_name = "PATH", num_args = 1.., required = true)]
    files: Vec<PathBuf>,
    /// Only the extensions of this package
    #[arg(long, value_name = "NAME")]
    package: Option<String>,
    /// The version to raise them to [default: the best that can be reached]
    #[arg(long, value_name = "VERSION", value_parser = query::exact)]
    to: Option<Version>,
    /// Add the digest of each hop's bundle to spec.source.catalog.digests
    #[arg(long)]
    lock: bool,
    #[command(flatten)]
    catalogs: CatalogArgs,
}

struct File<'a> {
    path: PathBuf,
    original: String,
    editor: Editor<'a>,
    extensions: Vec<Found>,
}

struct Found {
    extension: ClusterExtension,
    document: usize,
    /// Within that document: empty, unless it is an item of a List.
    pointer: String,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let mut catalogs: Vec<ClusterCatalog> = Vec::new();
    let mut files: Vec<File> = Vec::new();
    for path in manifests::files(&args.files)? {
        files.extend(args.read(path, &mut catalogs)?);
    }
    let packages =
        BTreeSet::from_iter(files.iter().flat_map(|file| &file.extensions).map(|it| it.extension.spec.package()));
    if packages.is_empty() {
        let of = args.package.as_ref().map_or(String::new(), |package| format!(" of package {package:?}"));
        return Err(format!("the files have no ClusterExtension{of} that can be judged").into());
    }
    if args.to.is_some() && packages.len() > 1 {
        return Err(
            format!("--to is for one package; choose among {} with --package", text::list(packages, ", ", 10)).into()
        );
    }

    let list = args.catalogs.list(&catalogs).await?;
    let mut rows: Vec<[String; 5]> = Vec::new();
    for File { path, editor, extensions, .. } in &mut files {
        for found in extensions {
            let name = found.extension.name_any();
            let updated = args.update(found, editor, &list).await;
            let updated = updated.map_err(|error| format!("{}: {name}: {}", path.display(), text::causes(&*error)))?;
            if let Some(Raise { limit, from, to, .. }) = updated {
                let field = if limit == Limit::Pin { "version" } else { "approvedVersion" };
                rows.push([path.display().to_string(), name, field.to_owned(), from.to_string(), to.to_string()]);
            }
        }
    }
    for file in files.iter().filter(|file| file.editor.text != file.original) {
        fs::write(&file.path, &file.editor.text).map_err(|error| format!("{}: {error}", file.path.display()))?;
    }
    output::print(&output::table(["FILE", "EXTENSION", "FIELD", "FROM", "TO"], rows)?)?;
    Ok(ExitCode::SUCCESS)
}

fn pass_over(path: &Path, why: &str) {
    output::note("warning", &format!("{}: not judged, so update it yourself: {why}", path.display()));
}

impl Args {
    /// Adds the file's ClusterCatalogs to `catalogs`. `None` for a file that is no plain YAML or JSON.
    fn read(&self, path: PathBuf, catalogs: &mut Vec<ClusterCatalog>) -> Result<Option<File<'_>>, Error> {
        let original = fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        let editor = match Editor::new(original.clone(), &self.catalogs.pull.limits) {
            Ok(editor) => editor,
            Err(error) => {
                if original.contains(api::GROUP) || original.contains("ClusterExtension") {
                    pass_over(&path, &format!("it may be a template ({error})"));
                }
                return Ok(None);
            }
        };
        let definitions = api::definitions()?;
        let mut extensions: Vec<Found> = Vec::new();
        for (document, pointer, object) in objects(&editor.documents) {
            let key = ObjectKey::of(object);
            if !resources::is_meant_for_ratline(object, &key) {
                if object.to_string().contains("ClusterExtension") && object.to_string().contains("patch") {
                    pass_over(&path, "it patches a ClusterExtension, and may set its version");
                }
                continue;
            }
            let mut object = object.clone();
            object::remove(&mut object, "", "status");
            match resources::check(&mut object, &definitions) {
                Err(faults) => pass_over(&path, &format!("{key} may be a patch or a template ({faults})")),
                Ok(()) if key.kind == "ClusterCatalog" => catalogs.push(resources::decode(&object)?),
                Ok(()) => extensions.push(Found { extension: resources::decode(&object)?, document, pointer }),
            }
        }
        extensions.retain(|found| self.package.as_deref().is_none_or(|only| found.extension.spec.package() == only));
        Ok(Some(File { path, original, editor, extensions }))
    }

    /// Edits one extension in its file's text. `None` if it names no version.
    async fn update(
        &self,
        found: &Found,
        editor: &mut Editor<'_>,
        list: &CatalogList<'_>,
    ) -> Result<Option<Raise>, Error> {
        const NOT_IN_PLACE: &str = "it cannot be edited without changing something else, as through a YAML alias";
        let Found { extension, document, pointer } = found;
        let (spec, filter) = (&extension.spec, format!("{pointer}/spec/source/catalog"));
        let sources = list.sources(spec.source.catalog.selector.as_ref(), spec.package()).await??;
        let Some(raise) = raise::raise(spec, &sources, self.to.as_ref())? else { return Ok(None) };
        let (field, old, new) = match raise.limit {
            Limit::Pin => (format!("{filter}/version"), version::pin(&raise.from), version::pin(&raise.to)),
            Limit::Approval => {
                (format!("{pointer}/spec/upgrade/approvedVersion"), raise.from.to_string(), raise.to.to_string())
            }
        };
        if old != new {
            editor.replace(*document, &field, &old, &new).ok_or(NOT_IN_PLACE)?;
            if raise.limit == Limit::Pin && !plan::request(spec, None)?.approves(&raise.to) {
                output::note(
                    "note",
                    &format!("{}: {} still needs spec.upgrade.approvedVersion", extension.name_any(), raise.to),
                );
            }
        }
        // An entry that is there stays, since a tag that has moved must change nothing.
        let unlocked = raise
            .bundles
            .iter()
            .filter(|hop| !spec.source.catalog.digests.contains_key(&hop.bundle.version.to_string()));
        if self.lock {
            let puller = self.catalogs.pull.puller();
            for hop in unlocked {
                let image = puller.pin(&hop.bundle.image).await?;
                let digest = image.rsplit('@').next().unwrap_or(&image);
                editor
                    .add(*document, &filter, "digests", (&hop.bundle.version.to_string(), digest))
                    .ok_or(NOT_IN_PLACE)?;
            }
        } else if old != new && !spec.source.catalog.digests.is_empty() && unlocked.count() > 0 {
            output::note("warning", &format!("{}: its new hops have no digests; pass --lock", extension.name_any()));
        }
        Ok(Some(raise))
    }
}

/// Each object with the number of its document and its pointer in that.
fn objects(documents: &[Value]) -> Vec<(usize, String, &Value)> {
    let mut found: Vec<(usize, String, &Value)> = Vec::new();
    for (number, document) in documents.iter().enumerate() {
        if object::text(document, "/kind").ends_with("List") {
            let items = object::items(document, "/items").iter().enumerate();
            found.extend(items.map(|(index, item)| (number, format!("/items/{index}"), item)));
        } else {
            found.push((number, String::new(), document));
        }
    }
    found
}
