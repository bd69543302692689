//! A pick as a ClusterExtension that the controller resolves to that very bundle.

use serde_json::{Value, json};

use super::universe::{Pick, Universe};
use crate::decide::api::{self, marks};
use crate::decide::base::object;
use crate::decide::base::version::{self, Range};
use crate::decide::resolve::{self, Request, Source};

/// The longest `spec.source.catalog.version`.
const MAX_RANGE_BYTES: usize = 64;

/// The least that a spec must say to get a pick.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    pub package: String,
    pub channels: Vec<String>,
    pub version: Option<String>,
    /// The catalog to select, if the controller would take another or refuse a tie.
    pub catalog: Option<String>,
}

impl Filter {
    /// `asked` is what the user gave for this package, if anything. It is kept wherever it leads to the pick.
    ///
    /// Otherwise the version is left open if that will do, then given the requirement's range, and only then pinned.
    pub fn of(pick: &Pick, request: Option<&Request>, universe: &Universe) -> Self {
        let given = request.map(|request| request.channels.clone()).filter(|channels| !channels.is_empty());
        let channels = given.unwrap_or_else(|| Vec::from_iter(pick.channel.clone()));
        let wide = request.and_then(|request| request.range.as_ref()).map(Range::to_string);
        let required = pick.range.clone().filter(|range| range.len() <= MAX_RANGE_BYTES).map(Some);
        let filter =
            |version, catalog| Self { package: pick.package.clone(), channels: channels.clone(), version, catalog };
        let pin = Some(pick.bundle.version.to_string());
        let own = Some(pick.catalog.clone());
        let versions = [wide].into_iter().chain(required).chain([pin.clone()]);
        let mut filters =
            versions.flat_map(|version| [None, own.clone()].map(|catalog| filter(version.clone(), catalog)));
        filters.find(|filter| filter.leads_to(pick, universe)).unwrap_or_else(|| filter(pin, own.clone()))
    }

    fn leads_to(&self, pick: &Pick, universe: &Universe) -> bool {
        let Ok(range) = self.version.as_deref().map(str::parse).transpose() else { return false };
        let kubernetes = universe.kubernetes.as_deref().and_then(version::of_kubernetes);
        let request = Request {
            package: self.package.clone(),
            range,
            channels: self.channels.clone(),
            kubernetes,
            ..Request::default()
        };
        let is_selected = |source: &&Source| {
            source.package.name == self.package && self.catalog.as_ref().is_none_or(|name| *name == source.catalog)
        };
        let path = resolve::resolve(&request, &Vec::from_iter(universe.sources.iter().filter(is_selected).cloned()));
        path.is_ok_and(|path| path.hops.first().is_some_and(|hop| hop.bundle == pick.bundle))
    }

    /// `config` is `spec.config.inline`.
    pub fn extension(&self, name: &str, namespace: &str, config: Option<&Value>) -> Value {
        let mut catalog = json!({"packageName": self.package});
        if !self.channels.is_empty() {
            object::set(&mut catalog, &["channels"], self.channels.clone());
        }
        if let Some(version) = &self.version {
            object::set(&mut catalog, &["version"], version.as_str());
        }
        if let Some(name) = &self.catalog {
            object::set(&mut catalog, &["selector", "matchLabels", marks::CATALOG_NAME], name.as_str());
        }
        let mut spec = json!({"namespace": namespace, "source": {"sourceType": "Catalog", "catalog": catalog}});
        if let Some(inline) = config.filter(|inline| inline.as_object().is_some_and(|fields| !fields.is_empty())) {
            object::set(&mut spec, &["config"], json!({"configType": "Inline", "inline": inline}));
        }
        json!({"apiVersion": api::VERSION, "kind": "ClusterExtension", "metadata": {"name": name}, "spec": spec})
    }
}
