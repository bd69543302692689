//! The folder of `--out`: what points a cluster at the mirror, and the inventory that a later run adds to.

use std::fs;
use std::path::Path;

use url::Url;

use crate::cli::{Error, output};
use crate::decide::base::document;
use crate::decide::resolve::mirror::{self, Access, Inventory, Mirror};
use crate::registry::image::copy::{Cargo, Published, replace_file};

const INVENTORY: &str = "inventory.json";

/// Makes the folder if need be, and returns the inventory that the last run left there.
pub fn prepare(out: &Path) -> Result<Inventory, Error> {
    fs::create_dir_all(out).map_err(|error| format!("{}: {error}", out.display()))?;
    let file = out.join(INVENTORY);
    if file.try_exists()? { read_inventory(&file) } else { Ok(Inventory::default()) }
}

pub fn read_inventory(file: &Path) -> Result<Inventory, Error> {
    let text = fs::read_to_string(file).map_err(|error| format!("{}: {error}", file.display()))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        let place = format!("line {}, column {}", error.line(), error.column());
        format!("{} is not an inventory that `ratline mirror` wrote (see {place}); go without it", file.display())
            .into()
    })
}

pub fn write(out: &Path, mirror: &Mirror, access: Access, published: Published, cargo: &Cargo) -> Result<(), Error> {
    let Published { inventory, catalogs, mut sources } = published;
    let write = |name: &str, text: &str| replace_file(&out.join(name), text.as_bytes());
    let hosts_file = |source: &str| format!("certs.d/{source}/hosts.toml");
    // An older release left no inventory, but a file for each registry. One that cannot be read is not this mirror's.
    let folders = fs::read_dir(out.join("certs.d")).into_iter().flatten().flatten();
    sources.extend(folders.map(|folder| folder.file_name().to_string_lossy().into_owned()).filter(|source| {
        fs::read_to_string(out.join(hosts_file(source)))
            .is_ok_and(|text| text == mirror::hosts_toml(mirror, source, access))
    }));

    write("registries.conf", &mirror::registries_conf(mirror, &sources, access))?;
    for source in &sources {
        write(&hosts_file(source), &mirror::hosts_toml(mirror, source, access))?;
    }
    let [by_digest, by_tag] = mirror::mirror_sets(mirror, &sources);
    write("image-digest-mirror-set.yaml", &document::to_yaml(&by_digest)?)?;
    write("image-tag-mirror-set.yaml", &document::to_yaml(&by_tag)?)?;

    let lookaside = out.join("lookaside");
    cargo.write_lookaside(&lookaside.join(&mirror.prefix))?;
    let mut url = None;
    if lookaside.try_exists()? {
        url = Some(Url::from_file_path(lookaside.canonicalize()?).map_err(|()| "--out has no file URL")?);
        let advice =
            format!("serve or mount the GPG signatures in {}, and say where in registries.d", lookaside.display());
        output::note("note", &advice);
    }
    write(
        "registries.d/ratline.yaml",
        &document::to_yaml(&mirror::registries_d(mirror, url.as_ref().map(Url::as_str)))?,
    )?;

    let mut resources = String::new();
    for (heading, digest) in &catalogs {
        resources += &format!("---\n{}", document::to_yaml(&mirror.cluster_catalog(heading, digest))?);
    }
    // A run for images alone leaves the catalogs of an older release, which no inventory lists.
    if !resources.is_empty() {
        write("catalogs.yaml", &resources)?;
    }
    Ok(write(INVENTORY, &(serde_json::to_string_pretty(&inventory)? + "\n"))?)
}
