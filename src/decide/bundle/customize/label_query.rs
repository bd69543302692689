//! A label selector as `kubectl -l` takes it, such as `tier in (web, db), !canary`.

use std::collections::BTreeMap;

use kube::core::{Expression, Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use crate::decide::base::names;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Option<String>")]
pub(super) struct LabelQuery {
    pub(super) written: String,
    selector: Selector,
}

impl LabelQuery {
    pub(super) fn matches(&self, labels: &Value) -> bool {
        if self.selector.selects_all() {
            return true;
        }
        let labels = labels.as_object().into_iter().flatten();
        let labels: BTreeMap<String, String> =
            labels.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect();
        self.selector.matches(&labels)
    }
}

impl TryFrom<Option<String>> for LabelQuery {
    type Error = String;

    fn try_from(written: Option<String>) -> Result<Self, String> {
        let written = written.unwrap_or_default();
        let mut is_in_set = false;
        let ends_term = |c: char| {
            is_in_set = c == '(' || (is_in_set && c != ')');
            c == ',' && !is_in_set
        };
        let terms = written.split(ends_term).map(str::trim).filter(|term| !term.is_empty());
        let selector = terms.map(expression).collect::<Option<Selector>>();
        let selector = selector.ok_or_else(|| format!("{written:?} is not a selector such as app=db,tier in (a,b)"))?;
        Ok(Self { written, selector })
    }
}

fn expression(term: &str) -> Option<Expression> {
    let key = |text: &str| Some(text.trim().to_owned()).filter(|key| names::is_qualified(key));
    let value = |text: &str| Some(text.trim().to_owned()).filter(|value| names::is_label_value(value));
    if let Some((lead, set)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values = set.split(',').map(value).collect::<Option<_>>()?;
        return match lead.trim_end().rsplit_once(' ')? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    Some(if let Some((name, text)) = term.split_once("!=") {
        Expression::NotEqual(key(name)?, value(text)?)
    } else if let Some((name, text)) = term.split_once("==").or(term.split_once('=')) {
        Expression::Equal(key(name)?, value(text)?)
    } else if let Some(name) = term.strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(term)?)
    })
}
