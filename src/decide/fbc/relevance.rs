//! How well a package answers a search.

use serde_json::Value;

use crate::decide::base::object;
use crate::decide::fbc;

/// What a package says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct About {
    pub display_name: String,
    pub keywords: Vec<String>,
    /// The one-line description.
    pub tagline: String,
    pub description: String,
}

impl About {
    /// From an `olm.package` and one of its `olm.bundle`s, which has a ClusterServiceVersion's metadata or all of it.
    pub fn of(package: &Value, bundle: &Value) -> Self {
        let metadata = object::items(bundle, "/properties").iter().find(|it| it["type"] == "olm.csv.metadata");
        let embedded = || fbc::embedded_manifests(bundle).find_map(|json| embedded_csv(&json));
        let csv = metadata.map(|it| it["value"].clone()).or_else(embedded).unwrap_or_default();
        let keywords = object::items(&csv, "/keywords").iter().filter_map(Value::as_str);
        Self {
            display_name: object::text(&csv, "/displayName").to_owned(),
            keywords: keywords.map(str::to_owned).collect(),
            tagline: object::text(&csv, "/annotations/description").to_owned(),
            description: [package, &csv].map(|it| object::text(it, "/description")).join("\n"),
        }
    }
}

/// The spec of an embedded ClusterServiceVersion, with its annotations, as `olm.csv.metadata` has them.
fn embedded_csv(json: &[u8]) -> Option<Value> {
    // Most of what is embedded is CRDs, which are too large to parse for nothing.
    memchr::memmem::find(json, b"ClusterServiceVersion")?;
    let csv = serde_json::from_slice::<Value>(json).ok().filter(|it| it["kind"] == "ClusterServiceVersion")?;
    let mut spec = csv["spec"].clone();
    object::set(&mut spec, &["annotations"], csv["metadata"]["annotations"].clone());
    Some(spec)
}

/// Where a search term was found, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Relevance {
    WholeName,
    Name,
    DisplayName,
    Keyword,
    Tagline,
    Description,
}

/// `None` unless each word of `query` is found, in any case. The word that is found in the worst place counts.
pub fn judge(query: &str, name: &str, about: &About) -> Option<Relevance> {
    let (query, name) = (query.to_lowercase(), name.to_lowercase());
    if query.trim() == name {
        return Some(Relevance::WholeName);
    }
    let places = [
        (Relevance::Name, name),
        (Relevance::DisplayName, about.display_name.to_lowercase()),
        (Relevance::Keyword, about.keywords.join(" ").to_lowercase()),
        (Relevance::Tagline, about.tagline.to_lowercase()),
        (Relevance::Description, about.description.to_lowercase()),
    ];
    // In prose a term must begin a word, or `port` would find every package that supports something.
    let holds = |place: Relevance, text: &str, term: &str| {
        let begins_word = |at: usize| !text[..at].ends_with(char::is_alphanumeric);
        text.match_indices(term).any(|(at, _)| place <= Relevance::Keyword || begins_word(at))
    };
    let best = |term: &str| places.iter().find(|(place, text)| holds(*place, text, term)).map(|(place, _)| *place);
    query.split_whitespace().try_fold(Relevance::Name, |worst, term| Some(worst.max(best(term)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_beat_keywords_and_keywords_beat_prose() {
        let about = About {
            display_name: "Cloud Base".to_owned(),
            keywords: vec!["PostgreSQL".to_owned()],
            tagline: "Highly available clusters".to_owned(),
            description: "Takes backups, and supports replicas.".to_owned(),
        };
        for (query, expected) in [
            ("CB-operator", Some(Relevance::WholeName)),
            ("", Some(Relevance::Name)),
            ("oper", Some(Relevance::Name)),
            ("cloud base", Some(Relevance::DisplayName)),
            ("sql", Some(Relevance::Keyword)),
            ("cluster", Some(Relevance::Tagline)),
            ("postgres backup", Some(Relevance::Description)),
            ("port", None),
            ("postgres mysql", None),
        ] {
            assert_eq!(judge(query, "cb-operator", &about), expected, "{query}");
        }
    }
}
