//! What the API server keeps, prunes and defaults at each place in an object. Every check asks here.

use serde_json::Value;

use super::path::Trail;
use super::schema::Schema;

/// A place in an object, and what becomes of a value there.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place<'a> {
    pub(super) schema: Schema<'a>,
    pruning: Pruning,
    is_root: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Pruning {
    /// Undeclared fields go.
    Here,
    /// Undeclared fields stay, also in a list's items. Within a declared field, pruning begins again.
    Below,
    /// Within a resource's metadata, the schema takes away only nulls.
    OnlyNulls,
    /// The CRD has `spec.preserveUnknownFields`.
    Never,
}

/// What a field of an object is to the schema.
#[derive(Clone, Copy, Debug)]
pub(super) enum Field<'a> {
    /// The `apiVersion`, `kind` or `metadata` of a resource, which it has whether they are declared or not.
    Meta(Place<'a>),
    Declared(Place<'a>),
    /// An entry of a map.
    Entry(Place<'a>),
    /// It is not declared, and stays with all that it holds.
    Preserved,
    Pruned,
}

pub(super) const META_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

impl<'a> Place<'a> {
    /// Keeps any value as it is.
    pub(super) const ANYTHING: Self = Self { schema: Schema::EMPTY, pruning: Pruning::Never, is_root: false };

    /// A whole object. `keeps_all` is the CRD's `spec.preserveUnknownFields`.
    pub(super) fn root(schema: Schema<'a>, keeps_all: bool) -> Self {
        Self { is_root: true, ..Self::new(schema, if keeps_all { Pruning::Never } else { Pruning::Here }) }
    }

    fn new(schema: Schema<'a>, inherited: Pruning) -> Self {
        let preserves = schema.flag("x-kubernetes-preserve-unknown-fields");
        let pruning = if preserves && inherited == Pruning::Here { Pruning::Below } else { inherited };
        Self { schema, pruning, is_root: false }
    }

    fn within(self, schema: Schema<'a>) -> Self {
        Self::new(schema, if self.pruning == Pruning::Below { Pruning::Here } else { self.pruning })
    }

    pub(super) fn field(self, name: &str) -> Field<'a> {
        let declared = self.schema.property(name);
        if self.is_resource() && META_FIELDS.contains(&name) {
            let pruning = if self.keeps_all() { Pruning::Never } else { Pruning::OnlyNulls };
            return Field::Meta(Self::new(declared.unwrap_or(Schema::EMPTY), pruning));
        }
        declared.map_or_else(|| self.other_fields(), |schema| Field::Declared(self.within(schema)))
    }

    /// The fields that the schema names.
    pub(super) fn declared(self) -> impl Iterator<Item = (&'a str, Self)> {
        self.schema.properties().filter_map(move |(name, _)| Some((name, self.field(name).place()?)))
    }

    /// Any field that the schema does not name.
    pub(super) fn other_fields(self) -> Field<'a> {
        match self.schema.values() {
            Some(schema) => Field::Entry(self.within(schema)),
            None if self.pruning == Pruning::Here => Field::Pruned,
            None => Field::Preserved,
        }
    }

    pub(super) fn items(self) -> Self {
        Self::new(self.schema.items(), self.pruning)
    }

    /// Whether it is a list whose items server-side apply tells apart, by their values or their keys.
    pub(super) fn is_associative(self) -> bool {
        matches!(self.schema.text("x-kubernetes-list-type"), "set" | "map")
    }

    pub(super) fn is_root(self) -> bool {
        self.is_root
    }

    pub(super) fn is_resource(self) -> bool {
        self.is_root || self.schema.is_embedded()
    }

    /// Whether nothing is pruned here or anywhere below, whatever the schema says.
    pub(super) fn keeps_all(self) -> bool {
        self.pruning == Pruning::Never
    }

    /// Whether a null is a value here, which is neither removed nor rejected.
    pub(super) fn takes_null(self) -> bool {
        self.schema.is_blank() || self.schema.flag("nullable")
    }

    /// Whether a field goes if it is null. A list's item never does.
    pub(super) fn prunes_null(self) -> bool {
        !self.takes_null() && !self.keeps_all() && self.default().is_none()
    }

    /// What stands in for an absent field, and for a null where none is taken. It is itself pruned and defaulted.
    pub(super) fn default(self) -> Option<&'a Value> {
        self.schema.get("default")
    }
}

impl<'a> Field<'a> {
    /// `None` if the field is pruned.
    pub(super) fn place(self) -> Option<Place<'a>> {
        match self {
            Self::Meta(place) | Self::Declared(place) | Self::Entry(place) => Some(place),
            Self::Preserved => Some(Place::ANYTHING),
            Self::Pruned => None,
        }
    }

    /// Where a walk is once it has gone into this field.
    pub(super) fn trail<'t>(self, parent: &'t Trail, name: &'t str) -> Trail<'t> {
        if matches!(self, Self::Entry(_)) { Trail::Entry(parent, name) } else { Trail::Field(parent, name) }
    }
}

/// Why the API server drops a value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Dropped {
    Pruned,
    /// It does not fit a resource's `apiVersion`, `kind` or `metadata`. The object can then be read only at the version
    /// that it is stored at, or not at all.
    Malformed,
    /// It is a null in a set or a keyed list, and gives way to a default. That does not happen to an object that is
    /// read at another version than it is stored at, and server-side apply then fails on the null.
    NullItem,
}

/// Told of each value that is dropped.
pub(super) type Lost<'r> = dyn FnMut(&Trail, Dropped) + 'r;
