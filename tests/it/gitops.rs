//! A year in a git repository, as docs/gitops.md tells it, with the sample operator and real Jobs. The team uses only
//! git, ratline and kubectl.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::planning::{Ran, run};
use crate::rig::{self, Bundle, Image, Programs, items, output, text, until, with_flag};

struct Team<'a> {
    scene: &'a Programs,
    repository: PathBuf,
}

impl Team<'_> {
    fn git(&self, line: &str) -> String {
        let mut git = std::process::Command::new("git");
        git.args(["-c", "user.name=team", "-c", "user.email=team@example.com"]).env("GIT_CONFIG_GLOBAL", "/dev/null");
        output(git.current_dir(&self.repository).args(line.split(' ')))
    }

    /// As in CI, with no cluster.
    fn offline(&self, line: &str) -> Ran {
        let mut command = rig::ratline();
        command.current_dir(&self.repository);
        let ran = run(command, &format!("{line} --plain-http {}", self.scene.registry_proxy.address));
        assert_eq!(ran.code, 0, "{line}: {}{}", ran.stdout, ran.stderr);
        ran
    }

    fn edit(&self, from: &str, to: &str) {
        let file = self.repository.join("clusters/extension.yaml");
        let before = fs::read_to_string(&file).unwrap();
        assert!(before.contains(from), "{before}");
        fs::write(file, before.replacen(from, to, 1)).unwrap();
    }

    /// Returns the pull request's comment.
    fn review(&self) -> String {
        self.git("worktree add --detach base HEAD");
        let comment = self.offline("plan -f clusters --base base/clusters -o markdown").stdout;
        self.git("worktree remove base");
        comment
    }

    fn merge(&self) {
        self.git("add clusters");
        self.git("commit --quiet --message change");
        self.scene.kubectl(&["apply", "--server-side", "-f", &self.repository.join("clusters").to_string_lossy()]);
    }

    /// The publisher's catalog now ends with these releases, and the week's pull request is opened.
    fn update(&self, releases: &[Bundle]) -> String {
        let digest = self.scene.push(releases.to_vec());
        // The catalog would be polled within a minute.
        let catalog = self.repository.join("clusters/catalog.yaml");
        fs::write(
            catalog,
            serde_yaml::to_string(&self.scene.catalog_manifest(&self.scene.name, &digest, json!({}))).unwrap(),
        )
        .unwrap();
        self.offline("update -f clusters --lock");
        self.review()
    }

    fn status(&self) -> Value {
        run(self.scene.ratline(), &format!("status {} --images -o json", self.scene.name)).json()
    }

    fn let_hooks_work(&self, verb: &str) {
        let name = &self.scene.name;
        let rules = json!([
            {"apiGroups": [format!("{name}.example.com")], "resources": ["widgets"], "verbs": ["list"]},
            {"apiGroups": [""], "resources": ["configmaps"], "verbs": [verb, "patch"]},
        ]);
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"namespace": name, "name": "hooks"}, "rules": rules});
        fs::write(self.repository.join("clusters/hooks.json"), role.to_string()).unwrap();
    }
}

#[test]
fn a_year_of_updates_reviews_backups_a_way_down_and_an_audit() {
    let scene = Programs::shared();
    let name = &scene.name;
    let mut releases = scene.releases(&["1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0"]);
    releases[2] = releases[2].clone().edit_csv(|csv| {
        let rules = csv["spec"]["install"]["spec"]["permissions"][0]["rules"].as_array_mut().unwrap();
        rules.push(json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}));
    });
    releases[4] = with_flag(releases[4].clone(), "--breaks-widgets");
    let team = Team { scene: &scene, repository: scene.dir.join(scene.named("git")) };
    fs::create_dir_all(team.repository.join("clusters")).unwrap();
    team.git("init --quiet");
    team.git("commit --quiet --allow-empty --message start");

    // The install.
    for (cron_job, hook) in [("backup", "backup"), ("smoke", "smoke-test")] {
        let args =
            [format!("--hook={hook}"), format!("--group={name}.example.com"), "--release=$(RATLINE_TO_VERSION)".into()];
        scene.cron_job(name, cron_job, json!({"image": "widget-operator:hook", "args": args}));
    }
    scene.kubectl(&[
        "-n",
        name,
        "create",
        "rolebinding",
        "hooks",
        "--role=hooks",
        &format!("--serviceaccount={name}:default"),
    ]);
    team.let_hooks_work("create");
    let extension = format!(
        "apiVersion: olm.operatorframework.io/v1\nkind: ClusterExtension\nmetadata: {{name: {name}, labels: {{scene: {name}}}}}\nspec:\n  \
         namespace: {name}\n  source:\n    sourceType: Catalog\n    catalog:\n      packageName: {name}\n      \
         selector: {{matchLabels: {{scene: {name}}}}}\n      version: '1.0.0'  # raised every week\n  upgrade:\n    \
         operands: [{{kind: Widget}}]\n    hooks: {{before: backup, after: smoke}}\n"
    );
    fs::write(team.repository.join("clusters/extension.yaml"), extension).unwrap();
    let catalog = scene.catalog_manifest(name, &scene.push(releases[..1].to_vec()), json!({}));
    fs::write(team.repository.join("clusters/catalog.yaml"), serde_yaml::to_string(&catalog).unwrap()).unwrap();
    let extension = rig::Extension::follow(&scene.cluster, name);
    team.merge();
    extension.reaches("1.0.0");
    scene.ready_widget(name, "orders", json!({"size": 7}));

    // The first week.
    let comment = team.update(&releases[..2]);
    assert!(comment.contains("`1.0.0` to `1.1.0`") && comment.contains("widget-operator:1.1.0"), "{comment}");
    assert!(
        comment.contains("**Rights gained:** none")
            && team.git("diff").contains("+      version: '1.1.0'  # raised every week")
    );
    team.merge();
    extension.reaches("1.1.0");
    assert!(
        text(&scene.object("ConfigMap", &scene.within("backup-1.0.0-1.1.0"))["data"]["orders"]).contains(r#""size":7"#)
    );

    // The second: the backup fails, and holds the hop until its Job is deleted.
    let comment = team.update(&releases[..3]);
    assert!(comment.split("**Rights gained**").nth(1).unwrap().contains("secrets"), "{comment}");
    team.let_hooks_work("get");
    team.merge();
    let why = extension.shows("UpgradeAvailable", "True/HookFailed");
    extension.shows("Stalled", "True");
    assert_eq!((scene.deployed().unwrap().as_str(), &team.status()["stuck"]["waiting"]), ("1.1.0", &json!(false)));
    team.let_hooks_work("create");
    team.merge();
    let job = why.split(' ').find_map(|word| word.strip_prefix(&scene.within(""))).unwrap();
    scene.kubectl(&["-n", name, "delete", "job", job]);
    extension.reaches("1.2.0");

    // The third: the tag moves between the review and the merge.
    team.update(&releases[..4]);
    let moved = releases[3].clone().config_map("moved");
    let other = scene.registry.push(&scene.within(&moved.image_name()), &Image::of(&moved.files()));
    team.merge();
    extension.reaches("1.3.0");
    assert!(!scene.exists("ConfigMap", &scene.within("moved")));
    assert_eq!(scene.migrations("orders"), ["1.0.0", "1.1.0", "1.2.0", "1.3.0"]);

    // A bad version, and the way down.
    team.edit("operands: [{kind: Widget}]\n    hooks: {before: backup, after: smoke}", "hooks: {before: backup}");
    team.update(&releases);
    team.merge();
    extension.reaches("1.4.0");
    let is_ready = || {
        scene.object(&scene.widget_kind("v1"), &scene.within("orders"))["status"]["conditions"][0]["status"] == "True"
    };
    until("the Widget to break", || !is_ready());
    team.edit("version: '1.4.0'", "version: '1.3.0'");
    team.edit("    hooks:", "    allowDowngradeTo: 1.3.0\n    hooks:");
    assert!(team.review().contains("`1.4.0` to `1.3.0`"));
    team.merge();
    extension.reaches("1.3.0");
    until("the Widget to recover", is_ready);

    // The audit, after more edits of the config than the history keeps.
    for level in 0..11 {
        extension.edit(crate::bundles::inline(
            json!({"ignore": [{"target": {"kind": "Service"}, "paths": [format!("/spec/a{level}")]}]}),
        ));
        extension.reaches("1.3.0");
    }
    let status = team.status();
    let hops = Vec::from_iter(items(&status["history"]).iter().filter(|step| step["kind"] != "Reconfigure"));
    let told = Vec::from_iter(hops.iter().map(|step| ["kind", "from", "version"].map(|it| text(&step[it])).join(" ")));
    let upgrades = (0..4).map(|minor| format!("Upgrade 1.{minor}.0 1.{}.0", minor + 1));
    assert_eq!(
        told,
        Vec::from_iter(
            ["Install  1.0.0".to_owned()].into_iter().chain(upgrades).chain(["Downgrade 1.4.0 1.3.0".into()])
        )
    );
    assert!(hops.iter().all(|step| text(&step["digest"]).starts_with("sha256:") && step["digest"] != other));
    until("only the old image to run", || team.status()["images"] == json!(["widget-operator:1.3.0"]));
}

#[test]
fn status_shows_all_clusters_and_one_that_is_unreachable_is_a_row() {
    let scene = rig::Scene::shared();
    let monitor = json!({"apiVersion": "monitoring.coreos.com/v1", "kind": "PodMonitor", "metadata": {"name": "m"}});
    scene.publish([scene.bundle("1.0.0").manifest(monitor), scene.bundle("1.1.0").replaces("1.0.0")]);
    let extension = scene.install_at("1.0.0");
    extension.edit(json!({"source": {"catalog": {"version": null}}, "upgrade": {"approval": "Manual"}}));
    extension.shows("UpgradeAvailable", "True/AwaitingApproval");

    let mut config: Value = serde_yaml::from_slice(&fs::read(scene.kubeconfig()).unwrap()).unwrap();
    let context = config["contexts"][0]["context"].take();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut gone = config["clusters"][0].clone();
    rig::merge(&mut gone, json!({"name": "gone", "cluster": {"server": format!("https://{closed}")}}));
    config["clusters"].as_array_mut().unwrap().push(gone);
    config["contexts"] = json!([{"name": "prod", "context": context}, {"name": "lab", "context": {"cluster": "gone", "user": context["user"]}}]);
    let status = |flags: &str| {
        run(
            rig::ratline(),
            &format!("status --kubeconfig {} {flags}", crate::planning::save(&scene, std::slice::from_ref(&config))),
        )
    };

    let ran = status("--all-contexts --images");
    let has_row = |words: &[&str]| ran.stdout.lines().any(|row| words.iter().all(|word| row.contains(word)));
    assert!(ran.code == 0 && has_row(&["lab ", "Unreachable"]), "{}{}", ran.stdout, ran.stderr);
    assert!(has_row(&["prod ", &format!("example.com/{}:1.0.0", scene.name)]), "{}", ran.stdout);
    assert!(has_row(&[&format!("{} in prod is waiting:", scene.name)]) && has_row(&["kubectl --context 'prod' patch"]));
    assert_eq!(status("--context prod --context lab --strict").code, 1);
}
