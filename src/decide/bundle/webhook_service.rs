//! The Service behind a bundle's webhooks.

use crate::decide::base::object::{DEPLOYMENT, ObjectKey};

/// A Service that needs a certificate, the Secret to put it in, and the Deployment that mounts that Secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WebhookService {
    pub service: String,
    pub secret: String,
    pub deployment: String,
}

impl WebhookService {
    pub fn secret_in(&self, namespace: &str) -> ObjectKey {
        ObjectKey::new("", "Secret", namespace, &self.secret)
    }

    pub fn deployment_in(&self, namespace: &str) -> ObjectKey {
        ObjectKey::new("apps", DEPLOYMENT, namespace, &self.deployment)
    }
}
