//! No extension, catalog or client can stall or exhaust the others.

use std::io::{ErrorKind, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::rig::{Cluster, Condition, Fault, Scene, Storm, block_on, fetch, output, until};

#[test]
fn under_every_bad_input_at_once_the_controller_stays_small_and_repairs_a_neighbour() {
    let mut storm = Storm::gather();
    storm.set_off();
    storm.repair();
    assert!(!storm.has_a_hang_ended(), "the repair waited for a write of another extension");
    storm.build_up();
    storm.repair();
    let scene = &storm.scene;
    let url = format!(
        "http://{}/catalogs/{}/api/v1/metas?schema=olm.package",
        scene.controller().catalog_address,
        scene.name
    );
    assert_eq!(fetch(&url).map(|(code, _)| code), Some(200));

    // A write, unlike a read, does not let the response go on. It fails once the server has closed the connection.
    for mut client in [storm.clients.first(), storm.clients.last()].into_iter().flatten() {
        until("a stalled client to be dropped", || {
            client
                .write_all(b"\r\n")
                .is_err_and(|error| matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset))
        });
    }
    until("a write that hung to be given up", || storm.has_a_hang_ended());
    assert!(storm.peak_memory() < 192.0, "{} MiB", storm.peak_memory());
    assert!(storm.has_kept_the_lease());
    a_resource_that_cannot_be_decoded_fails_alone(&storm);
}

/// It needs a private cluster, to give the CRD a wider type, as a newer release might.
fn a_resource_that_cannot_be_decoded_fails_alone(storm: &Storm) {
    let (scene, name) = (&storm.scene, storm.scene.named("odd"));
    let path = scene.path("CustomResourceDefinition", "clustercatalogs.olm.operatorframework.io").unwrap();
    let priority = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/priority";
    let widen = json!([{"op": "replace", "path": priority, "value": {"type": "number"}}]);
    scene.request(reqwest::Method::PATCH, &path, Some(("application/json-patch+json", &widen))).unwrap();
    let mut odd =
        scene.catalog_manifest(&name, &format!("{}/catalog:latest", scene.image_prefix()), json!({"priority": 0.5}));
    odd["metadata"]["labels"] = json!({});
    until("the API server to accept it", || scene.try_apply(&odd).is_ok());
    until("its status to name it", || {
        let message = Condition::of(&scene.object("ClusterCatalog", &name), "Progressing").message;
        message.contains(&format!("ClusterCatalog {name} cannot be decoded"))
    });
    scene.publish_as(&scene.named("sound"), [scene.bundle("2.0.0")], json!({"priority": -1}));
}

#[test]
fn requests_that_hang_in_one_lane_leave_the_others_free() {
    let scene = Scene::on(&Cluster::shared());
    let proxy = scene.api_proxy();
    let path = format!("/api/v1/namespaces/{}/", scene.name);
    proxy.inject(&path, |_| Fault::Delay(Duration::from_secs(600)));
    block_on(async {
        let file = kube::config::Kubeconfig::read_from(scene.kubeconfig_through(&proxy)).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        config.proxy_url = None;
        let cluster = ratline::cluster::Cluster::new(config.try_into().unwrap());
        let key = ratline::decide::base::object::ObjectKey::new("", "ConfigMap", &scene.name, "hangs");
        let lanes = [(); 5].map(|()| cluster.in_own_lane());
        let hanging = futures::future::join_all(lanes.iter().flat_map(|lane| (0..20).map(|_| lane.metadata(&key))));
        let neighbour = async {
            // More than all lanes together may start at once.
            while proxy.requests(&path).len() < 40 {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            cluster.in_own_lane().version().await.unwrap()
        };
        tokio::select! {
            _ = hanging => panic!("the neighbour waited until the others had timed out"),
            _ = neighbour => assert_eq!(proxy.requests(&path).len(), 40),
        }
    });
}

#[test]
fn retry_after_is_obeyed() {
    let scene = Scene::on(&Cluster::shared());
    scene.define(&scene.bundle("1.0.0").crd);
    let (proxy, times) = (scene.api_proxy(), Arc::new(Mutex::new(Vec::new())));
    let seen = times.clone();
    proxy.inject("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/", move |_| {
        let mut seen = seen.lock().unwrap();
        seen.push(Instant::now());
        if seen.len() <= 2 { Fault::Status(429) } else { Fault::None }
    });
    output(scene.ratline().env("KUBECONFIG", scene.kubeconfig_through(&proxy)).args(["migrate", &scene.crd_name()]));
    let times = times.lock().unwrap();
    assert!(times[..3].windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(1)), "{times:?}");
}
