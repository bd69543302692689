//! What `spec.config.inline` accepts, and what it does to a rendering.

use super::*;

const ALL: &str = "AllNamespaces";
const OWN: &str = "OwnNamespace";
const SINGLE: &str = "SingleNamespace";

fn scope(sample: Sample, configured: Option<&str>, recorded: Option<&str>) -> Result<String, String> {
    let config = Config::parse(Some(&json!({"watchNamespace": configured}))).unwrap();
    sample.parse().unwrap().watch_scope(&config, "ops", recorded).map_err(|error| error.to_string())
}

#[test]
fn the_scope_is_the_configured_one_then_the_recorded_one_then_the_widest() {
    for (modes, configured, recorded, expected) in [
        (&[ALL, OWN][..], None, None, ""),
        (&[OWN, SINGLE], None, None, "ops"),
        (&[ALL, OWN], None, Some("ops"), "ops"),
        (&[ALL, OWN], Some(""), Some("ops"), ""),
        (&[ALL], Some(""), None, ""),
        (&[SINGLE], Some("apps"), Some("other"), "apps"),
    ] {
        assert_eq!(scope(Sample::new().modes(modes), configured, recorded).as_deref(), Ok(expected));
    }
}

#[test]
fn a_scope_that_the_bundle_lacks_is_refused_naming_the_setting() {
    for (modes, configured, recorded, words) in [
        (&[ALL][..], Some("apps"), None, "unknown field \"watchNamespace\""),
        (&[SINGLE], None, None, "required field \"watchNamespace\" is missing"),
        (&[OWN], Some("apps"), None, "invalid value \"apps\": must be \"ops\""),
        (&[OWN], Some(""), None, "does not support the AllNamespaces install mode"),
        (&[ALL, SINGLE], Some("ops"), None, "invalid value \"ops\": must be different from \"ops\""),
        (
            &[ALL],
            None,
            Some("ops"),
            "watches namespace \"ops\", but now spec.config.inline.watchNamespace must be \"\"",
        ),
    ] {
        let message = scope(Sample::new().modes(modes), configured, recorded).unwrap_err();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn conversion_needs_all_namespaces_whatever_else_the_bundle_supports() {
    let sample = Sample::new().webhooks(&[CONVERT]);
    assert_eq!(scope(sample.clone(), None, None).as_deref(), Ok(""));
    assert!(scope(sample.clone(), Some("ops"), None).unwrap_err().contains("conversion webhook for dbs.example.com"));
    assert!(sample.parse().unwrap().render("ops", "ops", &Config::default()).is_err());
}

#[test]
fn every_fault_of_a_config_is_named() {
    let config = "
        watchNamespaces: a
        watchNamespace: a,b
        deploymentConfig:
          selector: {}
          env: [{name: A, valueFrom: {secretKeyRef: {name: a, nam: a, key: k}}}, {value: b}, {name: ''}]
          nodeSelector: {a: true}
          resources: {limits: {cpu: 0.5, memory: 1GB}}
          tolerations: [{tolerationSeconds: soon}]
          volumes: {}";
    let message = Config::parse(Some(&yaml(config))).unwrap_err().to_string();
    let expected = [
        "invalid ClusterExtension configuration: multiple errors found:",
        "unknown field \"nam\" in deploymentConfig.env[0].valueFrom.secretKeyRef",
        "required field \"name\" is missing in deploymentConfig.env[1]",
        "field \"deploymentConfig.env[2].name\" must have minimum length of 1",
        "invalid type for field \"deploymentConfig.nodeSelector.a\"",
        "\"deploymentConfig.resources.limits.memory\" has invalid value \"1GB\"",
        "unknown field \"selector\"",
        "invalid type for field \"deploymentConfig.tolerations[0].tolerationSeconds\"",
        "invalid type for field \"deploymentConfig.volumes\"",
        "field \"watchNamespace\" must match pattern",
        "field \"watchNamespaces\" must be a list",
    ];
    assert_eq!(message.lines().count(), expected.len(), "{message}");
    assert!(message.lines().zip(expected).all(|(line, words)| line.contains(words)), "{message}");
    assert!(Config::parse(Some(&json!([]))).is_err());
}

#[test]
fn deployment_config_replaces_or_appends_as_olm_does() {
    let pod = "
        nodeSelector: {a: b}
        tolerations: [{key: a}]
        volumes: [{name: v, emptyDir: {}}]
        affinity: {nodeAffinity: {a: b}, podAffinity: {a: b}}
        initContainers: [{name: init}]
        containers:
        - env: [{name: A, value: old}, {name: B}]
          envFrom: [{prefix: a}]
          volumeMounts: [{name: v, mountPath: /old}, {name: w, mountPath: /w}]
          resources: {requests: {cpu: 1}}";
    let config = "deploymentConfig:
        nodeSelector: {c: d}
        tolerations: [{key: a}, {key: b}]
        volumes: [{name: v, secret: {secretName: s}}]
        affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {}}}
        env: [{name: C, value: null}, {name: A, valueFrom: {secretKeyRef: {key: k, name: s}}}]
        envFrom: [{prefix: b}, {prefix: a}]
        volumeMounts: [{name: v, mountPath: /a}, {name: v, mountPath: /w}]
        resources: {limits: {cpu: 0.5}}";
    let expected = "
        nodeSelector: {c: d}
        tolerations: [{key: a}, {key: b}]
        volumes: [{name: v, secret: {secretName: s}}]
        affinity: {podAffinity: {a: b}}
        initContainers: [{name: init}]
        containers:
        - env: [{name: A, valueFrom: {secretKeyRef: {key: k, name: s}}}, {name: B}, {name: C}]
          envFrom: [{prefix: a}, {prefix: b}]
          volumeMounts: [{name: v, mountPath: /a}, {name: v, mountPath: /w}]
          resources: {limits: {cpu: '0.5'}}";
    let sample = Sample::new().with(POD, pod);
    assert_eq!(*sample.clone().render_with(config).pod(), yaml(expected));
    assert_eq!(sample.render_with("deploymentConfig: {affinity: {}}").pod().get("affinity"), None);
}
