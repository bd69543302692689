//! The webhook configurations and APIServices that call an operator's Services.

use serde_json::Value;

use super::certificates::client_configs;
use super::facts::Listing;
use crate::decide::base::object::{self, ObjectKey};

/// The listings of all webhook configurations.
pub(super) fn configurations() -> [Listing; 2] {
    let of = |kind| Listing { parts: &["/webhooks"], ..Listing::of("admissionregistration.k8s.io", kind, "") };
    ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"].map(of)
}

/// The Service of each call that a webhook configuration or an APIService makes. A call to a URL has an empty name.
pub(super) fn called_services(caller: &Value) -> impl Iterator<Item = ObjectKey> {
    let configs = client_configs(caller).chain(["/spec".to_owned()]).filter_map(|at| caller.pointer(&at));
    configs.map(|it| {
        ObjectKey::new("", "Service", object::text(it, "/service/namespace"), object::text(it, "/service/name"))
    })
}

/// Whether a webhook configuration or an APIService calls these Services and nothing else.
pub(super) fn calls_only(caller: &Value, services: &[&ObjectKey]) -> bool {
    let mut called = called_services(caller).peekable();
    called.peek().is_some() && called.all(|service| services.contains(&&service))
}
