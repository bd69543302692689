//! A bundle's files, and how to read one part of a document in them.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::fault::{Defect, Faults};
use super::tidy;

/// By path, such as `manifests/x.yaml` and `metadata/annotations.yaml`.
pub type Files = BTreeMap<String, Vec<u8>>;

/// Takes the part at `pointer` out of a document. One that is absent, or at fault, gives the default.
pub(super) fn typed<T: DeserializeOwned + Default>(
    from: &mut Value,
    pointer: &str,
    file: &str,
    faults: &mut Faults,
) -> T {
    let Some(part) = tidy::take(from, pointer) else {
        return T::default();
    };
    serde_path_to_error::deserialize(part).unwrap_or_else(|error| {
        let path = format!("{}{}", pointer.replace('/', "."), error.path());
        faults.add(file, Defect::Field { path: path.trim_matches('.').to_owned(), cause: error.inner().to_string() });
        T::default()
    })
}
