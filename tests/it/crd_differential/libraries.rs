//! Kubernetes' CEL libraries against the API server: each rule of a subject, and its negation, on each of its strings.

use ratline::decide::check::crd::{Waivers, compare};
use reqwest::Method;
use serde_json::{Value, json};

use super::draw::RULES;
use crate::rig::{Cluster, Scene};

/// Strings of one sort, and rules for them.
pub struct Subject {
    pub name: &'static str,
    pub format: Option<&'static str>,
    pub values: &'static [&'static str],
    pub rules: &'static [&'static str],
    /// Strings on which ratline may say that it cannot evaluate a rule.
    unusual: &'static [&'static str],
}

#[rustfmt::skip]
const DURATIONS: &[&str] = &[
    "1h", "3h", "0", "-0", "+90s", "1h30m", "-1.5h", ".5s", "1.s", "100µs", "1μs", "1ns", "0.0000000019s", "2562047h",
    "2562048h", "3d", "2w", "5min", "1 hr", "2 Days", "1h 30m", "1.5d", "-3d", "P1D", "PT1H", "1H", "every 5 seconds",
    "3y", "1d3y", "90", "h", "", "1e3s", "1h-5m", " 1h", "99999999999999999999s",
];
#[rustfmt::skip]
const TIMES: &[&str] = &[
    "2024-02-29T10:00:00Z", "2024-02-29T23:59:59.123456789012-01:30", "2024-12-31T23:30:00-01:00", "1969-12-31T23:59:59.5Z",
    "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "0000-06-01T00:00:00Z", "2500-01-01T00:00:00Z", "2024-02-29T10:00:00,5Z",
    "2024-02-29T1:00:00Z", "2024-02-29T10:00:00+24:00", "2023-02-29T10:00:00Z", "2024-02-29T10:00:60Z", "2024-02-29T24:00:00Z",
    "2024-02-29 10:00:00Z", "2024-02-29T10:00Z", "2024-02-29T10:00:00", "2024-02-29T10:00:00+0100", "2024-02-29", "",
    "2024-02-29t10:00:00z", "2024-02-29T10:00:00+25:00", "2024-02-29T10:00:00x5Z",
];

#[rustfmt::skip]
pub const SUBJECTS: [Subject; 11] = [
    Subject { name: "duration", format: None, values: DURATIONS, unusual: &[], rules: &[
        "duration(self) > duration('1m')", "duration(self).getSeconds() % 60 == 0", "duration(self).getMilliseconds() >= 500",
        "duration(self) + duration('1h') - duration('30m') <= duration('2h')", "int(duration(self)) == 1",
        "string(duration(self)) in ['3600s', '0.5s', '0.0001s']",
    ] },
    Subject { name: "duration field", format: Some("duration"), values: DURATIONS, unusual: &[], rules: &[
        "self > duration('2h')", "self == duration('72h') || self == duration('5m')", "self.getHours() in [1, -1, 120]",
        "self.getMinutes() > 4", "duration(self) >= duration('0')", "timestamp('2024-01-01T00:00:00Z') + self < timestamp('2024-01-03T00:00:00Z')",
    ] },
    Subject { name: "time", format: None, values: TIMES, unusual: &[], rules: &[
        "timestamp(self) >= timestamp('2024-02-29T10:00:00Z')", "timestamp(self).getFullYear() == 2024", "int(timestamp(self)) == -1",
        "timestamp(self) - timestamp('2024-01-01T00:00:00Z') > duration('1h')", "timestamp(self) + duration('1h') > timestamp(0)",
    ] },
    Subject { name: "time field", format: Some("date-time"), values: TIMES, unusual: &[], rules: &[
        "self < timestamp('2100-01-01T00:00:00Z')", "self.getMonth() == 1 && self.getDate() == 29 && self.getDayOfMonth() == 28",
        "self.getHours() in [0, 1] && self.getMinutes('UTC') > 28", "self.getDayOfWeek() == 4 && self.getDayOfYear() == 59",
        "self.getSeconds() == 59 && self.getMilliseconds() > 0", "self - duration('1s') < self",
    ] },
    Subject { name: "date field", format: Some("date"), values: &["2024-02-29", "1600-01-01", "9999-12-31", "2023-02-29"], unusual: &[], rules: &[
        "self == timestamp('2024-02-29T00:00:00Z')", "self.getFullYear() > 2000",
    ] },
    Subject { name: "bytes", format: Some("byte"), values: &["YQ==", "YWI=", "YR==", "w6k=", "YQ", "+/+/"], unusual: &[], rules: &[
        "size(self) == 1", "self == b'a'", "string(self) == 'é'",
    ] },
    Subject { name: "quantity", format: None, unusual: &["Mi", "1e60", "+", "."], values: &[
        "512Mi", "1Gi", "512MB", "1", "0", "-1", "+2", "1.0", "1000m", "0.3", "300m", "1.5Gi", "1k", "1K", "1e3", "1E3", "1E", "1e-3", "1.",
        ".5", "007", "0.1n", "100Ti", "8Ei", "9223372036854775807", "10E", "1 Gi", " 1", "1gi", "1e", "1.5.2", "",
    ], rules: &[
        "isQuantity(self)", "quantity(self).compareTo(quantity('1Gi')) >= 0", "sign(quantity(self)) == 1", "quantity(self).isInteger()",
        "quantity(self).asInteger() < 1001", "quantity(self).asApproximateFloat() == 0.3", "quantity(self) == quantity('1')",
        "quantity(self).add(1).isInteger()", "quantity(self).sub(quantity('1n')).isGreaterThan(quantity('0'))",
        "!isQuantity(self) || quantity(self).isLessThan(quantity('9223372036854775808'))",
    ] },
    Subject { name: "address", format: None, unusual: &[], values: &[
        "10.0.0.1", "127.0.0.1", "0.0.0.0", "010.0.0.1", "10.0.1", "::1", "::", "2001:db8::1", "2001:DB8:0:0::1", "::ffff:10.0.0.1", "::10.0.0.1",
        "fe80::1%eth0", "10.0.0.0/8", "10.1.0.1/16", "10.0.0.0/08", "10.0.0.0/+8", "10.0.0.0/33", "0.0.0.0/0", "2001:db8::/32", "db",
    ], rules: &[
        "isIP(self)", "isCIDR(self)", "ip(self).family() == 4", "ip.isCanonical(self)", "ip(self).isLoopback() || ip(self).isUnspecified()",
        "cidr('10.0.0.0/8').containsIP(self)", "cidr('10.0.0.0/8').containsCIDR(self)", "cidr(self) == cidr(self).masked()",
        "cidr(self).prefixLength() > 8 && string(cidr(self).ip()) == '10.1.0.1'", "[self].all(ip, isIP(ip) && ip.size() > 3)",
    ] },
    Subject { name: "URL", format: None, unusual: &["*", "//a/b", "http://a:b", "http://é", "http://a#f", "http://a:1:2", "http://[a]", "http://a/?%#"], values: &[
        "https://example.com", "HTTP://u:p@Example.com:8080/a b?q=%zz", "https://a/b#c", "http://[::1]:80/", "http://[::1]", "http://a:/", "file:///a", "/path", "/a%2", "/a%20?%",
        "mailto:a@b%", "db:5432", "10.0.0.1:80", "example.com", "https://a/%zz", " https://a", "http://a b", "http://", "http://a/\n", ":a", "",
    ], rules: &[
        "isURL(self)", "url(self).getScheme() in ['http', 'https']", "url(self).getPort() == ''", "url(self).getHost() in ['a:', '[::1]:80', '']",
        "url(self).getHostname() in ['::1', 'a', 'Example.com']",
    ] },
    Subject { name: "name", format: None, unusual: &[], values: &[
        "db", "db-1", "1db", "db.example.com", "Db", "-db", "a_b", "example.com/Name", "a/b/c", "/a", "é1,22", "b,a,b", "3,1,2", "1,2", "",
    ], rules: &[
        "format.dns1123Label().validate(self).hasValue()", "format.dns1035Label().validate(self).hasValue()",
        "isIP(self) || !format.dns1123Subdomain().validate(self).hasValue()", "format.qualifiedName().validate(self).hasValue()",
        "format.labelValue().validate(self).hasValue()", "self.find('[0-9]+') == '1'", "self.findAll('[0-9]*').size() > 2",
        "self.indexOf('1') == 1 || self.lastIndexOf('b') == 4", "self.split(',').map(n, int(n)).isSorted()", "self.split(',').map(n, int(n)).sum() == 6",
        "[size(self), 2].min() == 2 && [3, size(self)].max() == 5", "[2, size(self), 5].indexOf(5) < [2, size(self), 5].lastIndexOf(5)",
        "sets.contains(self.split(','), ['1', '2'])", "sets.equivalent(self.split(','), ['a', 'b'])", "sets.intersects(['db'], [self])",
    ] },
    Subject { name: "version", format: None, values: &["1.2.3"], unusual: &["1.2", "v1.2.3"], rules: &[
        "self == '1.2.3' || '%s'.format([self]) == '1.2'",
    ] },
];

impl Subject {
    pub fn named(name: &str) -> Option<&'static Self> {
        SUBJECTS.iter().find(|subject| subject.name == name)
    }

    /// Its name goes in the description, so that a schema that is drawn can tell which values to draw.
    pub fn schema(&self) -> Value {
        json!({"type": "string", "format": self.format, "description": self.name, "maxLength": 64})
    }

    pub fn all_values(&self) -> Vec<&'static str> {
        [self.values, self.unusual].concat()
    }

    fn both_ways(&self) -> Vec<String> {
        self.rules.iter().flat_map(|rule| [(*rule).to_owned(), format!("!({rule})")]).collect()
    }
}

#[test]
fn each_function_gives_the_api_servers_answer() {
    let scene = Scene::on(&Cluster::shared());
    let field = |subject: usize, rule: usize| format!("s{subject}r{rule}");
    let mut ruled = json!({});
    for (at, subject) in SUBJECTS.iter().enumerate() {
        for (number, rule) in subject.both_ways().iter().enumerate() {
            ruled[field(at, number)] = subject.schema();
            ruled[field(at, number)][RULES] = json!([{"rule": rule}]);
        }
    }
    scene.define(&scene.bundle("1.0.0").spec_schema(ruled.clone()).crd);
    let path = scene.path(&scene.widget_kind("v1"), &scene.within("")).unwrap() + "?dryRun=All";
    let plain = ruled.as_object().unwrap().keys().map(|name| (name, json!({"type": "string"}))).collect();
    let [live, new] = [plain, ruled].map(|fields| scene.bundle("1.0.0").spec_schema(fields).crd);

    let mut disagreements: Vec<String> = Vec::new();
    let mut compared = 0;
    for (at, subject) in SUBJECTS.iter().enumerate() {
        let rules = subject.both_ways();
        for value in subject.all_values() {
            let spec: Value = (0..rules.len()).map(|number| (field(at, number), value)).collect();
            let api_version = format!("{}.example.com/v1", scene.name);
            let widget = json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": "w"}, "spec": spec});
            let complaints = scene.request(Method::POST, &path, Some(("application/json", &widget))).err();
            let complaints = complaints.map(|refused| refused.message).unwrap_or_default();
            let mut changes = compare(&live, &new);
            changes.probes[0].inspect(&widget);
            let refusals = changes.verdict(&Waivers::new(&[])).refusals;
            for (number, rule) in rules.iter().enumerate() {
                let place = format!("spec.{}", field(at, number));
                let refusal = refusals.iter().find(|finding| finding.path.to_string() == format!("^.{place}"));
                let is_rejected = complaints.contains(&format!("{place}: "));
                let is_unknown = refusal.is_some_and(|finding| finding.message.contains("ratline cannot evaluate"));
                let agrees =
                    if is_unknown { subject.unusual.contains(&value) } else { refusal.is_some() == is_rejected };
                if !agrees {
                    let refusal = refusal.map(|finding| &finding.message);
                    disagreements
                        .push(format!("{rule} on {value:?}: rejected is {is_rejected}, ratline says {refusal:?}"));
                }
                compared += 1;
            }
        }
    }
    println!("{compared} pairs of a rule and a value");
    assert!(disagreements.is_empty(), "{disagreements:#?}");
}
