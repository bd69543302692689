//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::sync::watch;

use super::catalogs::Catalogs;
use super::metrics::Metrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone)]
pub struct Probes {
    pub metrics: Arc<Metrics>,
    pub leader: watch::Receiver<bool>,
    /// Set once the ClusterCatalogs have been listed.
    pub catalogs: Arc<OnceLock<Catalogs>>,
}

impl Probes {
    pub fn router(self) -> Router {
        Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .with_state(self)
    }
}

/// A follower is as ready as the leader: both serve catalogs.
async fn ready(State(probes): State<Probes>) -> impl IntoResponse {
    match probes.catalogs.get() {
        Some(catalogs) if catalogs.is_loaded() => (StatusCode::OK, "ok\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "the catalogs are being loaded\n"),
        None => (StatusCode::SERVICE_UNAVAILABLE, "the ClusterCatalogs have not been listed yet\n"),
    }
}

async fn metrics(State(probes): State<Probes>) -> impl IntoResponse {
    probes.metrics.set_leader(*probes.leader.borrow());
    probes
        .metrics
        .encode()
        .map(|text| ([(header::CONTENT_TYPE, OPEN_METRICS)], text))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
