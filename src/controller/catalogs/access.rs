//! Who may read a catalog over HTTP. One that was pulled with credentials is for those who may get its ClusterCatalog.

use serde_json::{Value, json};

use super::Catalogs;
use crate::cluster::write::{Own, Review};
use crate::cluster::{self, Cluster};
use crate::decide::api;
use crate::registry::catalog::http::Lookup;

pub(super) async fn look_up(catalogs: Catalogs, cluster: Cluster, name: String, token: Option<String>) -> Lookup {
    let served = match catalogs.clone().look_up(name.clone()).await {
        Lookup::Found(served) => served,
        other => return other,
    };
    // What an older release has cached may have needed a login, unless there have never been credentials.
    let has_credentials = catalogs.nudges().borrow().credentials > 0;
    if !served.catalog.needed_login().unwrap_or(has_credentials) {
        return Lookup::Found(served);
    }
    let Some(token) = token else { return Lookup::Unauthenticated };
    match may_get(&cluster, &name, &token).await {
        Ok(Some(true)) => Lookup::Found(served),
        Ok(Some(false)) => Lookup::Forbidden,
        Ok(None) => Lookup::Unauthenticated,
        Err(error) => {
            // Only the code, since an answer may quote the request.
            tracing::warn!(catalog = name, code = error.code(), "the API server did not review a client's token");
            Lookup::Unverified
        }
    }
}

/// `None` if the API server does not know the token.
async fn may_get(cluster: &Cluster, name: &str, token: &str) -> Result<Option<bool>, cluster::Error> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
    let reviewed: Value = Own::Review(Review::Token).on(cluster).create(&review).await?;
    if reviewed["status"]["authenticated"] != true {
        return Ok(None);
    }
    let user = &reviewed["status"]["user"];
    let spec = json!({
        "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
        "resourceAttributes": {"verb": "get", "group": api::GROUP, "resource": "clustercatalogs", "name": name},
    });
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
    let reviewed: Value = Own::Review(Review::SubjectAccess).on(cluster).create(&review).await?;
    Ok(Some(reviewed["status"]["allowed"] == true))
}
