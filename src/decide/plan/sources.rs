//! Which ClusterCatalogs an extension resolves against.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use crate::decide::api::conditions::{Reason, Type};
use crate::decide::api::{AvailabilityMode, ClusterCatalog, marks};
use crate::decide::base::text;
use crate::decide::check::Problem;
use crate::decide::resolve::Source;

/// The package as each selected catalog has it, or why that is not known.
pub type Sources = Result<Vec<Source>, NoSources>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoSources {
    #[error("no ClusterCatalog is selected; create one, or check spec.source.catalog.selector")]
    NoneSelected,
    #[error("every selected catalog has availabilityMode Unavailable: {0}")]
    Unavailable(String),
    #[error("catalog {0:?} is not being served; see kubectl describe clustercatalog {0}")]
    NotServing(String),
    #[error("catalog {catalog:?} is not being served: {cause}")]
    Broken { catalog: String, cause: String },
    #[error("catalog {catalog:?}: {cause}")]
    Malformed { catalog: String, cause: String },
    #[error("spec.source.catalog.selector is invalid: {0}")]
    Selector(String),
}

impl From<&NoSources> for Problem {
    fn from(why: &NoSources) -> Self {
        match why {
            NoSources::NotServing(_) | NoSources::Broken { .. } => Self::fault(why),
            NoSources::NoneSelected
            | NoSources::Unavailable(_)
            | NoSources::Malformed { .. }
            | NoSources::Selector(_) => Self::stall(why),
        }
    }
}

/// What a ClusterCatalog says of how its content is to be used.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CatalogTerms {
    pub labels: BTreeMap<String, String>,
    pub priority: i32,
    pub available: bool,
    /// Why it serves nothing, if its status says.
    fault: Option<String>,
}

impl CatalogTerms {
    pub fn of(catalog: &ClusterCatalog) -> Self {
        let mut labels = catalog.labels().clone();
        labels.insert(marks::CATALOG_NAME.to_owned(), catalog.name_any());
        let available = catalog.spec.availability_mode == AvailabilityMode::Available;
        let conditions = catalog.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let is_served = Type::Serving.find(conditions).is_some_and(|serving| serving.status == "True");
        let fault = Type::Progressing.find(conditions).filter(|it| !is_served && !Reason::Succeeded.is_of(it));
        let fault = fault.map(|progressing| text::shorten(&progressing.message, 2000));
        Self { labels, priority: catalog.spec.priority, available, fault }
    }

    /// For a catalog whose content is not at hand.
    pub fn not_serving(&self, name: &str) -> NoSources {
        match self.fault.clone() {
            Some(cause) => NoSources::Broken { catalog: name.to_owned(), cause },
            None => NoSources::NotServing(name.to_owned()),
        }
    }
}

/// The name, priority and content of each available catalog that the selector matches. One that has no content fails
/// them all, since it may be the one that would win.
pub fn select<'a, T>(
    selector: Option<&LabelSelector>,
    catalogs: impl IntoIterator<Item = (&'a str, &'a CatalogTerms, Option<T>)>,
) -> Result<Vec<(String, i32, T)>, NoSources> {
    let selector = Selector::try_from(selector.cloned().unwrap_or_default())
        .map_err(|error| NoSources::Selector(error.to_string()))?;
    let matching = catalogs.into_iter().filter(|(_, terms, _)| selector.matches(&terms.labels));
    let (available, hidden): (Vec<_>, Vec<_>) = matching.partition(|(_, terms, _)| terms.available);
    match (available.is_empty(), hidden.is_empty()) {
        (true, true) => Err(NoSources::NoneSelected),
        (true, false) => Err(NoSources::Unavailable(text::list(hidden.iter().map(|(name, ..)| name), ", ", 10))),
        (false, _) => (available.into_iter())
            .map(|(name, terms, content)| match content {
                Some(content) => Ok((name.to_owned(), terms.priority, content)),
                None => Err(terms.not_serving(name)),
            })
            .collect(),
    }
}
