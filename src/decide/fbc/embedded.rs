//! The manifests that older catalogs embed in their bundles, as `olm.bundle.object` properties.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::decide::base::object;

/// The JSON of each manifest in an `olm.bundle`. Those that are not base64 are left out.
pub(crate) fn embedded_manifests(bundle: &Value) -> impl Iterator<Item = Vec<u8>> {
    let properties = object::items(bundle, "/properties").iter().filter(|it| it["type"] == "olm.bundle.object");
    properties.filter_map(|property| STANDARD.decode(object::text(property, "/value/data")).ok())
}
