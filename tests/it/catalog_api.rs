//! The catalogs' HTTP API, and a ClusterCatalog's life.

use std::io::Read;

use http::{HeaderMap, Method};
use serde_json::{Value, json};

use crate::images::Authority;
use crate::rig::{self, Catalog, Cluster, Condition, Controller, Fault, Image, NAMESPACE, Scene, until};

fn url(scene: &Scene, path: &str) -> String {
    format!("http://{}/catalogs/{}/api/v1/{path}", scene.controller().catalog_address, scene.name)
}

fn ask(scene: &Scene, method: Method, path: &str, headers: &[(&str, &str)]) -> (u16, HeaderMap, Vec<u8>) {
    let request = rig::http().build().unwrap().request(method, url(scene, path));
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    rig::block_on(async {
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.headers().clone(), response.bytes().await.unwrap().to_vec())
    })
}

/// The status and body of `/api/v1/all`.
pub fn all(scene: &Scene) -> (u16, String) {
    rig::fetch(&url(scene, "all")).unwrap()
}

/// Points the scene's ClusterCatalog at an image.
pub fn point(scene: &Scene, reference: &str) {
    scene.apply(&scene.catalog_manifest(&scene.name, reference, json!({})));
}

/// Waits until a current condition of the scene's ClusterCatalog has this state and these words.
#[track_caller]
pub fn shows(scene: &Scene, kind: &str, state: &str, words: &str) {
    until(&format!("{kind} to be {state} with {words:?}"), || {
        let condition = Condition::of(&scene.object("ClusterCatalog", &scene.name), kind);
        condition.is(state) && condition.message.contains(words)
    });
}

#[test]
fn content_is_served_with_conditions_ranges_and_gzip() {
    let scene = Scene::shared();
    let catalog = |text: &str| {
        let note = format!("{{\"text\": \"{}\",\n \"schema\": \"note\"}}", text.repeat(300_000));
        Catalog::from(scene.chain(&["1.0.0", "1.1.0"])).file("a", note)
    };
    scene.publish(catalog("x"));
    let get = |path, headers: &[(&str, &str)]| ask(&scene, Method::GET, path, headers);
    let (status, headers, whole) = get("all", &[]);
    assert_eq!((status, &headers["content-type"]), (200, &"application/jsonl".parse().unwrap()));
    assert!(whole.starts_with(br#"{"schema":"note","text":"xxx"#) && whole.ends_with(b"}\n"));
    let base = rig::text(&scene.object("ClusterCatalog", &scene.name)["status"]["urls"]["base"]);
    assert_eq!(format!("{base}/api/v1/all"), url(&scene, "all"));

    let (status, head, body) = ask(&scene, Method::HEAD, "all", &[]);
    assert_eq!((status, &head["content-length"], body.len()), (200, &whole.len().into(), 0));
    let modified = headers["last-modified"].to_str().unwrap();
    assert_eq!(get("all", &[("if-modified-since", modified)]).0, 304);
    assert_eq!(get("metas?schema=note", &[("if-modified-since", modified)]).0, 304);
    let (status, headers, part) = get("all", &[("range", "bytes=5-200004"), ("accept-encoding", "gzip")]);
    assert!(status == 206 && part == whole[5..200_005]);
    assert_eq!(headers["content-range"], format!("bytes 5-200004/{}", whole.len()));
    assert_eq!(get("all", &[("range", "bytes=9999999-")]).0, 416);
    let mut unzipped = Vec::new();
    flate2::read::GzDecoder::new(&get("all", &[("accept-encoding", "gzip")]).2[..]).read_to_end(&mut unzipped).unwrap();
    assert!(unzipped == whole);
    assert!(!get("metas?schema=olm.package", &[("accept-encoding", "gzip")]).1.contains_key("content-encoding"));
    assert_eq!(get("metas?version=1", &[]).0, 400);
    assert_eq!(ask(&scene, Method::POST, "all", &[]).0, 405);

    scene.publish(catalog("y"));
    assert_eq!(get("all", &[("if-modified-since", modified)]).0, 200);
    assert_eq!(get("all", &[("range", "bytes=5-"), ("if-range", modified)]).0, 200);
}

#[test]
fn a_catalog_answers_503_until_it_is_loaded_and_404_once_it_is_hidden_or_gone() {
    let scene = Scene::shared();
    assert_eq!(all(&scene).0, 404);
    let reference = scene.push(scene.chain(&["1.0.0"]));
    scene.registry_down();
    point(&scene, &reference);
    shows(&scene, "Progressing", "True/Retrying", "source catalog content: cannot pull");
    assert_eq!(all(&scene).0, 503);
    scene.registry_up();
    scene.serves(&scene.name, &reference);
    let (object, stored) =
        (|| scene.object("ClusterCatalog", &scene.name), scene.controller().cache_dir.join("catalogs"));
    assert_eq!(object()["metadata"]["finalizers"], json!(["olm.operatorframework.io/delete-server-cache"]));
    assert!(all(&scene).0 == 200 && stored.join(&scene.name).exists());

    let set = |mode: &str| scene.patch("ClusterCatalog", &scene.name, json!({"spec": {"availabilityMode": mode}}));
    set("Unavailable");
    shows(&scene, "Serving", "False/UserSpecifiedUnavailable", "");
    until("the finalizer to go", || object()["metadata"]["finalizers"].is_null());
    assert_eq!(object()["status"].as_object().unwrap().keys().collect::<Vec<_>>(), ["conditions"]);
    assert!(all(&scene).0 == 404 && !stored.join(&scene.name).exists());
    set("Available");
    scene.serves(&scene.name, &reference);

    scene.delete("ClusterCatalog", &scene.name);
    scene.gone("ClusterCatalog", &scene.name);
    assert!(all(&scene).0 == 404 && !stored.join(&scene.name).exists());
}

#[test]
fn an_image_that_is_no_catalog_blocks_by_digest_and_is_retried_by_tag() {
    let scene = Scene::shared();
    let digest = scene.registry.push(&scene.within("catalog:latest"), &Image::of(&scene.bundle("1.0.0").files()));
    point(&scene, &format!("{}/catalog@{digest}", scene.image_prefix()));
    shows(&scene, "Progressing", "False/Blocked", "lacks the label");
    point(&scene, &format!("{}/catalog:latest", scene.image_prefix()));
    shows(&scene, "Progressing", "True/Retrying", "lacks the label");
    scene.push(Catalog::from(scene.chain(&["1.0.0"])).file("README.md", "Read me."));
    shows(&scene, "Progressing", "True/Retrying", "error storing fbc: configs/README.md: line 1");

    // Content that is at fault is not downloaded again while its tag is watched.
    let before = scene.pulls().len();
    until("another try", || scene.pulls().len() >= before + 2);
    assert!(scene.pulls()[before..].iter().all(|request| request.path.ends_with("/manifests/latest")));
    scene.serves(&scene.name, &scene.push(scene.chain(&["1.0.0"])));
}

#[test]
fn a_malformed_package_is_named_while_the_others_install() {
    let (scene, broken) = (Scene::shared(), "{schema: olm.channel, package: broken, name: stable, entries: 7}");
    scene.publish(Catalog::from(scene.chain(&["1.0.0"])).file("broken.yaml", broken));
    shows(&scene, "Serving", "True/Available", "package \"broken\" has a malformed olm.channel");
    scene.install_as(&scene.named("broken"), "broken", json!({})).says("Progressing", "has a malformed olm.channel");
    scene.install_at("1.0.0");
}

#[test]
fn a_stalled_registry_holds_up_neither_another_catalog_nor_its_own_deletion() {
    let (stalled, other) = (Scene::shared(), Scene::shared());
    stalled.disturb_registry(|_| Fault::Stall);
    point(&stalled, &stalled.push(stalled.chain(&["1.0.0"])));
    until("the pull to begin", || !stalled.pulls().is_empty());
    other.publish(other.chain(&["1.0.0"]));
    assert_eq!(all(&stalled).0, 503);
    stalled.delete("ClusterCatalog", &stalled.name);
    stalled.gone("ClusterCatalog", &stalled.name);
}

#[test]
fn a_poll_that_finds_no_change_is_one_request_and_no_write() {
    let scene = Scene::shared();
    let (reference, tag) = (scene.push(scene.chain(&["1.0.0"])), format!("{}/catalog:latest", scene.image_prefix()));
    scene.apply(&scene.catalog_manifest(&scene.name, &tag, json!({"source": {"image": {"pollIntervalMinutes": 1}}})));
    scene.serves(&scene.name, &reference);
    scene.rests(1);
    let (pulls, writes) = (scene.pulls().len(), scene.writes().len());
    until("the poll", || scene.pulls().len() > pulls);
    rig::stays(2, "one request and no write", || (scene.pulls().len(), scene.writes().len()) == (pulls + 1, writes));
    assert!(scene.pulls()[pulls].path.ends_with("/manifests/latest"));
}

/// Whether the API answers a client that asks for `host` and trusts only `ca`.
fn is_trusted(controller: &Controller, host: &str, ca: &str) -> bool {
    let address: std::net::SocketAddr = controller.catalog_address.parse().unwrap();
    let roots = reqwest::Certificate::from_pem_bundle(ca.as_bytes()).unwrap();
    let client = rig::http().tls_certs_only(roots).resolve(host, address).build().unwrap();
    rig::block_on(async { client.get(format!("https://{host}:{}/", address.port())).send().await.is_ok() })
}

#[test]
fn tls_certificates_are_reloaded_from_files_or_made_and_renewed_by_the_leader() {
    let (cluster, dir) = (Cluster::private(), tempfile::tempdir().unwrap());
    let (first, second) = (Authority::new("first"), Authority::new("second"));
    let [chain, key] = first.issue(dir.path(), "tls").map(|path| path.display().to_string());
    let flags = ["--catalog-tls-cert", &chain, "--catalog-tls-key", &key];
    let controller = Controller::on(&cluster).args(flags).start();
    let _silent_client = std::net::TcpStream::connect(&controller.catalog_address).unwrap();
    let trusts = || [&first, &second].map(|ca| is_trusted(&controller, "127.0.0.1", &ca.pem()));
    assert_eq!(trusts(), [true, false]);
    std::fs::write(&key, "half written").unwrap();
    assert_eq!(trusts(), [true, false]);
    second.issue(dir.path(), "tls");
    assert_eq!(trusts(), [false, true]);
    controller.kill();

    let launch = Controller::on(&cluster).cache_dir(&controller.cache_dir);
    let controller = launch.args(["--catalog-tls-service", "catalog"]).start();
    let (host, secret) = (format!("catalog.{NAMESPACE}.svc"), format!("{NAMESPACE}/ratline-catalog-tls"));
    let published = |old: &str| {
        rig::eventually("a new CA that vouches for the server", || {
            let ca = rig::text(&cluster.get("ConfigMap", &format!("{NAMESPACE}/ratline-ca"))?["data"]["ca.crt"]);
            (ca != old && is_trusted(&controller, &host, &ca)).then_some(ca)
        })
    };
    let ca = published("");
    let long_ago = k8s_openapi::jiff::Timestamp::now() - std::time::Duration::from_hours(800 * 24);
    let expired = ratline::cluster::keys::issue("catalog", NAMESPACE, long_ago).unwrap();
    cluster.patch("Secret", &secret, json!({"data": expired.data()}));
    published(&ca);
}

mod corpus {
    use std::process::Command;

    use super::*;

    /// The queries of OLM v1's documentation, against the same filter on the files as another YAML reader sees them.
    #[test]
    fn the_usual_curl_and_jq_queries_give_the_objects_of_the_files() {
        let (scene, dir) = (Scene::shared(), tempfile::tempdir().unwrap());
        for (name, package) in
            [("gatekeeper-4.19", "gatekeeper-operator-product"), ("securesign-v4.19", "rhtas-operator")]
        {
            let files = rig::read_files(&rig::corpus::dir("catalogs").join(name));
            let digest = scene.registry.push(&scene.within("catalog:latest"), &Image::catalog(&files));
            let reference = format!("{}/catalog@{digest}", scene.image_prefix());
            point(&scene, &reference);
            scene.serves(&scene.name, &reference);
            let mut files: Vec<_> = files.iter().collect();
            files.sort_by_key(|(path, _)| std::path::Path::new(*path));
            let source = dir.path().join(name);
            std::fs::write(&source, files.into_iter().flat_map(|(_, bytes)| as_json(bytes)).collect::<Vec<_>>())
                .unwrap();

            let jq = |url: &str, filter: &str| {
                let script = r#"curl -sf --noproxy '*' --compressed "$0" | jq -cS "$1""#;
                rig::output(Command::new("bash").args(["-o", "pipefail", "-c", script, url, filter]))
            };
            let of_package = format!("select(.package == {package:?})");
            for (path, filter) in [
                ("all".to_owned(), ".".to_owned()),
                ("metas?schema=olm.package".to_owned(), r#"select(.schema == "olm.package")"#.to_owned()),
                (format!("metas?package={package}"), of_package.clone()),
                (format!("metas?name={package}"), format!("select(.name == {package:?})")),
                (
                    format!("metas?schema=olm.channel&package={package}&name=stable"),
                    format!(r#"{of_package} | select(.schema == "olm.channel" and .name == "stable")"#),
                ),
            ] {
                let expected = jq(&format!("file://{}", source.display()), &filter);
                assert!(!expected.is_empty() && jq(&url(&scene, &path), ".") == expected, "{name}: {path}");
            }
        }
    }

    fn as_json(file: &[u8]) -> Vec<u8> {
        if file.starts_with(b"{") {
            return file.to_vec();
        }
        let documents = serde_yaml::Deserializer::from_slice(file).map(serde::Deserialize::deserialize);
        let documents = documents.map(Result::<Value, _>::unwrap).filter(|document| !document.is_null());
        documents.flat_map(|document| document.to_string().into_bytes()).collect()
    }
}
