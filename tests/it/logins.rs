//! Logins and `registries.conf`, found and read as skopeo does, and where a password may travel.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use ratline::registry::image::Options;
use serde_json::{Value, json};

use crate::images::{Authority, HTPASSWD, PASSWORD, answer, docker_config, files, front, has_password, log_in};
use crate::images::{pull, puller, render, write};
use crate::rig::signing::isolated;
use crate::rig::{self, Distribution, Fault, Image, Registry};

/// `ratline render` and `skopeo inspect` of an image, in a home of their own with these files.
fn both(home: &Path, image: &str, files: &[(&str, String)]) -> [Command; 2] {
    rig::write_files(home, &files.iter().map(|(path, text)| (path.to_string(), text.clone().into())).collect());
    fs::create_dir_all(home.join("run")).unwrap();
    let mut commands = [render(image, home), isolated("skopeo", home)];
    commands[0].args(["--plain-http", image.split('/').next().unwrap()]);
    commands[1].args(["inspect", "--raw", "--tls-verify=false", &format!("docker://{image}")]);
    let path = format!("{}:{}", home.join("bin").display(), std::env::var("PATH").unwrap());
    for command in &mut commands {
        command.env("XDG_RUNTIME_DIR", home.join("run")).env("PATH", &path);
        if home.join("named.json").exists() {
            command.env("REGISTRY_AUTH_FILE", home.join("named.json"));
        }
    }
    if let Ok(helper) = fs::File::open(home.join("bin/docker-credential-test")) {
        helper.set_permissions(fs::Permissions::from_mode(0o755)).unwrap();
    }
    commands
}

#[track_caller]
fn assert_verdict(image: &str, files: &[(&str, String)], pulls: bool) {
    let home = tempfile::tempdir().unwrap();
    for mut command in both(home.path(), image, files) {
        let output = command.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() == pulls && !said.contains("sesame"), "{files:?}\n{command:?}\n{said}");
    }
}

fn helper(password: &str) -> (&'static str, String) {
    let script = format!(
        "#!/bin/sh\ncat >/dev/null\necho \"{{\\\"Username\\\": \\\"ali\\\", \\\"Secret\\\": \\\"{password}\\\"}}\"\n"
    );
    ("bin/docker-credential-test", script)
}

#[test]
fn a_login_is_found_where_skopeo_finds_it() {
    let proxy = front("team/login");
    proxy.inject("", |request| {
        if has_password(request, PASSWORD) { Fault::None } else { answer(401, "www-authenticate", "Basic realm=a") }
    });
    let host = proxy.address.as_str();
    let auth = |entries: &[(&str, &str)]| {
        let mut config = json!({});
        entries
            .iter()
            .for_each(|(key, password)| rig::merge(&mut config, docker_config(&key.replace("HOST", host), password)));
        config
    };
    let right = auth(&[("HOST", PASSWORD)]);
    let wrong = auth(&[("HOST", "wrong")]);
    let mut no_token = right.clone();
    no_token["auths"][host]["identitytoken"] = json!("");
    let [session, own, docker] = ["run/containers/auth.json", ".config/containers/auth.json", ".docker/config.json"];
    let cases: [(Vec<(&str, Value)>, bool); 13] = [
        (vec![], false),
        (vec![(own, right.clone())], true),
        (vec![(docker, no_token)], true),
        (vec![(".dockercfg", right["auths"].clone())], true),
        (vec![(docker, auth(&[("https://HOST/v1/", PASSWORD)]))], true),
        (vec![(own, auth(&[("HOST/team", PASSWORD), ("HOST", "wrong")]))], true),
        (vec![(own, auth(&[("HOST/team/login", "wrong"), ("HOST/team", PASSWORD)]))], false),
        (vec![(own, auth(&[("HOST/tea", PASSWORD), ("HOST/other", PASSWORD)]))], false),
        (vec![(session, right.clone()), (own, wrong.clone())], true),
        (vec![(own, wrong.clone()), (docker, right.clone())], false),
        (vec![(own, auth(&[("HOST/other", "wrong")])), (docker, right.clone())], true),
        (vec![("named.json", right.clone()), (docker, wrong.clone())], true),
        (vec![(own, json!({"auths": PASSWORD})), (docker, right)], false),
    ];
    let image = format!("{host}/team/login:1");
    for (files, pulls) in cases {
        assert_verdict(&image, &Vec::from_iter(files.into_iter().map(|(path, it)| (path, it.to_string()))), pulls);
    }
    let mut helped = wrong;
    helped["credHelpers"] = json!({host: "test"});
    assert_verdict(&image, &[(docker, helped.to_string()), helper(PASSWORD)], true);
    assert_verdict(
        &image,
        &[(".config/containers/registries.conf", "credential-helpers = ['test']".into()), helper(PASSWORD)],
        true,
    );
    let home = tempfile::tempdir().unwrap();
    let [mut ours, _] = both(home.path(), &image, &[(docker, helped.to_string())]);
    assert!(String::from_utf8_lossy(&ours.output().unwrap().stderr).contains("docker-credential-test is missing"));
}

#[test]
fn a_helper_is_asked_again_when_its_password_has_expired() {
    let proxy = front("expiring");
    for status in [401, 403] {
        let home = tempfile::tempdir().unwrap();
        let current = write(home.path(), "current", "first");
        let config = json!({"credsStore": "test"}).to_string();
        let files = [(".docker/config.json", config), helper(&format!("$(cat {})", current.display()))];
        proxy.inject("", move |request| {
            if request.path.contains("/blobs/") {
                fs::write(&current, "second").unwrap();
            }
            let refusal = if request.headers.contains_key("authorization") { status } else { 401 };
            let is_current = has_password(request, &fs::read_to_string(&current).unwrap());
            if is_current { Fault::None } else { answer(refusal, "www-authenticate", "Basic realm=a") }
        });
        let [mut ours, _] = both(home.path(), &format!("{}/expiring:1", proxy.address), &files);
        assert!(rig::output(&mut ours).contains("kind: Deployment"));
    }
}

#[test]
fn a_block_is_obeyed_or_refused_as_by_skopeo() {
    let proxy = front("blocks");
    let image = format!("{}/blocks:1", proxy.address);
    let table = |text: &str| format!("[[registry]]\n{}\n", text.replace("HOST", &proxy.address));
    let [main, drop_in] = [".config/containers/registries.conf", ".config/containers/registries.conf.d/a.conf"];
    let [closed, open] = ["location = 'HOST'\nblocked = true", "location = 'HOST'"].map(table);
    for text in [
        table("location = 'https://HOST'\nblocked = true"),
        table("location = 'HOST/'\nBlocked = true"),
        table("Location = 'HOST'\nBLOCKED = true").replace("registry]", "Registry]"),
        table("blocked = true"),
        format!("{closed}{open}"),
        format!("[registries.block]\nregistries = ['http://{}']", proxy.address),
    ] {
        assert_verdict(&image, &[(main, text)], false);
    }
    assert_verdict(&image, &[(drop_in, closed.clone())], false);
    assert!(proxy.requests("/v2/blocks").is_empty());
    assert_verdict(&image, &[(main, closed), (drop_in, open)], true);
}

#[test]
fn a_proxy_that_cannot_be_read_is_not_gone_past() {
    let proxy = front("unproxied");
    let home = tempfile::tempdir().unwrap();
    let [mut ours, _] = both(home.path(), &format!("{}/unproxied:1", proxy.address), &[]);
    let said = String::from_utf8(ours.env("HTTP_PROXY", "http://ali:sesame@[").output().unwrap().stderr).unwrap();
    assert!(said.contains("HTTP_PROXY") && !said.contains("sesame") && proxy.requests("").is_empty(), "{said}");
}

#[test]
fn an_insecure_registry_that_has_answered_over_tls_is_never_asked_without() {
    let home = tempfile::tempdir().unwrap();
    let dir = home.path();
    Registry::at(&Distribution::start(dir, json!({})).address).push("own:1", &Image::of(&files()));
    let [certificate, key] = Authority::new("unknown").issue(dir, "server");
    let auth = json!({"htpasswd": {"realm": "test", "path": write(dir, "htpasswd", HTPASSWD)}});
    let registry =
        Distribution::start(dir, json!({"http": {"tls": {"certificate": certificate, "key": key}}, "auth": auth}));

    // A relay that notes how each connection begins. It drops the first, and all while it is `down`.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let connections: Arc<Mutex<Vec<(u8, TcpStream)>>> = Arc::default();
    let down = Arc::new(AtomicBool::new(false));
    let (seen, is_down, upstream) = (connections.clone(), down.clone(), registry.address.clone());
    std::thread::spawn(move || {
        for (number, mut client) in listener.incoming().flatten().enumerate() {
            let mut first = [0];
            client.read_exact(&mut first).unwrap();
            seen.lock().unwrap().push((first[0], client.try_clone().unwrap()));
            if number == 0 || is_down.load(SeqCst) {
                client.shutdown(Shutdown::Both).ok();
                continue;
            }
            let mut server = TcpStream::connect(&upstream).unwrap();
            server.write_all(&first).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let [mut from, mut to] = [from, to].map(|socket| socket.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    let conf = write(dir, "registries.conf", format!("[[registry]]\nlocation = '{address}'\ninsecure = true"));
    let puller = puller(&Options { registries_conf: Some(conf), ..Options::default() });
    log_in(&puller, &address, PASSWORD);
    let image = format!("{address}/own:1");
    assert_eq!(pull(&puller, &image), Ok(files()));
    down.store(true, SeqCst);
    connections.lock().unwrap().iter().for_each(|(_, socket)| _ = socket.shutdown(Shutdown::Both));
    assert!(pull(&puller, &image).is_err());
    down.store(false, SeqCst);
    assert_eq!(pull(&puller, &image), Ok(files()));
    // A TLS handshake begins with 22.
    assert!(connections.lock().unwrap().iter().all(|(first, _)| *first == 22));
}
