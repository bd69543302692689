use serde_json::{Value, json};

use super::*;
use crate::decide::base::limits::Limits;

fn read(text: &str) -> Result<Vec<Value>, Error> {
    parse(text.as_bytes(), &Limits::DEFAULT)
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for text in [
        "a: 1\n---\nb: |\n  x\n",
        "\u{feff}a: 1\r\n---\r\nb: |\r\n  x\r\n",
        "# top\n---\n---\na: 1 # one\n...\n--- # next\nb: |\n  x",
        "{\"a\": 1.0}\nnull\n{\"b\": \"x\\n\"}",
        "\u{feff}\r\n{\"a\": 1}{\"b\": \"x\\n\"}\r\n",
        "{\"a\": 1}\n---\n{b: \"x\\n\",}\n",
    ] {
        assert_eq!(read(text), Ok(vec![json!({"a": 1}), json!({"b": "x\n"})]), "{text:?}");
    }
    assert_eq!(read("# nothing\n"), Ok(vec![]));
}

#[test]
fn an_error_names_its_line() {
    for (text, line) in [
        (&b"a: 1\n---\nb: 2\n c: 3\n"[..], 4),
        (b"{}\n{}\n\n{\"a\":\n}", 5),
        (b"{\n\"a\": 1\n\"b\": 2}", 3),
        (b"a: 1\nb: \xe9\n", 2),
        (b"a: 1\nb: {{ x }}\n", 2),
        (b"a: &a\n  b: *a\n", 2),
    ] {
        assert_eq!(parse(text, &Limits::DEFAULT).unwrap_err().line, line, "{}", text.escape_ascii());
    }
}

#[test]
fn what_is_pasted_from_a_web_page_is_named() {
    assert_eq!(read("a:\u{a0}1\nb: 2"), Err(Error { line: 1, cause: Cause::NoBreakSpace }));
    assert_eq!(read("{\n  \"a\": 1, // why\n  \"b\": 2}"), Err(Error { line: 2, cause: Cause::SlashComment }));
    assert_eq!(read("// why\n{\n  \"a\": 1}"), Err(Error { line: 1, cause: Cause::SlashComment }));
    assert_eq!(read("a: |\n  // b:\u{a0}c\n"), Ok(vec![json!({"a": "// b:\u{a0}c\n"})]));
}

#[test]
fn depth_is_bounded_and_fits_a_small_stack() {
    let forms = [
        |n| "- ".repeat(n) + "x",
        |n| "[".repeat(n) + &"]".repeat(n),
        |n| "{\"a\":".repeat(n) + "1" + &"}".repeat(n),
        |n| format!("a: &a {}{}\nb: [*a]", "[".repeat(n - 2), "]".repeat(n - 2)),
    ];
    let check = move || {
        for form in forms {
            let deepest = read(&form(128)).unwrap();
            assert_eq!(read(&to_yaml(&deepest[0]).unwrap()).unwrap(), deepest);
            for depth in [129, 100_000] {
                assert_eq!(read(&form(depth)).unwrap_err().cause, Cause::Depth(128));
            }
        }
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn the_size_limit_is_on_each_document() {
    let limits = Limits { max_document_bytes: 20, ..Limits::DEFAULT };
    for (short, long) in
        [("---\na: 1\n", "---\na: 123456789012345678901"), ("{\"a\":1}\n", "{\"a\":\"12345678901234567\"}")]
    {
        assert_eq!(parse(short.repeat(50).as_bytes(), &limits).unwrap().len(), 50);
        assert_eq!(parse((short.repeat(50) + long).as_bytes(), &limits).unwrap_err().cause, Cause::Size(20));
    }
}

#[test]
fn aliases_are_bounded_across_documents_and_by_the_length_of_text() {
    let laughs = |levels: usize| -> String {
        let level = |n: usize| format!("l{}: &l{} [{}]\n", n + 1, n + 1, format!("*l{n},").repeat(9));
        format!("---\nl0: &l0 x\n{}", (0..levels).map(level).collect::<String>())
    };
    assert!(read(&laughs(5)).is_ok());
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(1000));
    for text in [laughs(30), laughs(5).repeat(5), long] {
        assert_eq!(read(&text).unwrap_err().cause, Cause::Aliases(250_000));
    }
}

#[test]
fn nodes_are_bounded_across_the_files_of_a_reader() {
    let limits = Limits { max_nodes: 100, ..Limits::DEFAULT };
    let json = |count: usize| json!({"list": vec![json!({"a": "{[,:\\\""}); count]}).to_string();
    let anchored = |count: usize| format!("- &a {{a: b}}\n{}", "- *a\n".repeat(count - 1));
    for text in [|count: usize| "- a: b\n".repeat(count), json, anchored] {
        assert_eq!(parse(text(9).as_bytes(), &limits).unwrap_err().cause, Cause::Nodes(100));
        let mut reader = Reader::new(&limits);
        assert_eq!([(); 2].map(|()| reader.parse(text(5).as_bytes()).is_ok()), [true, false]);
    }
}

#[test]
fn counting_a_large_document_ahead_refuses_exactly_what_building_it_would() {
    // A list, and in it mappings of 22 nodes each.
    let text = "- <<: {a: b}\n".repeat(7000);
    let within = |max_nodes: usize| parse(text.as_bytes(), &Limits { max_nodes, ..Limits::DEFAULT });
    assert_eq!(within(154_001).unwrap()[0][6999], json!({"a": "b"}));
    let error = within(154_000).unwrap_err();
    assert_eq!((error.line, error.cause), (7000, Cause::Nodes(154_000)));
}

#[test]
fn any_text_survives_being_written_and_read() {
    let parts = [
        "y",
        "No",
        "0",
        "1",
        "_",
        ".",
        "e",
        "0x",
        "-",
        "+",
        ":",
        " ",
        "  ",
        "\n",
        "\r",
        "\t",
        "#",
        "'",
        "\"",
        "\\",
        "<<",
        "~",
        "---",
        "null",
        "é",
        "\u{1b}",
        "\u{85}",
        "\u{2028}",
        "\u{feff}",
        "{",
        "*",
        "&",
        "!",
        "|",
        "%",
        "2020-01-01",
        "some words that make a line long enough to fold",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let mut text = || (0..random.usize(0..6)).map(|_| parts[random.usize(..parts.len())]).collect::<String>();
        let value = json!({text(): text(), "list": [text(), {text(): [text()]}]});
        let yaml = to_yaml(&value).unwrap();
        assert_eq!(read(&yaml), Ok(vec![value.clone()]), "{yaml}");
        assert_eq!(serde_yaml::from_str::<Value>(&yaml).unwrap(), value, "{yaml}");
    }
}

#[test]
fn what_is_transcribed_is_what_parsing_gives() {
    let words = [
        "a",
        "b",
        "'q'",
        "\"\\t,\"",
        "x,y",
        "yes",
        "~",
        "",
        "0644",
        "1.0",
        "1e3",
        ".inf",
        "<<",
        "'<<'",
        "&n c",
        "*n",
        "!!str 1",
        "[]",
        "{}",
        "[a, [1], {b: no},]",
        "{a: 1, a: 2}",
        "{[a]: 1}",
        "&m {a: 1}",
        "!t [a]",
        "|\n      text,",
        "é",
    ];
    let limits = Limits { max_depth: 4, max_nodes: 60, ..Limits::DEFAULT };
    let (mut rng, mut transcribed) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let line = |_| {
            let (key, value) = (words[rng.usize(..words.len()).min(rng.usize(..9))], words[rng.usize(..words.len())]);
            match rng.u8(..12) {
                0 => "---\n".to_owned(),
                1 => format!("{value}: {key}\n"),
                2 => format!("{key}:\n- {value}\n- {key}: {value}\n"),
                3 => format!("{key}:\n  {key}: {value}\n"),
                _ => format!("{key}: {value}\n"),
            }
        };
        let text: String = (0..4).map(line).collect();
        let Some(json) = transcribe(text.as_bytes(), &limits) else { continue };
        let documents = serde_json::Deserializer::from_slice(&json).into_iter().collect::<Result<Vec<Value>, _>>();
        assert_eq!(Ok(documents.unwrap()), parse(text.as_bytes(), &limits).map_err(|it| it.to_string()), "{text}");
        transcribed += 1;
    }
    assert!(transcribed > 1000, "{transcribed}");
}
