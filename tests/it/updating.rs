//! Versions that live in git: raising them, locking their content, and going back down.

use std::fs;

use serde_json::{Value, json};

use crate::planning::{Ran, run};
use crate::rig::{self, Bundle, Catalog, Image, Scene, text};

fn extension(name: &str, filter: &str, more: &str) -> String {
    format!(
        "apiVersion: olm.operatorframework.io/v1\nkind: ClusterExtension\nmetadata: {{name: {name}}}  # since 1.0.0\nspec:\n  \
         namespace: db\n  source:\n    sourceType: Catalog\n    catalog:\n      packageName: db\n      {filter}\n  {more}\n"
    )
}

#[test]
fn update_raises_pins_and_approvals_and_names_what_it_cannot_judge() {
    let dir = tempfile::tempdir().unwrap();
    let mut bundles = Bundle::chain("db", &["1.0.0", "1.1.0", "1.2.0"]);
    bundles.extend([
        Bundle::sample("db", "2.0.0").skip_range("<2.0.0").channels(&["preview"]),
        Bundle::sample("db", "3.0.0"),
    ]);
    rig::write_files(&dir.path().join("catalog"), &Catalog::from(bundles).files("example.com"));
    let git = |pinned: &str, approved: &str| {
        let approval = format!("upgrade: {{approvedVersion: {approved}}}");
        rig::Files::from(
            [
                ("pinned.yaml", extension("a", &format!("version: '{pinned}'"), "").replace('\n', "\r\n")),
                ("more/both.yaml", extension("b", "version: <1.2", &approval) + "---\n" + &extension("c", "", "")),
                (
                    "patch.yaml",
                    "apiVersion: olm.operatorframework.io/v1\nkind: ClusterExtension\nmetadata: {name: a}\n".to_owned(),
                ),
                ("template.yaml", extension("d", "version: {{ .Values.version }}", "")),
            ]
            .map(|(path, content)| (path.to_owned(), content.into_bytes())),
        )
    };
    rig::write_files(&dir.path().join("git"), &git("1.0.0", "1.0.0"));
    let update = |flags: &str| -> Ran {
        let mut command = rig::ratline();
        command.current_dir(dir.path());
        run(command, &format!("update --catalog catalog -f {flags}"))
    };
    let files = || rig::read_files(&dir.path().join("git"));

    for refused in ["git --to 3.0.0", "git --to 0.9.0", "git --to 1.2.0", "git --package other"] {
        assert_eq!((update(refused).code, files() == git("1.0.0", "1.0.0")), (1, true), "{refused}");
    }
    assert_eq!((update("git/pinned.yaml --to 1.1.0").code, files() == git("1.1.0", "1.0.0")), (0, true));
    for _ in 0..2 {
        let ran = update("git");
        assert!(ran.code == 0 && files() == git("1.2.0", "1.1.0"), "{}{}", ran.stdout, ran.stderr);
        assert!(["git/patch.yaml", "git/template.yaml"].iter().all(|file| ran.stderr.contains(file)), "{}", ran.stderr);
    }
}

#[test]
fn a_locked_hop_ignores_a_moved_tag_and_a_downgrade_keeps_the_data() {
    let scene = Scene::shared();
    let wider = json!({"size": {"type": "integer"}, "colour": {"type": "string"}, "shape": {"type": "string"}});
    let mut bundles = scene.chain(&["1.0.0", "1.1.0", "1.2.0"]);
    bundles[2] = bundles[2].clone().spec_schema(wider);
    scene.publish(bundles.clone());
    let installed = scene.install_at("1.0.0");
    let file = scene.dir.join(format!("{}.yaml", scene.name));
    let manifest =
        scene.extension_manifest(&scene.name, &scene.name, json!({"source": {"catalog": {"version": "1.0.0"}}}));
    fs::write(&file, serde_yaml::to_string(&manifest).unwrap()).unwrap();
    let ran = run(
        scene.ratline(),
        &format!("update -f {} --lock --plain-http {}", file.display(), scene.registry_proxy.address),
    );
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    let updated: Value = serde_yaml::from_slice(&fs::read(&file).unwrap()).unwrap();
    let digests = &updated["spec"]["source"]["catalog"]["digests"];
    assert_eq!(Vec::from_iter(digests.as_object().unwrap().keys()), ["1.1.0", "1.2.0"]);

    let moved = bundles[2].clone().config_map("moved");
    let other = scene.registry.push(&scene.within(&moved.image_name()), &Image::of(&moved.files()));
    scene.apply(&updated);
    installed.reaches("1.2.0");
    assert!(text(&installed.status()["install"]["image"]).ends_with(&text(&digests["1.2.0"])));
    installed.edit(json!({"source": {"catalog": {"digests": {"1.2.0": other}}}}));
    assert!(installed.says("Progressing", "it is not replaced").is("True/Succeeded"));
    assert!(installed.owned("ConfigMap").is_empty());

    scene.widget("v1", "a", json!({"shape": "round"}));
    installed.pin("1.0.0");
    assert!(installed.shows("Stalled", "True").contains("allowDowngradeTo to 1.0.0"));
    installed.edit(json!({"upgrade": {"allowDowngradeTo": "1.0.0"}}));
    installed.reaches("1.0.0");
    assert_eq!(scene.object(&scene.widget_kind("v1"), &scene.within("a"))["spec"]["shape"], "round");
    assert_eq!(installed.history(), ["1.0.0", "1.1.0", "1.2.0", "1.0.0"]);

    bundles[1].image = Some(format!("{}/bundle@{other}", scene.image_prefix()));
    scene.publish(bundles);
    installed.pin("1.1.0");
    assert!(installed.shows("Stalled", "True").contains(&format!("the catalog names the digest {other}")));
    assert_eq!(scene.deployed().unwrap(), "1.0.0");
}
