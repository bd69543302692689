//! Which namespaces an operator watches: the user's choice, checked against the bundle's install modes.

use super::config::ConfigError;
use super::csv::{Csv, Modes};
use super::placement::{Placement, watched};

const SETTING: &str = "spec.config.inline.watchNamespace";

pub(super) fn choose(
    csv: &Csv,
    namespace: &str,
    configured: Option<&str>,
    recorded: Option<&str>,
) -> Result<String, ConfigError> {
    let watch = match (configured.or(recorded), csv.modes) {
        (Some(watch), _) => watch,
        (None, Modes { all: true, .. }) => "",
        (None, Modes { own: true, .. }) => namespace,
        (None, Modes { single: false, .. }) => {
            return Err(ConfigError::one(format!(
                "required field \"watchNamespaces\" is missing: {} supports only MultiNamespace, so set {SETTING}s",
                csv.name
            )));
        }
        (None, _) => {
            return Err(ConfigError::one(format!(
                "required field \"watchNamespace\" is missing: {} supports only SingleNamespace, \
                 so set {SETTING} to a namespace other than {namespace:?}",
                csv.name
            )));
        }
    };
    let placement = Placement { namespace, watch };
    // A silent change of scope would widen the operator's rights, or leave objects unmanaged.
    if let (None, Some(obstacle)) = (configured, obstacle(csv, placement)) {
        let watched = if watch.is_empty() { "all namespaces".to_owned() } else { format!("namespace {watch:?}") };
        return Err(ConfigError::one(format!("the operator watches {watched}, but now {SETTING} {obstacle}")));
    }
    check(csv, placement).map(|()| watch.to_owned())
}

pub(super) fn check(csv: &Csv, placement: Placement<'_>) -> Result<(), ConfigError> {
    let Some(obstacle) = obstacle(csv, placement) else { return Ok(()) };
    Err(ConfigError::one(if placement.watch.contains(',') {
        format!("field \"watchNamespaces\" has invalid value {:?}: the scope {obstacle}", placement.watch)
    } else if csv.modes.own || csv.modes.single || csv.modes.multi {
        format!("field \"watchNamespace\" has invalid value {:?}: {obstacle}", placement.watch)
    } else {
        format!("unknown field \"watchNamespace\": it {obstacle}")
    }))
}

/// What the setting must be instead, and why.
fn obstacle(csv: &Csv, Placement { namespace, watch }: Placement<'_>) -> Option<String> {
    let Modes { all, own, single, multi } = csv.modes;
    let name: &str = &csv.name;
    let (supported, mode) = match watch {
        "" => (all, "AllNamespaces"),
        _ if watch == namespace => (own, "OwnNamespace"),
        _ if !watch.contains(',') => (single, "SingleNamespace"),
        _ if multi && watched(watch).any(|name| name == namespace) => (own, "OwnNamespace"),
        _ => (multi, "MultiNamespace"),
    };
    if supported {
        let converted = csv.webhooks.iter().find_map(|webhook| webhook.converted_crds().next())?;
        return (!watch.is_empty()).then(|| {
            format!("must be \"\" (all namespaces), because {name} has a conversion webhook for {converted}")
        });
    }
    let choices = [
        (own, format!("{namespace:?} (the install namespace)")),
        (single, format!("different from {namespace:?} (one other namespace)")),
        (multi, "several namespaces (in watchNamespaces)".to_owned()),
        (all, "\"\" (all namespaces)".to_owned()),
    ];
    let choices: Vec<String> = choices.into_iter().filter_map(|(open, choice)| open.then_some(choice)).collect();
    Some(format!("must be {}, because {name} does not support the {mode} install mode", choices.join(" or ")))
}
