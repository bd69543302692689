//! Pulling: image formats, credentials, mirrors, proxies, CAs and policy.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;

use base64::prelude::{BASE64_STANDARD, Engine};
use ratline::decide::base::limits::Limits;
use ratline::registry::image::{Keyring, Options, Puller};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::rig::{self, Bundle, Cluster, Distribution, Fault, Files, Image, Layer, Proxy, Registry, Request, block_on};

pub const PASSWORD: &str = "open sesame";
/// The user `ali` with that password.
pub const HTPASSWD: &str = "ali:$2b$04$ratlineratlineratlineuENERP4iGBIvbL/6LtAVXRq1TGrPV91O";

pub fn files() -> Files {
    Bundle::sample("pulled", "1.0.0").files()
}

/// A proxy to the shared registry, where the sample bundle is `REPOSITORY:1`.
pub fn front(repository: &str) -> Proxy {
    let registry = &Cluster::shared().registry;
    registry.push(&format!("{repository}:1"), &Image::of(&files()));
    Proxy::to(&format!("http://{}", registry.address))
}

pub fn plain(proxies: &[&Proxy]) -> Options {
    Options { plain_http: proxies.iter().map(|proxy| proxy.address.clone()).collect(), ..Options::default() }
}

pub fn puller(options: &Options) -> Puller {
    Puller::new(options, Limits::DEFAULT).unwrap()
}

pub fn pull(puller: &Puller, reference: &str) -> Result<Files, String> {
    block_on(puller.bundle(reference)).map(|bundle| bundle.files).map_err(|error| error.to_string())
}

#[track_caller]
pub fn refused(puller: &Puller, reference: &str, words: &str) {
    let message = pull(puller, reference).map(drop).unwrap_err();
    assert!(message.contains(words) && !message.contains("sesame"), "{message}");
}

pub fn docker_config(key: &str, password: &str) -> Value {
    json!({"auths": {key: {"auth": BASE64_STANDARD.encode(format!("ali:{password}"))}}})
}

pub fn log_in(puller: &Puller, key: &str, password: &str) {
    let mut keyring = Keyring::default();
    keyring.add(docker_config(key, password).to_string().as_bytes()).unwrap();
    puller.set_credentials(keyring);
}

pub fn has_password(request: &Request, password: &str) -> bool {
    let expected = format!("Basic {}", BASE64_STANDARD.encode(format!("ali:{password}")));
    request.headers.get("authorization").is_some_and(|sent| *sent == expected)
}

pub fn answer(status: u16, header: &str, value: &str) -> Fault {
    Fault::Answer(http::Response::builder().status(status).header(header, value).body("".into()).unwrap())
}

pub fn write(dir: &Path, name: &str, text: impl AsRef<[u8]>) -> PathBuf {
    fs::create_dir_all(dir).unwrap();
    fs::write(dir.join(name), text).unwrap();
    dir.join(name)
}

#[test]
fn an_index_of_docker_manifests_with_mixed_layers_is_pulled_by_tag_digest_or_both() {
    let (proxy, elsewhere, registry) = (front("mixed"), front("mixed"), &Cluster::shared().registry);
    let tar = |files: &[(&str, &str)]| {
        let layer = Layer::of(files.iter().copied());
        std::io::read_to_string(flate2::read::GzDecoder::new(&layer.bytes[..])).unwrap().into_bytes()
    };
    let top = tar(&[("manifests/.wh.gone", ""), ("manifests/b", "new")]);
    let zstd = ruzstd::encoding::compress_to_vec(&top[..], ruzstd::encoding::CompressionLevel::Fastest);
    // All three claim to be gzip.
    let labelled = |bytes: Vec<u8>| Layer { bytes: bytes.into(), ..Layer::gzip(b"") };
    let image = Image::default()
        .layer(Layer::of([("manifests/gone", "x"), ("manifests/b", "old"), ("tests/t", "x")]))
        .layer(labelled(tar(&[("metadata/a", "plain")])))
        .layer(labelled(zstd));
    let mut manifest = registry.push_blobs("mixed", &image);
    manifest["mediaType"] = json!("application/vnd.docker.distribution.manifest.v2+json");
    manifest["layers"][0]["urls"] = json!([format!("http://{}/v2/mixed/foreign", elsewhere.address)]);
    let entry = |os: &str, tag: &str, manifest: &Value| {
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        json!({"mediaType": manifest["mediaType"], "digest": registry.push_manifest(tag, manifest),
               "size": manifest.to_string().len(), "platform": {"os": os, "architecture": architecture}})
    };
    let other = registry.push_blobs("mixed", &Image::of(&files()));
    let index = json!({
        "schemaVersion": 2, "mediaType": "application/vnd.docker.distribution.manifest.list.v2+json",
        "manifests": [entry("windows", "mixed:windows", &other), entry("linux", "mixed:linux", &manifest)],
    });
    let (name, digest) = (format!("{}/mixed", proxy.address), registry.push_manifest("mixed:latest", &index));

    let puller = puller(&plain(&[&proxy, &elsewhere]));
    let expected = Files::from([("manifests/b".into(), "new".into()), ("metadata/a".into(), "plain".into())]);
    for reference in [name.clone(), format!("{name}@{digest}"), format!("{name}:windows@{digest}")] {
        let bundle = block_on(puller.bundle(&reference)).unwrap();
        assert_eq!((bundle.reference, &bundle.files), (format!("{name}@{digest}"), &expected));
    }
    proxy.inject("/v2/mixed/blobs/", |_| Fault::Status(404));
    refused(&puller, &name, "not found");
    assert!(elsewhere.requests("").is_empty());
}

#[test]
fn a_damaged_manifest_or_layer_is_never_returned() {
    let proxy = front("damaged");
    let (puller, image) = (puller(&plain(&[&proxy])), format!("{}/damaged:1", proxy.address));
    for part in ["/v2/damaged/manifests/", "/v2/damaged/blobs/"] {
        proxy.inject(part, |_| Fault::Corrupt);
        refused(&puller, &image, "does not match that digest");
        proxy.inject(part, |_| Fault::Cut);
        refused(&puller, &image, "body");
        proxy.heal(part);
    }
    assert_eq!(pull(&puller, &image), Ok(files()));
}

#[test]
fn retry_after_binds_every_caller() {
    let proxy = front("busy");
    let (puller, image) = (puller(&plain(&[&proxy])), format!("{}/busy:1", proxy.address));
    proxy.inject("", |_| answer(429, "retry-after", "600"));
    for _ in 0..3 {
        let wait = block_on(puller.pin(&image)).unwrap_err().retry_after().unwrap();
        assert!((400..=600).contains(&wait.as_secs()), "{wait:?}");
    }
    assert_eq!(proxy.requests("").len(), 1);
}

#[test]
fn a_token_is_fetched_once_and_no_credential_follows_a_redirect() {
    let (proxy, tokens, storage) = (front("token"), front("token"), front("token"));
    let challenge = format!(r#"Bearer realm="http://{}/token",service="the, registry""#, tokens.address);
    let (bucket, foreign_challenge) = (storage.address.clone(), challenge.clone());
    proxy.inject("", move |request| match request.headers.get("authorization").is_some_and(|it| it == "Bearer t0k") {
        false => answer(401, "www-authenticate", &challenge),
        true if request.path.contains("/blobs/") => {
            answer(307, "location", &format!("http://{bucket}{}?signature=sesame", request.path))
        }
        true => Fault::None,
    });
    tokens.inject("", |request| match has_password(request, PASSWORD) {
        true => Fault::Answer(http::Response::new(r#"{"access_token": "t0k", "expires_in": 3600}"#.into())),
        false => Fault::Status(401),
    });
    let (puller, image) = (puller(&plain(&[&proxy])), format!("{}/token:1", proxy.address));
    log_in(&puller, &format!("{}/other", proxy.address), PASSWORD);
    refused(&puller, &image, "no credentials match");
    log_in(&puller, &proxy.address, "shut sesame");
    refused(&puller, &image, "refused the credentials");
    log_in(&puller, &proxy.address, PASSWORD);
    assert_eq!(pull(&puller, &image), Ok(files()));
    assert_eq!(tokens.requests("")[2].path, "/token?scope=repository%3Atoken%3Apull&service=the%2C+registry");

    let before = proxy.requests("").len();
    block_on(puller.pin(&image)).unwrap();
    assert_eq!(proxy.requests("").len(), before + 1);
    storage.inject("", |_| Fault::Down);
    refused(&puller, &image, &storage.address);
    storage.inject("", move |_| answer(401, "www-authenticate", &foreign_challenge));
    refused(&puller, &image, "which answered 401");
    assert_eq!(tokens.requests("").len(), 3);
    assert!(storage.requests("").iter().all(|request| !request.headers.contains_key("authorization")));
}

#[test]
fn mirrors_are_tried_in_order_and_the_name_is_kept() {
    let (source, corrupt, good, dir) =
        (front("hub/library/short"), front("short"), front("short"), tempfile::tempdir().unwrap());
    corrupt.inject("/v2/hub/library/short/blobs/", |_| Fault::Corrupt);
    let conf = |mirrors: &[&Proxy], blocked: bool| {
        let mirrors = mirrors.iter().map(|it| format!("{{location = '{}/hub', insecure = true}},", it.address));
        let (mirrors, location) = (mirrors.collect::<String>(), &source.address);
        let table = format!("prefix = 'docker.io'\nlocation = '{location}/hub'\nblocked = {blocked}");
        write(dir.path(), "registries.conf", format!("[[registry]]\n{table}\nmirror = [{mirrors}]"))
    };
    let puller = puller(&Options { registries_conf: Some(conf(&[&corrupt, &good], false)), ..plain(&[&source]) });
    log_in(&puller, "docker.io", PASSWORD);
    let bundle = block_on(puller.bundle("short:1")).unwrap();
    assert!(bundle.reference.starts_with("docker.io/library/short@sha256:") && bundle.files == files());
    assert_eq!([&corrupt, &good, &source].map(|proxy| proxy.requests("").len()), [2, 2, 0]);

    good.inject("", |_| answer(401, "www-authenticate", "Basic realm=mirror"));
    assert_eq!(pull(&puller, "short:1"), Ok(files()));
    assert!(good.requests("").iter().all(|request| !request.headers.contains_key("authorization")));
    conf(&[], true);
    refused(&puller, "short:1", "is forbidden by");
}

#[test]
fn a_rejected_image_is_never_asked_for() {
    let (proxy, dir) = (front("policy"), tempfile::tempdir().unwrap());
    let policy = |rule: &str| write(dir.path(), "policy.json", json!({"default": [{"type": rule}]}).to_string());
    let options = Options { signature_policy: Some(policy("reject")), ..plain(&[&proxy]) };
    refused(&puller(&options), &format!("{}/policy:1", proxy.address), "the default rule rejects it");
    assert!(proxy.requests("").is_empty());
}

/// `ratline render IMAGE`, with no proxy or login but those that the caller adds.
pub fn render(image: &str, home: &Path) -> Command {
    let mut command = rig::ratline();
    command.env_clear().env("HOME", home).args(["render", image, "--namespace", "n"]);
    command
}

#[test]
fn http_proxy_and_no_proxy_are_obeyed() {
    let (direct, proxy, home) = (front("proxied"), front("proxied"), tempfile::tempdir().unwrap());
    let mut command = render(&format!("{}/proxied:1", direct.address), home.path());
    command.args(["--plain-http", &direct.address]).env("HTTP_PROXY", format!("http://{}", proxy.address));
    let counts = || [&direct, &proxy].map(|it| it.requests("").len());
    let through = rig::output(&mut command);
    assert_eq!(counts(), [0, 2]);
    assert_eq!(rig::output(command.env("NO_PROXY", "127.0.0.0/8")), through);
    assert_eq!(counts(), [2, 2]);
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Writes `NAME.cert` and `NAME.key` for the loopback address.
    pub fn issue(&self, dir: &Path, name: &str) -> [PathBuf; 2] {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &self.0).unwrap();
        [("cert", certificate.pem()), ("key", key.serialize_pem())]
            .map(|(extension, pem)| write(dir, &format!("{name}.{extension}"), pem))
    }
}

/// An HTTP proxy that joins one CONNECT to `upstream`. Returns its URL, and the request's first line when it has come.
fn tunnel(upstream: &str) -> (String, mpsc::Receiver<String>) {
    let (listener, upstream) = (TcpListener::bind("127.0.0.1:0").unwrap(), upstream.to_owned());
    let (url, (sender, asked)) = (format!("http://{}", listener.local_addr().unwrap()), mpsc::channel());
    std::thread::spawn(move || {
        let client = listener.accept().unwrap().0;
        let head = BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        sender.send(head.collect::<Vec<_>>().remove(0)).unwrap();
        (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let server = TcpStream::connect(upstream).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &client, &mut &server));
            scope.spawn(|| std::io::copy(&mut &server, &mut &client));
        });
    });
    (url, asked)
}

#[test]
fn a_real_registry_is_reached_with_a_private_ca_a_client_certificate_and_a_password() {
    let (home, authority) = (tempfile::tempdir().unwrap(), Authority::new("ours"));
    let (dir, cas) = (home.path(), home.path().join("cas"));
    let open = Distribution::start(dir, json!({}));
    Registry::at(&open.address).push("private:1", &Image::of(&files()));
    drop(open);
    let [certificate, key] = authority.issue(dir, "server");
    let registry = Distribution::start(
        dir,
        json!({
            "http": {"tls": {"certificate": certificate, "key": key, "clientcas": [write(dir, "ca", authority.pem())]}},
            "auth": {"htpasswd": {"realm": "test", "path": write(dir, "htpasswd", HTPASSWD)}},
        }),
    );

    let (image, stranger) = (format!("{}/private:1", registry.address), Authority::new("theirs"));
    write(&cas, "theirs.crt", stranger.pem());
    stranger.issue(&cas, "a-wrong-one");
    let puller = puller(&Options { pull_cas_dir: Some(cas.clone()), ..Options::default() });
    refused(&puller, &image, "a private CA belongs in --pull-cas-dir");
    write(&cas, "ours.crt", authority.pem());
    refused(&puller, &image, "error sending request");
    authority.issue(&cas, "client");
    refused(&puller, &image, "no credentials match");
    log_in(&puller, &registry.address, "shut sesame");
    refused(&puller, &image, "refused the credentials");
    log_in(&puller, &registry.address, PASSWORD);
    assert_eq!(pull(&puller, &image), Ok(files()));

    // The command line, with the user's login and through a proxy.
    fs::remove_file(cas.join("a-wrong-one.cert")).unwrap();
    write(&dir.join(".docker"), "config.json", docker_config(&registry.address, PASSWORD).to_string());
    let (proxy, asked) = tunnel(&registry.address);
    let rendered = rig::output(render(&image, dir).arg("--pull-cas-dir").arg(&cas).env("HTTPS_PROXY", proxy));
    assert!(rendered.contains("kind: Deployment"));
    assert_eq!(asked.try_recv().unwrap(), format!("CONNECT {} HTTP/1.1", registry.address));
}
