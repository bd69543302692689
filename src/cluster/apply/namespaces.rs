//! The namespaces that a release needs. ratline never creates one.

use std::collections::BTreeSet;

use super::{Applier, Error};
use crate::decide::base::object::ObjectKey;

/// Fails if the install namespace, or one of those in `watched`, is gone or going.
pub async fn check_namespaces(applier: &Applier<'_>, namespace: &str, watched: &str) -> Result<(), Error> {
    let names: BTreeSet<&str> = watched.split(',').chain([namespace]).filter(|name| !name.is_empty()).collect();
    for name in names {
        let state = match applier.reader.metadata(&ObjectKey::new("", "Namespace", "", name)).await? {
            None if applier.coming_namespaces.is_some_and(|coming| coming.contains(name)) => continue,
            None => "does not exist",
            Some(namespace) if namespace.deletion_timestamp.is_some() => "is being deleted",
            Some(_) => continue,
        };
        return Err(Error::Namespace(name.to_owned(), state));
    }
    Ok(())
}
