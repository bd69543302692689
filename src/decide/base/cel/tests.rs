use serde_json::json;

use super::*;

fn run(source: &str) -> Result<bool, Error> {
    let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "Old"}]);
    let value = json!({"size": 7, "ratio": 0.5, "name": "Db-1", "every": "90s", "status": {"conditions": conditions}});
    Expression::compile(source)?.holds(&value)
}

#[test]
fn expressions_read_the_value() {
    for source in [
        "self.size > 5 && self.ratio < 1 && self == oldSelf",
        "self.status.conditions.exists(c, c.status == 'True' && c.type == 'Ready')",
        "self.status.conditions.filter(c, has(c.status)).map(c, c.type) == ['Ready']",
        "self.status.conditions.exists_one(c, c.type in ['Old', 'New'])",
        r"self.name.lowerAscii().matches('^db-\\d$') && self.name.split('-').join('+') == 'Db+1'",
        "self.?absent.orValue(1) == 1 && optional.of(1).hasValue() && type(self.name) == string",
        "duration(self.every) > duration('1m') && timestamp('2024-01-01T01:00:00+01:00') == timestamp('2024-01-01T00:00:00Z')",
    ] {
        assert_eq!((run(source), run(&format!("!({source})"))), (Ok(true), Ok(false)), "{source}");
    }
}

#[test]
fn a_fault_of_the_value_is_told_from_a_gap_in_ratline() {
    assert_eq!(run("self.absent == 1"), Err(Error::Failed("reads a field that is absent")));
    assert!(matches!(run("self.name > 1"), Err(Error::Failed(_))));
    assert!(matches!(run("self.size"), Err(Error::Failed(_))));
    assert!(matches!(run("self.size >"), Err(Error::Syntax(_))));
    assert_eq!(run("semver(self.name).major() > 0"), Err(Error::Unsupported("major()".to_owned())));
    assert_eq!(run("status.ready"), Err(Error::Unsupported("the name status".to_owned())));
}

#[test]
fn no_expression_takes_much_time_memory_or_stack() {
    let loops = (0..9).fold("true".to_owned(), |inner, n| format!("[0,1,2,3,4,5,6,7,8,9].all(v{n}, {inner})"));
    let grown = |step: &str| format!("['aaaaaaaa']{}.size() > 0", format!(".map(a, {step})").repeat(18));
    let sums = format!("1{} > 0", "+1".repeat(4000));
    for source in [loops, grown("a + a + a"), grown("[a, a, a]"), grown("a.replace('', a)"), sums] {
        assert!(matches!(run(&source), Err(Error::Unsupported(_) | Error::TooCostly)), "{source}");
    }
    assert!(run(&"(".repeat(4000)).is_err());
}

#[test]
fn a_gap_counts_only_where_the_outcome_depends_on_it() {
    let run = |source: &str| Expression::compile_with_gaps(source)?.holds(&json!({"size": 7}));
    assert_eq!(run("!has(self.version) || isSemver(self.version)"), Ok(true));
    assert_eq!(run("isSemver('a') && self.size < 5"), Ok(false));
    for source in ["self.size < 5 || isSemver('a')", "isSemver('a') || self.absent", "[1].exists(n, !isSemver('a'))"] {
        assert_eq!(run(source), Err(Error::Unsupported("isSemver()".to_owned())), "{source}");
    }
}

#[test]
fn a_list_that_is_a_set_is_not_compared_by_its_order() {
    let letters = [json!("a"), json!("b")];
    let run = |source: &str, is_ordered: bool| {
        let list = Input::List { items: letters.iter().map(Input::Json).collect(), is_ordered };
        Expression::compile(source)?.holds_after(Some(&list), &list, false)
    };
    for source in ["self != ['b', 'a']", "size(self + ['a']) == 3"] {
        assert_eq!(run(source, true), Ok(true), "{source}");
        assert!(matches!(run(source, false), Err(Error::Unsupported(_))), "{source}");
    }
    assert_eq!(run("self == oldSelf && self != [] && self.filter(x, x == 'a').size() == 1", false), Ok(true));
}

#[test]
fn no_text_makes_a_parser_panic() {
    let mut rng = fastrand::Rng::with_seed(5);
    let parts = "0 1 99999999999999999999 . - + e E Ei m h d \u{b5}s : / // % [ ] # ? @ é 9999-12-31T23:59:59 Z";
    let parts: Vec<&str> = parts.split(' ').collect();
    let sources = [
        "duration(self) + duration(self) > duration('0')",
        "timestamp(self).getFullYear() > 0",
        "quantity(self).sub(quantity(self)).add(1).asApproximateFloat() > 0.0",
        "url(self).getPort() == ''",
        "isCIDR(self)",
    ];
    let expressions = sources.map(|source| Expression::compile(source).unwrap());
    for _ in 0..3000 {
        let text: String = (0..rng.usize(..6)).map(|_| *rng.choice(&parts).unwrap()).collect();
        schema_duration(&text);
        for expression in &expressions {
            let panicked = Err(Error::Unsupported("this expression".to_owned()));
            assert_ne!(expression.holds(&json!(text)), panicked, "{} on {text}", expression.source);
        }
    }
}
