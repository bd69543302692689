//! Applies the [model](super::model) to a value, as the API server does before it validates or returns an object.

use serde_json::{Map, Value};

use super::embedded;
use super::model::{Dropped, Lost, Place};
use super::path::Trail;

/// Makes `value` what the API server would keep of it, and tells `lost` where each dropped value was.
pub(super) fn coerce(value: &mut Value, place: Place, at: &Trail, lost: &mut Lost) {
    if value.is_null()
        && !place.takes_null()
        && let Some(default) = default_at(place)
    {
        lost(at, Dropped::Pruned);
        *value = default;
        return;
    }
    match value {
        Value::Object(fields) => coerce_fields(fields, place, at, lost),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                let here = Trail::Item(at, index);
                if item.is_null() && place.is_associative() {
                    coerce(item, place.items(), &here, &mut |at, _| lost(at, Dropped::NullItem));
                } else {
                    coerce(item, place.items(), &here, lost);
                }
            }
        }
        _ => {}
    }
}

/// The place's default, as it reads in an object.
pub(super) fn default_at(place: Place) -> Option<Value> {
    let mut default = place.default()?.clone();
    coerce(&mut default, place, &Trail::Root, &mut |_, _| {});
    Some(default)
}

fn coerce_fields(fields: &mut Map<String, Value>, place: Place, at: &Trail, lost: &mut Lost) {
    fields.retain(|name, value| {
        let field = place.field(name);
        let here = field.trail(at, name);
        match field.place() {
            Some(own) if !(value.is_null() && own.prunes_null()) => {
                coerce(value, own, &here, lost);
                true
            }
            _ => {
                lost(&here, Dropped::Pruned);
                false
            }
        }
    });
    if place.schema.is_embedded() && !place.is_root() {
        embedded::coerce(fields, at, lost);
    }
    for (name, own) in place.declared() {
        if !fields.contains_key(name) {
            fields.extend(default_at(own).map(|default| (name.to_owned(), default)));
        }
    }
}
