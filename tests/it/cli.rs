//! The command line without a cluster, and the examples in the docs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{self, Bundle, Catalog, output, ratline, write_files};

fn op(version: &str) -> Bundle {
    Bundle::sample("op", version)
}

/// A folder with the catalog in `catalog/`, and each bundle in `bundles/VERSION/`.
fn folder(bundles: impl Into<Catalog>) -> TempDir {
    let (folder, catalog): (_, Catalog) = (tempfile::tempdir().unwrap(), bundles.into());
    write_files(&folder.path().join("catalog"), &catalog.files("registry.test"));
    for bundle in &catalog.bundles {
        write_files(&folder.path().join("bundles").join(&bundle.version), &bundle.files());
    }
    folder
}

/// The exit code, stdout and stderr.
fn run(folder: &TempDir, line: &str) -> (i32, String, String) {
    let done = ratline().args(line.split(' ')).current_dir(folder.path()).output().unwrap();
    (done.status.code().unwrap(), String::from_utf8(done.stdout).unwrap(), String::from_utf8(done.stderr).unwrap())
}

#[track_caller]
fn json_of(folder: &TempDir, line: &str) -> Value {
    let (code, stdout, stderr) = run(folder, &format!("{line} -o json"));
    assert_eq!(code, 0, "{stderr}");
    serde_json::from_str(&stdout).unwrap()
}

fn every_edge() -> TempDir {
    folder([
        op("1.1.0").replaces("1.0.0"),
        op("1.2.0").skips(&["1.1.0"]),
        op("2.0.0").skip_range(">=1.2.0 <2.0.0"),
        op("3.0.0").replaces("2.0.0").channels(&["fast"]),
    ])
}

const PLAN: &str = "plan --catalog catalog --package op";

#[test]
fn plan_prints_its_steps_and_nothing_else() {
    let folder = every_edge();
    let step =
        |version: &str, edge: &str| json!({"bundle": format!("op.v{version}"), "version": version, "edge": edge});
    let plan = |flags: &str| json_of(&folder, &format!("{PLAN} {flags}"));
    assert_eq!(plan("--channel stable"), json!({"steps": [step("2.0.0", "install")]}));
    assert_eq!(plan("--installed 3.0.0"), json!({"steps": []}));
    assert_eq!(
        plan("--installed 1.0.0 --installed-bundle op.v1.0.0 --version <3 --channel stable --channel fast"),
        json!({"steps": [step("1.1.0", "replaces"), step("1.2.0", "skips"), step("2.0.0", "skipRange")]})
    );
    assert_eq!(
        plan("--installed-bundle op.v1.1.0 --approved-version 1.2.0"),
        json!({"steps": [step("1.2.0", "skips")]})
    );
    assert_eq!(
        plan("--installed 3.0.0 --version 1.1.0 --self-certified"),
        json!({"steps": [step("1.1.0", "install")]})
    );
    let yaml: Value = serde_yaml::from_str(&run(&folder, &format!("{PLAN} -o yaml")).1).unwrap();
    assert_eq!(yaml, json!({"steps": [step("3.0.0", "install")]}));
}

#[test]
fn a_failure_exits_1_with_the_reason_on_stderr() {
    let folder = every_edge();
    let rows = [
        (
            "plan --catalog catalog --package op --installed 2.0.0 --version 3 --channel stable",
            "select channel \"fast\"",
        ),
        ("plan --catalog catalog --package other", "no bundles found for package \"other\""),
        ("plan --catalog catalog --package op --version >>1", "version range \">>1\" is invalid"),
        ("plan --catalog catalog --package op --installed-bundle gone", "give its version with --installed"),
        ("plan --catalog nowhere --package op", "there is no folder nowhere"),
        ("plan --package op", "pass --catalog"),
        ("graph other --catalog catalog", "no selected catalog has this package"),
        ("search other --catalog catalog", "no package matches"),
        ("check bundles", "holds no package"),
        ("status", "cannot find a cluster"),
    ];
    for (line, reason) in rows {
        let (code, stdout, stderr) = run(&folder, line);
        assert!(code == 1 && stdout.is_empty() && stderr.contains(reason), "{line}: {code} {stdout} {stderr}");
    }
    assert_eq!(run(&folder, "plan --catalog catalog").0, 2);
}

#[test]
fn a_guess_at_the_installed_bundle_is_announced() {
    let (code, stdout, stderr) = run(&every_edge(), &format!("{PLAN} --installed 1.0.0"));
    assert!(code == 0 && stdout.contains("op.v1.1.0") && stderr.contains("taking it to be op.v1.0.0"), "{stderr}");
}

#[test]
fn of_two_catalogs_the_first_has_priority() {
    let folder = every_edge();
    write_files(&folder.path().join("old"), &Catalog::from([op("0.1.0")]).files("registry.test"));
    assert_eq!(json_of(&folder, "plan --package op --catalog old --catalog catalog")["steps"][0]["version"], "0.1.0");
    assert_eq!(json_of(&folder, "plan --package op --catalog catalog --catalog old")["steps"][0]["version"], "3.0.0");
}

#[test]
fn a_diff_shows_objects_rights_and_crd_findings_hop_by_hop() {
    let reads_secrets = |csv: &mut Value| {
        let rules = &mut csv["spec"]["install"]["spec"]["clusterPermissions"][0]["rules"];
        rules.as_array_mut().unwrap().push(json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}));
    };
    let folder = folder([
        op("1.0.0").config_map("old"),
        op("2.0.0").replaces("1.0.0").edit_csv(reads_secrets).crd_versions(&["v1", "v2"]),
        op("3.0.0").replaces("2.0.0").edit_csv(reads_secrets).crd_versions(&["v2"]),
        op("4.0.0").replaces("3.0.0").edit_csv(reads_secrets).crd_versions(&["v3"]),
    ]);
    let plan = json_of(&folder, &format!("{PLAN} --installed 1.0.0 --diff --bundles bundles -n ops"));
    let (first, second) = (&plan["steps"][0], &plan["steps"][1]);
    assert!(rig::items(&first["removed"]).contains(&json!({"kind": "ConfigMap", "namespace": "ops", "name": "old"})));
    let deployment = rig::items(&first["changed"]).iter().find(|it| it["kind"] == "Deployment").unwrap();
    assert!(rig::items(&deployment["fields"]).contains(&json!(".spec.template.spec.containers[0].image")));
    assert!(rig::items(&first["rbacGained"]).iter().any(|rule| rule["resources"] == json!(["secrets"])), "{first}");
    assert_eq!(second["rbacGained"], json!([]));
    // The first hop stops storing v1, but objects may still lie at it. The last leaves them no version to move to.
    assert!(second["crdFindings"].to_string().contains("first migrated to v2"), "{second}");
    let refused = |step: &Value| rig::items(&step["crdFindings"]).iter().any(|finding| finding["effect"] == "refused");
    assert_eq!([first, second, &plan["steps"][2]].map(refused), [false, false, true], "{plan}");
}

#[test]
fn images_are_listed_once_each_for_the_whole_path() {
    let helpers = |deployment: &mut Value| {
        let pod = &mut deployment["template"]["spec"];
        pod["initContainers"] = json!([{"name": "init", "image": "example.com/init:1"}]);
        pod["containers"][0]["args"] = json!(["--agent-image=example.com/agent:1"]);
        pod["containers"][0]["env"] = json!([{"name": "RELATED_IMAGE_DB", "value": "example.com/db:1"}]);
    };
    let related = |csv: &mut Value| csv["spec"]["relatedImages"] = json!([{"image": "example.com/backup:1"}]);
    let hops =
        [op("2.0.0").replaces("1.0.0").edit_csv(related), op("3.0.0").replaces("2.0.0").edit_deployment(helpers)];
    let mut expected: Vec<_> =
        ["agent:1", "backup:1", "db:1", "init:1", "op:2.0.0", "op:3.0.0"].map(|it| format!("example.com/{it}")).into();
    expected.extend(hops.iter().map(|bundle| format!("registry.test/{}", bundle.image_name())));
    let folder = folder([op("1.0.0")].into_iter().chain(hops));
    let (_, stdout, stderr) = run(&folder, &format!("{PLAN} --installed 1.0.0 --images --bundles bundles"));
    assert_eq!(stdout.lines().collect::<Vec<_>>(), expected, "{stderr}");
}

#[test]
fn check_fails_only_on_a_fault_that_strands_a_user() {
    let slip = folder([op("1.3.0-pre.stable").skip_range(">=1.0.0 <=99.0.0")]);
    let (code, stdout, _) = run(&slip, "check catalog");
    assert!(code == 0 && stdout.contains("\">=1.0.0 <=99.0.0\" of op.v1.3.0-pre.stable holds its own"), "{stdout}");
    assert_eq!(run(&slip, "check catalog --strict").0, 1);

    let broken = json!({"schema": "olm.channel", "package": "broken", "name": "a", "entries": 1}).to_string();
    let (code, stdout, _) =
        run(&folder(Catalog::from([op("1.0.0"), op("2.0.0")]).file("b.json", broken)), "check catalog -o json");
    let report: Value = serde_json::from_str(&stdout).unwrap();
    let faults: Vec<_> = rig::items(&report["findings"]).iter().map(|it| rig::text(&it["fault"])).collect();
    assert_eq!((code, faults), (1, vec!["malformed".to_owned(), "noWayToHead".to_owned()]));
}

#[test]
fn search_says_what_can_be_installed() {
    let described = |version: &str, mode: &str, services: Value| {
        let modes = json!([{"type": mode, "supported": true}]);
        let csv = json!({"displayName": "Widget Keeper", "installModes": modes, "apiServiceDefinitions": {"owned": services}});
        op(version).property("olm.csv.metadata", csv)
    };
    let folder = folder([
        op("1.0.0"),
        op("1.5.0").property("olm.bundle.object", json!({"data": STANDARD.encode(op("1.5.0").csv.to_string())})),
        op("2.0.0").property("olm.constraint", json!({"all": {"constraints": [{"cel": {"rule": "true"}}]}})),
        described("3.0.0", "NoSuchMode", json!(null)),
        described("4.0.0", "AllNamespaces", json!([{}])),
        described("5.0.0", "SingleNamespace", json!([])).property("olm.package.required", json!({"packageName": "db"})),
        Bundle::sample("other", "1.0.0"),
    ]);
    let expected = "\
        PACKAGE   VERSION   CHANNELS   INSTALLABLE\n\
        op        5.0.0     stable*    yes, needs watchNamespace, needs db\n\
        op        4.0.0     stable*    no, owns APIServices\n\
        op        3.0.0     stable*    no, has no supported install mode\n\
        op        2.0.0     stable*    no, has a CEL constraint\n\
        op        1.5.0     stable*    yes\n\
        op        1.0.0     stable*    unknown\n";
    assert_eq!(run(&folder, "search KEEPER --catalog catalog").1, expected);
    assert_eq!(rig::items(&json_of(&folder, "search --catalog catalog")["packages"]).len(), 2);
}

#[test]
fn hostile_names_stay_text() {
    let hostile = "a\"]-->x<b>`\\\x1b[2J\n\tclick";
    let mut bundle = op("2.0.0").channels(&[hostile]).skip_range(hostile);
    (bundle.name, bundle.entry["name"], bundle.entry["replaces"]) =
        (format!("{hostile}2"), json!(format!("{hostile}2")), json!(hostile));
    let folder = folder([bundle]);
    for line in [
        "graph op --catalog catalog",
        "search --catalog catalog",
        "check catalog",
        PLAN,
        &format!("{PLAN} --channel b"),
    ] {
        let (_, stdout, stderr) = run(&folder, line);
        let all = stdout + &stderr;
        assert!(all.contains("\\u{1b}[2J\\n\\tclick") && !all.contains(['\x1b', '\t']), "{line}: {all}");
    }
    let drawn = |format: &str| run(&folder, &format!("graph op --catalog catalog -o {format}")).1;
    assert!(
        drawn("mermaid").contains("n1[\"a#34;#93;--#62;x#60;b#62;#96;#92;#92;u#123;1b#125;#91;2J#92;n#92;tclick\"]\n")
    );
    assert!(drawn("dot").contains(r#"n1 [label="a\"]-->x<b>`\\\\u{1b}[2J\\n\\tclick"]"#));
}

#[test]
fn a_graph_marks_the_installed_version_and_its_path() {
    let graph = json_of(&every_edge(), "graph op --catalog catalog --installed 1.1.0 --version 2.0.0");
    let name = |at: &Value| rig::text(&graph["nodes"][at.as_u64().unwrap() as usize]["name"]);
    let on_path = rig::items(&graph["edges"]).iter().filter(|edge| edge["onPath"] == true);
    let hops: Vec<_> = on_path.map(|edge| format!("{} {}", name(&edge["from"]), name(&edge["to"]))).collect();
    assert_eq!(hops, ["op.v1.1.0 op.v1.2.0", "op.v1.2.0 op.v2.0.0"]);
    assert_eq!((&graph["nodes"][0]["installed"], rig::items(&graph["edges"]).len()), (&json!(true), 4));
}

#[test]
fn a_graph_shows_a_skip_range_that_holds_nothing_in_the_catalog() {
    let (_, stdout, _) = run(&folder([op("2.0.0").skip_range("<2.0.0")]), "graph op --catalog catalog");
    assert_eq!(stdout, "  VERSION   CHANNELS   FROM\n  2.0.0     stable     skipRange <2.0.0\n");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = every_edge();
    for line in [PLAN, "completion bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let done = ratline().args(line.split(' ')).current_dir(folder.path()).stdout(writer).output().unwrap();
        assert!(done.status.success() && done.stderr.is_empty(), "{done:?}");
    }
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(output(ratline().args(["completion", shell])).contains("installed-bundle"), "{shell}");
    }
}

#[test]
fn the_allocators_settings_are_in_the_binary() {
    let output = ratline().arg("--version").env("_RJEM_MALLOC_CONF", "confirm_conf:true").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("Set conf value: narenas:1"));
}

/// A command in a page, and the lines that the page says it prints.
struct Example {
    command: String,
    expected: Vec<String>,
}

/// The `console` blocks of all pages that follow `<!-- tested -->`.
fn blocks() -> Vec<Vec<Example>> {
    let pages = fs::read_dir(rig::root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut blocks = Vec::new();
    for page in pages.chain([rig::root().join("README.md")]).filter(|page| page.is_file()) {
        let text = String::from_utf8_lossy(&fs::read(page).unwrap()).into_owned();
        let pieces: Vec<&str> = text.split("```console\n").collect();
        for pair in pieces.windows(2) {
            let block = pair[1].split("```").next().unwrap();
            if !pair[0].trim_end().ends_with("<!-- tested -->") {
                continue;
            }
            let mut examples: Vec<Example> = Vec::new();
            for line in block.lines() {
                match (line.strip_prefix("$ "), examples.last_mut()) {
                    (Some(command), _) => examples.push(Example { command: command.to_owned(), expected: Vec::new() }),
                    (None, Some(last))
                        if last.expected.is_empty() && (line.starts_with('>') || last.command.ends_with('\\')) =>
                    {
                        last.command +=
                            &format!("\n{}", line.strip_prefix("> ").or(line.strip_prefix('>')).unwrap_or(line));
                    }
                    (None, last) => last.expect("a block opens with a command").expected.push(line.to_owned()),
                }
            }
            blocks.push(examples);
        }
    }
    blocks
}

/// A line of `...` stands for any lines.
fn fits(expected: &[String], lines: &[&str]) -> bool {
    match expected.split_first() {
        None => lines.is_empty(),
        Some((first, rest)) if first.trim() == "..." => (0..=lines.len()).any(|skip| fits(rest, &lines[skip..])),
        Some((first, rest)) => lines.first().is_some_and(|line| line.trim_end() == first) && fits(rest, &lines[1..]),
    }
}

/// Runs the examples in `folder`, and returns their commands.
fn run_examples(folder: &Path, blocks: Vec<Vec<Example>>) -> Vec<String> {
    fs::create_dir(folder.join("bin")).unwrap();
    symlink(rig::root().join("hack"), folder.join("hack")).unwrap();
    symlink(fs::canonicalize(ratline().get_program()).unwrap(), folder.join("bin/ratline")).unwrap();
    let path = format!("{}/bin:{}", folder.display(), std::env::var("PATH").unwrap());
    let mut wrong = String::new();
    for Example { command, expected } in blocks.iter().flatten() {
        let mut bash = Command::new("bash");
        bash.arg("-c").arg(format!("exec 2>&1\n{command}")).current_dir(folder).stdin(Stdio::null());
        bash.env("PATH", &path).env("KUBECONFIG", "/dev/null").env_remove("KUBERNETES_SERVICE_HOST");
        bash.env("RATLINE_CATALOG_CACHE_DIR", folder.join("cache"));
        let printed = String::from_utf8(bash.output().unwrap().stdout).unwrap();
        if !fits(expected, &printed.lines().collect::<Vec<_>>()) {
            wrong += &format!("\n$ {command}\n{printed}");
        }
    }
    assert!(wrong.is_empty(), "these examples now print something else:\n{wrong}");
    blocks.into_iter().flatten().map(|example| example.command).collect()
}

#[test]
fn the_examples_in_the_docs_print_what_they_show() {
    assert!(!run_examples(tempfile::tempdir().unwrap().path(), blocks()).is_empty());
}
