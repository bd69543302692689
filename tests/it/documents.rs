//! YAML is read as kubectl reads it.

use ratline::decide::base::document;
use ratline::decide::base::limits::Limits;
use serde_json::Value;

use crate::rig::Cluster;

const HEAD: &str = "apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: a}\n";

/// What kubectl makes of one object; `None` if it refuses the file.
fn by_kubectl(text: &str) -> Option<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut kubectl = Cluster::shared().tool("kubectl");
    let output = kubectl.args(["label", "--local", "-o", "json", "absent-", "-f"]).arg(file.path()).output().unwrap();
    output.status.success().then(|| serde_json::from_slice(&output.stdout).unwrap())
}

#[test]
fn edge_cases_mean_what_they_mean_to_kubectl() {
    let scalars = "y Y n yes Yes yEs NO on Off oN true tRUE ~ null Null nULL 0 -0 +1 0644 -0644 0o644 0O7 08 09.5 0x1F 0X1f \
        -0x1f 0x 0xg 0x+1 0b11 -0b11 1_000 _1 1__0 1_0.5 1. .5 -.5 +.5 ._5 1.0 1.10 1e3 1E3 1e-3 1.5e+3 1e 1e999 e3 . + 1.2.3 \
        9223372036854775807 -9223372036854775808 1:30 190:20:30 inf -inf +nan NaN .infinity 2020-01-01 \
        2020-01-01T00:00:00Z = << 500m 1Gi 0.5Gi 12e03 1234e56";
    let mut cases: Vec<_> = scalars.split(' ').map(|scalar| format!("{scalar}\n")).collect();
    cases.extend(
        [
            "",
            "'yes'",
            "\"0644\"",
            "!!str 1",
            "!!str",
            "!!int '7'",
            "!!float 1",
            "!!bool 'yes'",
            "!!null ''",
            "!!binary aGk=",
            "!!timestamp 2020-01-01",
            "!custom 1",
            "! 1",
            "!custom {a: 1}",
            "{a: 1, a: 2}",
            "{y: 1, 1: 2, 0x10: 3, 1.5: 4, 'n': 5}",
            "[&a {p: 1, q: 1}, &b {q: 2, r: 2}, {<<: [*a, *b], p: 3}, {p: 3, <<: *a}, {'<<': *a}]",
            "[&k key, {*k : 1}]",
            "[a, b, ]",
            "[a: 1, {b}]",
            "a:b #c",
            "a#b",
            "plain\n    folded\n\n    twice",
            "'it''s\n    folded'",
            "\"\\e\\u00e9\\x41\\N\\ \\\n    x\"",
            "|\n    kept\n\n",
            "|+\n    kept\n\n",
            "|-\n    a\n    \ttab\n",
            ">\n    a\n    b\n\n     c\n",
            "|2\n      indented\n",
            "|\r\n    a\r\n    b\r",
        ]
        .map(|case| format!("{case}\n")),
    );
    cases.push("|\n    no line break at the end".to_owned());
    let text = format!("{HEAD}cases:\n{}", cases.iter().map(|case| format!("- {case}")).collect::<String>());
    let (ours, theirs) =
        (document::parse(text.as_bytes(), &Limits::DEFAULT).unwrap().remove(0), by_kubectl(&text).unwrap());
    let differing: Vec<_> = (0..cases.len())
        .map(|index| (&cases[index], &ours["cases"][index], &theirs["cases"][index]))
        .filter(|(_, ours, theirs)| ours != theirs)
        .collect();
    assert_eq!(differing, []);
    assert_eq!(by_kubectl(&document::to_yaml(&ours).unwrap()).unwrap()["cases"], ours["cases"]);
}

#[test]
fn what_kubectl_refuses_is_refused() {
    assert!(by_kubectl(&format!("{HEAD}case: fine\n")).is_some());
    for case in
        [".inf", ".NaN", "!!int a", "{~: 1}", "{[a]: 1}", "{{ a }}", "{<<: 1}", "*a", "&a [*a]", "a: b", "\n\tb: 1"]
    {
        let text = format!("{HEAD}case: {case}\n");
        assert_eq!(
            (document::parse(text.as_bytes(), &Limits::DEFAULT).ok(), by_kubectl(&text)),
            (None, None),
            "{case}"
        );
    }
}

mod corpus {
    use serde::Deserialize;

    use super::*;
    use crate::rig::{corpus, read_files};

    /// To kubectl, every key is text and a whole float is an integer.
    fn as_kubectl_would(value: serde_yaml::Value) -> Value {
        match value {
            serde_yaml::Value::Sequence(items) => items.into_iter().map(as_kubectl_would).collect(),
            serde_yaml::Value::Mapping(fields) => {
                let name = |key| match as_kubectl_would(key) {
                    Value::String(name) => name,
                    other => other.to_string(),
                };
                fields.into_iter().map(|(key, field)| (name(key), as_kubectl_would(field))).collect()
            }
            serde_yaml::Value::Number(number) if number.is_f64() && number.as_f64().unwrap().fract() == 0.0 => {
                (number.as_f64().unwrap() as i64).into()
            }
            other => serde_json::to_value(other).unwrap(),
        }
    }

    /// Files above 40 kB are nearly all generated CRDs, which are alike and would take minutes unoptimised.
    #[test]
    fn a_second_reader_agrees_on_every_small_file_of_the_bundles() {
        let mut compared = 0;
        for package in corpus::folders(&corpus::dir("bundles")) {
            for (name, bytes) in read_files(&package).into_iter().filter(|(_, bytes)| bytes.len() < 40_000) {
                let place = package.join(name);
                let ours =
                    document::parse(&bytes, &Limits::DEFAULT).unwrap_or_else(|error| panic!("{place:?}: {error}"));
                let theirs: Result<Vec<_>, _> =
                    serde_yaml::Deserializer::from_slice(&bytes).map(serde_yaml::Value::deserialize).collect();
                match theirs {
                    Err(error) => assert!(error.to_string().contains("duplicate entry"), "{place:?}: {error}"),
                    Ok(theirs) => {
                        let theirs: Vec<_> =
                            theirs.into_iter().map(as_kubectl_would).filter(|it| !it.is_null()).collect();
                        assert!(ours == theirs, "the readers differ on {place:?}");
                        compared += 1;
                    }
                }
            }
        }
        assert!(compared > 3000, "{compared} files");
    }
}
