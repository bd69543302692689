//! What a new CRD would take from another holder of the live one. No object is read: the holder may use it tomorrow.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Crd;
use super::model::{Field, META_FIELDS, Place};
use super::path::Trail;

/// The first served version, subresource or field of `live` that `new` no longer has.
pub fn first_dropped(live: &Value, new: &Value) -> Option<String> {
    first_taken(live, new, live)
}

/// The first served version, subresource or field that `live` has, that another holder's own CRD has `declared`, and that
/// `new` no longer has. The entries of a map and the fields of a preserved subtree count as declared.
pub fn first_taken(live: &Value, new: &Value, declared: &Value) -> Option<String> {
    let [live, new, declared] = [live, new, declared].map(Crd);
    live.served().intersection(&declared.served()).find_map(|&version| {
        if !new.served().contains(version) {
            return Some(format!("version {version}"));
        }
        for name in ["status", "scale"] {
            let has_it = |crd: Crd| crd.has_subresource(version, name);
            if has_it(live) && has_it(declared) && !has_it(new) {
                return Some(format!("{version}'s {name} subresource"));
            }
        }
        // A served version has a root, and so has the storage version of any CRD that the API server accepts.
        let mut offers = vec![live.root(version)?, declared.root(version)?];
        if let Some(what) = taken(&offers, new.root(version)?, &Trail::Root) {
            return Some(format!("{version}'s {what}"));
        }
        if live.converts() || new.converts() {
            return None;
        }
        // What the holder writes at its own version is pruned once more, by the version that it is stored at.
        offers.push(live.root(live.storage()?)?);
        let storage = new.storage()?;
        taken(&offers, new.root(storage)?, &Trail::Root).map(|what| format!("{storage}'s {what}"))
    })
}

/// The first thing at or under this place that all of `offers` keep, and `new` does not.
fn taken(offers: &[Place], new: Place, at: &Trail) -> Option<String> {
    if new.schema.is_blank() && matches!(new.other_fields(), Field::Preserved) {
        return None;
    }
    let may_be = |kind: &str| offers.iter().all(|offer| offer.schema.allows(kind));
    if may_be("object")
        && let Some(what) = taken_field(offers, new, at)
    {
        return Some(what);
    }
    let declares_items = offers.iter().chain([&new]).any(|place| place.schema.get("items").is_some());
    if !may_be("array") || !declares_items {
        return None;
    }
    taken(&offers.iter().map(|offer| offer.items()).collect::<Vec<Place>>(), new.items(), &Trail::Item(at, 0))
}

fn taken_field(offers: &[Place], new: Place, at: &Trail) -> Option<String> {
    let written = |at: &Trail| at.path().to_string().replacen('^', "", 1);
    let mut names: BTreeSet<&str> =
        offers.iter().chain([&new]).flat_map(|place| place.schema.properties()).map(|(name, _)| name).collect();
    if offers.iter().any(|offer| offer.is_resource()) {
        names.extend(META_FIELDS);
    }
    for name in names {
        let Some(inner) = all_usable(offers.iter().map(|offer| offer.field(name))) else { continue };
        let here = Trail::Field(at, name);
        let Some(kept) = usable(new.field(name)) else { return Some(format!("field {}", written(&here))) };
        // To give a type to one field of a preserved subtree is not to close anything.
        let is_only_typed = inner.iter().all(|offer| offer.schema.is_blank()) && kept.schema.is_scalar();
        if !is_only_typed && let Some(what) = taken(&inner, kept, &here) {
            return Some(what);
        }
    }
    let inner = all_usable(offers.iter().map(|offer| offer.other_fields()))?;
    match usable(new.other_fields()) {
        Some(kept) => taken(&inner, kept, &Trail::Entry(at, "")),
        None if new.is_root() => Some("free-form fields".to_owned()),
        None => Some(format!("free-form fields in {}", written(at))),
    }
}

/// `None` if the field is pruned, or is rejected by `additionalProperties: false`.
fn usable(field: Field) -> Option<Place> {
    field.place().filter(|place| *place.schema.0 != false)
}

fn all_usable<'a>(fields: impl Iterator<Item = Field<'a>>) -> Option<Vec<Place<'a>>> {
    fields.map(usable).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tests::{crd, fields};
    use super::*;

    fn holding(x: &Value) -> Value {
        crd(&[("v1", fields(json!({"x": x})))])
    }

    #[test]
    fn only_what_the_live_crd_has_and_the_holder_declares_can_be_taken() {
        let string = json!({"type": "string"});
        let (a, ab) = (fields(json!({"a": string})), fields(json!({"a": string, "b": string})));
        let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let open_with = |own: &Value| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"a": own}});
        let map = |values: &Value| json!({"type": "object", "additionalProperties": values});
        let list = |items: &Value| json!({"type": "array", "items": items});
        let open_list = json!({"type": "array", "items": a, "x-kubernetes-preserve-unknown-fields": true});
        let embedded = json!({"type": "object", "x-kubernetes-embedded-resource": true, "properties": {"a": string}});
        let closed = Some("v1's free-form fields in .spec.x");
        for (live, new, declared, expected) in [
            (&ab, &a, &ab, Some("v1's field .spec.x.b")),
            (&ab, &a, &a, None),
            (&a, &a, &ab, None),
            (&ab, &open, &ab, None),
            (&ab, &map(&string), &ab, None),
            (&ab, &a, &open, Some("v1's field .spec.x.b")),
            (&open, &a, &ab, Some("v1's field .spec.x.b")),
            (&open, &a, &a, None),
            (&open, &a, &open, closed),
            (&open, &open_with(&string), &open, None),
            (&open, &open_with(&a), &open, Some("v1's free-form fields in .spec.x.a")),
            (&open, &map(&json!(true)), &open, Some("v1's free-form fields in .spec.x[*]")),
            (&map(&string), &a, &map(&string), closed),
            (&map(&string), &map(&json!(false)), &map(&string), closed),
            (&map(&string), &open, &map(&string), None),
            (&map(&json!(true)), &map(&json!(true)), &map(&json!(true)), None),
            (&map(&ab), &map(&a), &map(&ab), Some("v1's field .spec.x[*].b")),
            (&list(&ab), &list(&a), &list(&ab), Some("v1's field .spec.x[*].b")),
            (&list(&ab), &open_list, &list(&ab), None),
            (&open_list, &list(&a), &open_list, Some("v1's free-form fields in .spec.x[*]")),
            (&embedded, &a, &embedded, Some("v1's field .spec.x.apiVersion")),
        ] {
            let found = first_taken(&holding(live), &holding(new), &holding(declared));
            assert_eq!(found.as_deref(), expected, "{live} to {new}, beside {declared}");
        }
        assert_eq!(first_dropped(&holding(&open), &holding(&a)).as_deref(), closed);
    }

    #[test]
    fn a_holder_needs_its_own_versions_and_the_one_that_its_objects_are_stored_at() {
        let (size, empty) = (fields(json!({"size": {"type": "string"}})), fields(json!({})));
        let live = crd(&[("v1", size.clone()), ("v2", size.clone())]);
        let [first, second] = ["v1", "v2"].map(|name| crd(&[(name, size.clone())]));
        assert_eq!(first_taken(&live, &second, &first).as_deref(), Some("version v1"));
        assert_eq!(first_taken(&live, &second, &second), None);
        let narrow_storage = crd(&[("v1", size), ("v2", empty)]);
        assert_eq!(first_taken(&live, &narrow_storage, &first).as_deref(), Some("v2's field .spec.size"));
        assert_eq!(first_taken(&narrow_storage, &narrow_storage, &first), None);

        let mut with_status = first.clone();
        with_status["spec"]["versions"][0]["subresources"] = json!({"status": {}});
        assert_eq!(first_dropped(&with_status, &first).as_deref(), Some("v1's status subresource"));
        assert_eq!(first_taken(&with_status, &first, &first), None);
    }
}
