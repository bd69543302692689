//! Reading `null` as catalogs mean it.

use serde::{Deserialize, Deserializer};

/// Go, in which catalogs are made and checked, reads `null` as the empty value.
pub(super) fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::<T>::deserialize(deserializer).map(Option::unwrap_or_default)
}
