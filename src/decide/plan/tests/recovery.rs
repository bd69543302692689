//! What becomes of a record that cannot be trusted, or that an earlier release wrote.

use serde_json::{Value, json};

use super::world::{World, merge};
use crate::decide::api::{ClusterExtensionSpec, InstallStatus};
use crate::decide::base::object::ObjectKey;
use crate::decide::plan::recovery::*;
use crate::decide::record::tests::installed;
use crate::decide::record::{Record, Unreadable};

fn spec(catalog: Value) -> ClusterExtensionSpec {
    let mut spec = json!({"namespace": "ops", "source": {"sourceType": "Catalog", "catalog": {"packageName": "db"}}});
    merge(&mut spec["source"]["catalog"], &catalog);
    serde_json::from_value(spec).unwrap()
}

/// What is done, given the stored record, the version in the status and that of the Deployment.
fn outcome(
    spec: &ClusterExtensionSpec,
    stored: Option<Result<Record, Unreadable>>,
    versions: [Option<&str>; 2],
) -> String {
    let found = stored.map(|record| Found {
        version: "7".into(),
        record,
        consistent: true,
        package: Some("db".into()),
        receipt: None,
    });
    let reported = versions[0].map(|version| {
        let release = installed(version).installed.unwrap();
        InstallStatus { bundle: release.id(), image: Some(release.image), watch_namespace: None }
    });
    let deployments =
        Vec::from_iter(versions[1].map(|it| (ObjectKey::new("apps", "Deployment", "ops", "db"), it.parse().ok())));
    let secret = ObjectKey::new("", "Secret", "system", "record");
    match recover(
        found.as_ref(),
        &Evidence { secret, spec, reported: reported.as_ref(), reported_files: None, deployments },
    ) {
        Ok(Recovery::Use(record)) => format!("use {:?}", record.running().map(|it| it.version.to_string())),
        Ok(Recovery::Rewrite(_)) => "rewrite".into(),
        Ok(Recovery::Rebuild(record, _)) => format!("rebuild {}", record.installed.unwrap().version),
        Ok(Recovery::InstallOver(record)) => format!("install over {}", record.unpruned_versions.len()),
        Err(problem) => format!("stop {:?}", Vec::from_iter(problem.ways_out.iter().map(|way| &way.to))),
    }
}

#[test]
fn a_record_is_used_rebuilt_or_stopped_at_by_what_the_cluster_shows() {
    let (plain, certified) =
        (spec(json!({})), spec(json!({"version": "1.2.0", "upgradeConstraintPolicy": "SelfCertified"})));
    let record = || Some(Ok(installed("1.1.0").migrated(&plain)));
    let damaged = || Some(Err(Unreadable::Damaged("cut".into())));
    let (old, new) = (Some("1.1.0"), Some("1.2.0"));
    let stop = r#"stop ["go on from 1.2.0"]"#;
    for (spec, stored, versions, expected) in [
        (&plain, None, [None, None], "use None"),
        (&plain, record(), [old, old], "use Some(\"1.1.0\")"),
        (&plain, Some(Ok(Record { format: 1, ..installed("1.1.0") })), [old, old], "rewrite"),
        (&plain, None, [old, old], "rebuild 1.1.0"),
        (&plain, damaged(), [old, None], "rebuild 1.1.0"),
        (&plain, damaged(), [None, None], "stop []"),
        (&plain, None, [None, new], stop),
        (&plain, None, [old, new], stop),
        (&plain, record(), [old, new], stop),
        (&plain, record(), [new, None], stop),
        (&certified, record(), [old, new], "install over 2"),
        (&certified, Some(Err(Unreadable::Newer(9))), [old, old], "stop []"),
        (&certified, Some(Ok(Record { package: "other".into(), ..installed("1.1.0") })), [None, None], "stop []"),
    ] {
        assert_eq!(outcome(spec, stored, versions), expected, "{versions:?}");
    }
}

#[test]
fn a_rebuilt_record_keeps_the_scope_that_the_operator_has() {
    let config = |inline: Value, watched: &str| {
        let mut world = World::new(&["stable: 1.0.0"]);
        config_for_scope(&world.edit(super::world::config(inline)).spec, watched).unwrap()
    };
    assert_eq!(config(json!({"watchNamespace": "new"}), ""), json!({"watchNamespace": ""}));
    assert_eq!(config(json!({"watchNamespace": "new"}), "a,b"), json!({"watchNamespaces": ["a", "b"]}));
    assert_eq!(config(json!({"watchNamespaces": ["b", "a"]}), "a,b"), json!({"watchNamespaces": ["b", "a"]}));
    assert_eq!(config(json!({"deploymentConfig": {}}), "a"), json!({"deploymentConfig": {}}));
}
