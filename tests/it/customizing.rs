//! Patches, ignored fields and windows, on the real API server.

mod corpus {
    use serde_json::json;

    use crate::rig::{Bundle, Scene, corpus, items, output, ratline};

    #[test]
    fn a_search_for_postgres_finds_cloudnative_pg_by_its_keywords() {
        let bundle = Bundle::from_dir(&corpus::dir("chains").join("cloudnative-pg/1.27.1"));
        let csv = Bundle::csv_in(&bundle.files());
        let named = Bundle::sample("zalando-postgres", "1.0.0");
        let mentions =
            Bundle::sample("backups", "1.0.0").property("olm.csv.metadata", json!({"description": "For Postgres"}));
        let bundles = vec![
            bundle.property("olm.csv.metadata", csv["spec"].clone()),
            named,
            mentions,
            Bundle::sample("other", "1.0.0"),
        ];
        let dir = tempfile::tempdir().unwrap();
        crate::rig::write_files(dir.path(), &crate::rig::Catalog::from(bundles).files("example.com"));
        let table = output(ratline().args(["search", "postgres", "--catalog"]).arg(dir.path()));
        let found = Vec::from_iter(table.lines().skip(1).filter_map(|row| row.split(' ').next()));
        assert_eq!(found, ["zalando-postgres", "cloudnative-pg", "backups"]);
        let typo = ratline().args(["search", "cloudnativ-pg", "--catalog"]).arg(dir.path()).output().unwrap();
        assert!(String::from_utf8_lossy(&typo.stderr).contains("did you mean \"cloudnative-pg\"?"));
    }

    #[test]
    fn cert_manager_keeps_an_argument_and_three_webhook_replicas_over_six_versions() {
        let scene = Scene::private();
        let folders = corpus::folders(&corpus::dir("chains").join("cert-manager"));
        let mut bundles = Vec::from_iter(folders.iter().map(|dir| Bundle::from_dir(dir)));
        for at in 1..bundles.len() {
            bundles[at].entry = json!({"name": bundles[at].name, "replaces": bundles[at - 1].name});
        }
        let versions = Vec::from_iter(bundles.iter().map(|bundle| bundle.version.clone()));
        scene.publish(bundles);
        let patches = json!([
            {"target": {"kind": "Deployment", "name": "cert-manager"},
             "patch": "- {op: add, path: /spec/template/spec/containers/0/args/-, value: --enable-gateway-api}"},
            {"patch": "{kind: Deployment, metadata: {name: cert-manager-webhook}, spec: {replicas: 3}}"},
        ]);
        let config = json!({"configType": "Inline", "inline": {"patches": patches}});
        let spec = json!({"source": {"catalog": {"version": versions[0]}}, "config": config});
        let extension = scene.install_as(&scene.name, "cert-manager", spec);
        for version in &versions {
            extension.pin(version);
            extension.reaches(version);
            let spec = |name: &str| scene.object("Deployment", &scene.within(name))["spec"].take();
            let container = spec("cert-manager")["template"]["spec"]["containers"][0].take();
            assert_eq!(items(&container["args"]).last().unwrap(), "--enable-gateway-api", "{version}");
            assert_eq!(
                [&spec("cert-manager-webhook")["replicas"], &spec("cert-manager-cainjector")["replicas"]],
                [3, 1]
            );
        }
        assert_eq!((extension.history(), 6), (versions.clone(), versions.len()));
    }
}
