//! Registries, mirrors and clusters that are set up in the ways which containers/image and kubectl accept.

use std::fs;
use std::path::Path;
use std::process::Command;

use ratline::registry::image::Options;
use serde_json::{Value, json};

use crate::catalog_api::point;
use crate::images::{PASSWORD, answer, files, front, has_password, log_in, plain, pull, puller};
use crate::images::{refused, render, write};
use crate::rig::{self, Cluster, Controller, Distribution, Fault, Image, Layer, Proxy, Registry, Scene, block_on};

fn openssl(dir: &Path, arguments: &str) {
    rig::output(Command::new("openssl").current_dir(dir).args(arguments.split(' ')));
}

#[test]
fn a_catalog_by_tag_loads_through_a_tag_only_mirror() {
    let (cluster, dir, source) = (Cluster::private(), tempfile::tempdir().unwrap(), front("unused"));
    let mirror = format!("{{location = '{}', pull-from-mirror = 'tag-only'}}", cluster.registry.address);
    let table = format!("[[registry]]\nlocation = '{}'\nblocked = true\nmirror = [{mirror}]", source.address);
    let launch =
        Controller::on(&cluster).env("CONTAINERS_REGISTRIES_CONF", write(dir.path(), "registries.conf", table));
    let scene = Scene::on(&cluster).under(&launch.start());
    let pinned = scene.push([scene.bundle("1.0.0")]).replace(&cluster.registry_proxy.address, &source.address);
    point(&scene, &format!("{}/{}/catalog:latest", source.address, scene.name));
    scene.serves(&scene.name, &pinned);
    assert!(source.requests("").is_empty());
}

#[test]
fn a_self_signed_registry_is_trusted_by_its_own_certificate_in_either_folder() {
    let home = tempfile::tempdir().unwrap();
    let (dir, cas) = (home.path(), home.path().join("cas"));
    Registry::at(&Distribution::start(dir, json!({})).address).push("own:1", &Image::of(&files()));
    let serve = |name: &str, address: &str| {
        let extensions = format!("-addext basicConstraints=critical,CA:TRUE -addext subjectAltName=IP:{address}");
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
        openssl(dir, &format!("req -x509 {key} -subj /CN={name} {extensions} -out {name}.crt"));
        let [certificate, key] = ["crt", "key"].map(|extension| dir.join(name).with_extension(extension));
        let pem = fs::read(&certificate).unwrap();
        (Distribution::start(dir, json!({"http": {"tls": {"certificate": certificate, "key": key}}})), pem)
    };
    let ((registry, pem), (misnamed, other_pem)) = (serve("right", "127.0.0.1"), serve("wrong", "127.0.0.2"));
    let image = format!("{}/own:1", registry.address);
    write(&cas, "wrong.crt", other_pem);
    let puller = puller(&Options { pull_cas_dir: Some(cas.clone()), ..Options::default() });
    refused(&puller, &image, "invalid peer certificate");
    refused(&puller, &format!("{}/own:1", misnamed.address), "not valid for name");
    write(&cas, "right.crt", &pem);
    assert_eq!(pull(&puller, &image), Ok(files()));

    let certs = dir.join(".config/containers/certs.d");
    write(&certs.join(&misnamed.address), "ca.crt", &pem);
    assert!(!render(&image, dir).output().unwrap().status.success());
    write(&certs.join(&registry.address), "ca.crt", &pem);
    assert!(rig::output(&mut render(&image, dir)).contains("kind: Deployment"));
}

#[test]
fn a_blocked_host_is_never_contacted_even_as_a_mirror() {
    let (source, blocked, dir) = (front("blocked"), front("blocked"), tempfile::tempdir().unwrap());
    let (open, closed) = (&source.address, &blocked.address);
    let conf = write(dir.path(), "registries.conf", format!("[registries.block]\nregistries = ['{closed}']"));
    let puller = puller(&Options { registries_conf: Some(conf), ..plain(&[&source, &blocked]) });
    refused(&puller, &format!("{closed}/blocked:1"), "is forbidden by");
    let tables = format!(
        "[[registry]]\nlocation = '{open}'\nmirror = [{{location = '{closed}'}}]\n\
         [[registry]]\nlocation = '{closed}'\nblocked = true"
    );
    write(dir.path(), "registries.conf", tables);
    assert_eq!(pull(&puller, &format!("{open}/blocked:1")), Ok(files()));
    assert!(blocked.requests("").is_empty());
}

#[test]
fn a_download_that_keeps_being_cut_goes_on_from_where_it_stopped() {
    let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(400_000).collect();
    let (proxy, layer) = (front("cut"), Layer::of([("manifests/noise", &noise)]));
    Cluster::shared().registry.push("cut:large", &Image::default().layer(layer.clone()));
    let (puller, image) = (puller(&plain(&[&proxy])), format!("{}/cut:large", proxy.address));
    for honours_range in [true, false] {
        let (bytes, mut sent) = (layer.bytes.clone(), 0);
        proxy.inject("/v2/cut/blobs/", move |request| {
            let range = request.headers.get("range").filter(|_| honours_range);
            let from = range.map_or(0, |it| it.to_str().unwrap().split(['=', '-']).nth(1).unwrap().parse().unwrap());
            // Each answer reaches 50 KB further than the last, and promises the rest.
            sent = bytes.len().min(sent + 50_000);
            let response = http::Response::builder().status(if from > 0 { 206 } else { 200 });
            let part = futures::stream::iter([Ok(bytes.slice(from..sent))]);
            let cut = futures::stream::once(async {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
                Err(std::io::Error::other("cut"))
            });
            let body = axum::body::Body::from_stream(futures::StreamExt::chain(part, cut));
            Fault::Answer(response.header("content-length", bytes.len() - from).body(body).unwrap())
        });
        assert!(pull(&puller, &image).unwrap()["manifests/noise"] == noise);
    }
}

#[test]
fn a_tag_is_resolved_by_head_unless_that_gives_no_digest() {
    let proxy = front("polled");
    let (puller, image) = (puller(&plain(&[&proxy])), format!("{}/polled:1", proxy.address));
    let methods = || Vec::from_iter(proxy.requests("").into_iter().map(|request| request.method));
    let pinned = block_on(puller.pin(&image)).unwrap();
    assert_eq!(methods(), ["HEAD"]);
    proxy.inject("", |request| if request.method == "HEAD" { answer(200, "server", "terse") } else { Fault::None });
    assert_eq!(block_on(puller.pin(&image)).unwrap(), pinned);
    assert_eq!(methods(), ["HEAD", "HEAD", "GET"]);
}

#[test]
fn credentials_are_sent_to_a_registry_that_challenges_only_at_its_root() {
    for stranger in [401, 403, 404] {
        let proxy = front("root");
        proxy.inject("", move |request| match (has_password(request, PASSWORD), request.path.as_str()) {
            (true, _) => Fault::None,
            (false, "/v2/") => answer(401, "www-authenticate", "Basic realm=root"),
            (false, _) => Fault::Status(stranger),
        });
        let puller = puller(&plain(&[&proxy]));
        log_in(&puller, &proxy.address, PASSWORD);
        assert_eq!(pull(&puller, &format!("{}/root:1", proxy.address)), Ok(files()), "{stranger}");
    }
}

#[test]
fn no_proxy_may_name_a_port() {
    let (direct, proxy, home) = (front("ported"), front("ported"), tempfile::tempdir().unwrap());
    let mut command = render(&format!("{}/ported:1", direct.address), home.path());
    command.args(["--plain-http", &direct.address]).env("http_proxy", format!("ali:open%20sesame@{}", proxy.address));
    let counts = || [&direct, &proxy].map(|it: &Proxy| it.requests("").len());
    rig::output(command.env("no_proxy", format!("*.a.test, {}", direct.address)));
    assert_eq!(counts(), [2, 0]);
    rig::output(command.env("no_proxy", "127.0.0.1:1"));
    assert_eq!(counts(), [2, 2]);
    assert!(proxy.requests("")[0].headers.contains_key("proxy-authorization"));
}

#[test]
fn a_refusal_by_object_storage_names_the_storage() {
    let (proxy, storage) = (front("stored"), front("stored"));
    let bucket = format!("http://{}/object?signature=sesame", storage.address);
    proxy.inject("/v2/stored/blobs/", move |_| answer(307, "location", &bucket));
    storage.inject("", |_| Fault::Status(403));
    let message = pull(&puller(&plain(&[&proxy])), &format!("{}/stored:1", proxy.address)).map(drop).unwrap_err();
    assert!(message.contains(&format!("redirected to http://{}, which answered 403", storage.address)), "{message}");
    assert!(["secret", "credentials", "sesame"].iter().all(|word| !message.contains(word)), "{message}");
}

#[test]
fn a_kubeconfig_may_have_a_version_1_client_certificate() {
    let (cluster, dir) = (Cluster::shared(), tempfile::tempdir().unwrap());
    cluster.prepare();
    // Made by hand, since OpenSSL 3.2 and later write only version 3: rcgen's certificate without its version.
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::OrganizationName, "system:masters");
    let ca_key = rcgen::KeyPair::from_pem(&fs::read_to_string(cluster.dir.join("ca.key")).unwrap()).unwrap();
    let mut ca = rcgen::CertificateParams::default();
    ca.distinguished_name.push(rcgen::DnType::CommonName, "test-ca");
    let modern = params.signed_by(&key, &rcgen::Issuer::new(ca, &ca_key)).unwrap();
    let parsed = x509_parser::parse_x509_certificate(modern.der()).unwrap().1;
    assert!(parsed.extensions().is_empty());
    let tagged = |tag: u8, content: &[u8]| match content.len() {
        short @ ..128 => [&[tag, short as u8], content].concat(),
        medium @ ..256 => [&[tag, 0x81, medium as u8], content].concat(),
        long => [&[tag, 0x82][..], &(long as u16).to_be_bytes(), content].concat(),
    };
    let (fields, version_3) = (parsed.tbs_certificate.as_ref(), [0xa0, 3, 2, 1, 2]);
    let signed = tagged(0x30, &fields[memchr::memmem::find(fields, &version_3).unwrap() + version_3.len()..]);
    let signature = [vec![0], rcgen::SigningKey::sign(&ca_key, &signed).unwrap()].concat();
    let ecdsa_with_sha256 = tagged(0x30, &tagged(6, parsed.signature_algorithm.algorithm.as_bytes()));
    write(dir.path(), "old.der", tagged(0x30, &[signed, ecdsa_with_sha256, tagged(3, &signature)].concat()));
    openssl(dir.path(), "x509 -inform DER -in old.der -text -out old.crt");
    assert!(fs::read_to_string(dir.path().join("old.crt")).unwrap().contains("Version: 1 "));

    let mut config: Value = serde_yaml::from_slice(&fs::read(cluster.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"] = json!({
        "client-certificate": dir.path().join("old.crt"), "client-key": write(dir.path(), "old.key", key.serialize_pem()),
    });
    rig::output(rig::ratline().arg("status").env("KUBECONFIG", write(dir.path(), "kubeconfig", config.to_string())));
}

#[test]
fn a_command_needs_no_temporary_folder() {
    let dir = tempfile::tempdir().unwrap();
    rig::write_files(dir.path(), &rig::Catalog::from([rig::Bundle::sample("op", "1.0.0")]).files("a.test"));
    let report = rig::output(rig::ratline().arg("check").arg(dir.path()).env("TMPDIR", "/dev/null/tmp"));
    assert!(report.starts_with("1 package"), "{report}");
}
