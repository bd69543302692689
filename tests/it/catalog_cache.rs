//! Commands pull a catalog image once, and the cache never changes an answer.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::json;
use tempfile::TempDir;

use crate::rig::signing::{Cosign, policy};
use crate::rig::{self, Bundle, Catalog, Cluster, Fault, Image, Proxy, Scene, output};

/// A user with an empty home, who reaches the shared registry through a proxy of their own.
struct User {
    home: TempDir,
    proxy: Proxy,
    repository: String,
}

impl User {
    fn new() -> Self {
        let proxy = Proxy::to(&format!("http://{}", Cluster::shared().registry.address));
        Self { home: tempfile::tempdir().unwrap(), proxy, repository: format!("cached-{}", fastrand::u32(..)) }
    }

    /// Points `tag` at a catalog that has this one version of `op`, and returns the digest.
    fn push(&self, tag: &str, version: &str) -> String {
        let bundle = Bundle::sample("op", version).property("olm.csv.metadata", json!({"keywords": ["gizmo"]}));
        let broken = json!({"schema": "olm.channel", "package": "broken", "name": "a", "entries": 1});
        let files = Catalog::from([bundle]).file("broken.json", broken.to_string()).files("registry.test");
        Cluster::shared().registry.push(&format!("{}:{tag}", self.repository), &Image::catalog(&files))
    }

    /// `line` is followed by the image.
    fn command(&self, line: &str, tag: &str) -> Command {
        let mut command = rig::ratline();
        command.args(line.split(' ')).arg(format!("{}/{}:{tag}", self.proxy.address, self.repository));
        command.args(["--plain-http", &self.proxy.address]).env("HOME", self.home.path());
        for variable in ["XDG_CACHE_HOME", "RATLINE_CATALOG_CACHE_DIR", "RATLINE_CATALOG_CACHE_BYTES"] {
            command.env_remove(variable);
        }
        command
    }

    fn search(&self, tag: &str) -> Command {
        self.command("search gizmo --catalog", tag)
    }

    fn blob_path(&self) -> String {
        format!("/v2/{}/blobs/", self.repository)
    }

    /// Whether the command downloads anything. It must succeed in silence, and find `version`.
    #[track_caller]
    fn downloads(&self, command: &mut Command, version: &str) -> bool {
        let before = self.proxy.requests(&self.blob_path()).len();
        let done = command.output().unwrap();
        let has_found = String::from_utf8_lossy(&done.stdout).contains(version);
        assert!(done.status.success() && done.stderr.is_empty() && has_found, "{done:?}");
        self.proxy.requests(&self.blob_path()).len() > before
    }

    fn cache(&self) -> PathBuf {
        self.home.path().join(".cache/ratline/catalog-images")
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.cache().join(rig::read_files(&self.cache()).keys().find(|name| name.ends_with(extension)).unwrap())
    }

    fn cached_bytes(&self) -> usize {
        rig::read_files(&self.cache()).values().map(Vec::len).sum()
    }
}

#[track_caller]
fn refusal(command: &mut Command) -> String {
    let done = command.output().unwrap();
    assert!(done.status.code() == Some(1) && done.stdout.is_empty(), "{done:?}");
    String::from_utf8(done.stderr).unwrap()
}

#[test]
fn every_command_answers_from_the_cache_as_it_does_without() {
    let user = User::new();
    user.push("a", "1.0.0");
    let lines = [
        "search gizmo --catalog",
        "search -o json --catalog",
        "search nothing --catalog",
        "plan --package op --catalog",
        "graph op --catalog",
        "install op -n op --export --catalog",
        "check",
    ];
    let uncached = lines.map(|line| user.command(line, "a").arg("--catalog-cache-bytes=0").output().unwrap());
    assert!(!user.home.path().join(".cache").exists());
    assert!(user.downloads(&mut user.search("a"), "1.0.0"));
    user.proxy.inject(&user.blob_path(), |_| Fault::Status(500));
    assert_eq!(lines.map(|line| user.command(line, "a").output().unwrap()), uncached);
    assert_eq!(user.cache().metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_clusters_catalog_is_cached_too() {
    let (scene, folder) = (Scene::shared(), tempfile::tempdir().unwrap());
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]));
    scene.install_at("1.0.0");
    let blobs = || scene.pulls().iter().filter(|request| request.path.contains("/catalog/blobs/")).count();
    let downloads = || {
        let (before, mut graph) = (blobs(), scene.ratline());
        graph.args(["graph", &scene.name, "-e", &scene.name, "--plain-http", &scene.registry_proxy.address]);
        graph.env("RATLINE_CATALOG_CACHE_DIR", folder.path()).env_remove("RATLINE_CATALOG_CACHE_BYTES");
        assert!(output(&mut graph).contains("1.1.0"));
        blobs() > before
    };
    assert_eq!([downloads(), downloads()], [true, false]);
}

#[test]
fn a_tag_that_has_moved_is_followed() {
    let user = User::new();
    for (version, is_new) in [("1.0.0", true), ("2.0.0", true), ("1.0.0", false)] {
        user.push("a", version);
        assert_eq!(user.downloads(&mut user.search("a"), version), is_new, "{version}");
    }
}

#[test]
fn the_policy_the_credentials_and_the_limits_apply_to_a_cached_catalog() {
    let (user, cosign) = (User::new(), Cosign::generate());
    let digest = user.push("a", "1.0.0");
    let by_digest = format!("a@{digest}");
    assert!(user.downloads(&mut user.search(&by_digest), "1.0.0"));
    assert!(refusal(user.search("a").arg("--max-unpacked-bytes=100")).contains("raise --max-unpacked-bytes"));

    user.proxy.inject("", |_| Fault::Status(403));
    assert!(refusal(&mut user.search(&by_digest)).contains("unauthorized"));
    user.proxy.heal("");

    let settings = user.home.path().join(".config/containers");
    let attachments = "default-docker: {use-sigstore-attachments: true}";
    rig::write_files(&settings, &[("registries.d/a.yaml".to_owned(), attachments.into())].into());
    for (requirement, words) in [(json!({"type": "reject"}), "rejects it"), (cosign.requirement(), "refused by")] {
        fs::write(settings.join("policy.json"), policy(&[&requirement])).unwrap();
        assert!(refusal(&mut user.search(&by_digest)).contains(words));
    }
}

#[test]
fn the_catalog_that_was_used_longest_ago_makes_room() {
    let user = User::new();
    let versions = ["1.0.0", "2.0.0", "3.0.0"];
    versions.iter().for_each(|version| _ = user.push(version, version));
    assert!(user.downloads(&mut user.search("1.0.0"), "1.0.0"));
    let room = user.cached_bytes() * 5 / 2;
    // What another version has left is the oldest, and takes more room than there is beside two catalogs.
    let foreign = user.cache().join("0123.another-layout");
    fs::write(&foreign, vec![0; room / 2]).unwrap();
    fs::File::open(&foreign).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    for (which, downloads) in [(1, true), (0, false), (2, true), (0, false), (2, false), (1, true), (2, false)] {
        let mut search = user.search(versions[which]);
        search.env("RATLINE_CATALOG_CACHE_BYTES", room.to_string());
        assert_eq!(user.downloads(&mut search, versions[which]), downloads, "{which}");
        assert!(user.cached_bytes() <= room && !foreign.exists());
    }

    let huge = format!("4.0.0-{}", "x".repeat(room));
    user.push("huge", &huge);
    assert!(user.downloads(user.search("huge").arg(format!("--catalog-cache-bytes={room}")), &huge));
    assert!(user.cached_bytes() <= room && !user.downloads(&mut user.search("2.0.0"), "2.0.0"));
}

#[test]
fn a_damaged_file_is_made_again() {
    let user = User::new();
    user.push("a", "1.0.0");
    assert!(user.downloads(&mut user.search("a"), "1.0.0"));
    type Damage = fn(&[u8]) -> Vec<u8>;
    let damages: [Damage; 3] = [
        |bytes| bytes.iter().map(|byte| if *byte == b'1' { b'7' } else { *byte }).collect(),
        |bytes| bytes[..bytes.len() / 2].to_vec(),
        |_| Vec::new(),
    ];
    for extension in [".catalog", ".checked", ".search"] {
        for damage in damages {
            let file = user.file(extension);
            fs::write(&file, damage(&fs::read(&file).unwrap())).unwrap();
            assert_eq!(user.downloads(&mut user.search("a"), "1.0.0"), extension == ".catalog", "{extension}");
            assert!(!user.downloads(&mut user.command("plan --package op --catalog", "a"), "1.0.0"));
        }
    }
}

#[test]
fn commands_share_the_cache_and_clear_away_what_a_killed_one_leaves() {
    let user = User::new();
    user.push("a", "1.0.0");
    let unfinished = || fs::read_dir(user.cache().join("unpacking")).map_or(0, Iterator::count);
    // The first blob is the image's config, and the second its layer.
    let mut faults = vec![Fault::Stall, Fault::None];
    user.proxy.inject(&user.blob_path(), move |_| faults.pop().unwrap_or(Fault::None));
    let mut stalled = user.search("a").arg("--pull-stall-seconds=600").spawn().unwrap();
    rig::until("the pull to stall", || user.proxy.requests(&user.blob_path()).len() == 2);

    let others = [(); 4].map(|()| user.search("a").stdout(Stdio::piped()).spawn().unwrap());
    let others = others.map(|other| other.wait_with_output().unwrap());
    let left_alone = unfinished();
    stalled.kill().and_then(|()| stalled.wait()).unwrap();
    assert!(others.iter().all(|done| done.status.success() && done.stdout == others[0].stdout), "{others:?}");
    assert_eq!((left_alone, unfinished()), (1, 1));
    assert!(!user.downloads(&mut user.search("a"), "1.0.0"));
    assert_eq!(unfinished(), 0);
}

#[test]
fn without_a_folder_of_its_own_a_command_works_uncached() {
    let user = User::new();
    user.push("a", "1.0.0");
    let missing = user.home.path().join("missing");
    assert!(user.downloads(user.search("a").env("HOME", &missing), "1.0.0") && !missing.exists());
    assert!(user.downloads(user.search("a").env("XDG_CACHE_HOME", "/dev/null"), "1.0.0"));
    assert!(!user.cache().exists());
    let warning = |command: &mut Command| {
        let done = command.output().unwrap();
        assert!(done.status.success(), "{done:?}");
        String::from_utf8(done.stderr).unwrap()
    };
    assert!(warning(user.search("a").arg("--catalog-cache-dir=/dev/null")).contains("cannot keep catalogs in"));

    // A file in the way stands for a full disk.
    fs::create_dir_all(user.cache()).unwrap();
    fs::set_permissions(user.cache(), Permissions::from_mode(0o700)).unwrap();
    fs::write(user.cache().join("unpacking"), "").unwrap();
    assert!(warning(&mut user.search("a")).contains("going without it"));
    fs::remove_file(user.cache().join("unpacking")).unwrap();

    assert!(user.downloads(&mut user.search("a"), "1.0.0"));
    fs::set_permissions(user.cache(), Permissions::from_mode(0o777)).unwrap();
    assert!(user.downloads(&mut user.search("a"), "1.0.0"));
}
