//! The JSON parser, the writer and projections.

use fastrand::Rng;
use jslt::json::{self, Bump, JsonParseError, JsonParseErrorKind, JsonValue, Projection};

use crate::generators::{generate_document, mutate};
use crate::harness::TestScript;

fn parse_to_string(bytes: &[u8], projection: &Projection, max_depth: usize) -> Result<String, JsonParseError> {
    json::parse(bytes, &Bump::new(), projection, max_depth).map(|value| value.to_string())
}

fn round_trip(text: &str) -> String {
    parse_to_string(text.as_bytes(), &Projection::full(), 500).unwrap()
}

#[test]
fn parser_and_writer_agree_with_serde_json() {
    let words =
        br#"{ } [ ] , : " \ \u0061 \ud83d \ud83d\ude00 \u0000 - . e E+1 0 00 18446744073709551616 null tru NaN"#;
    let pieces: Vec<&[u8]> =
        words.split(|byte| *byte == b' ').chain([&b" "[..], b"\n", b"\x0c", b"\0", b"\xff", b"\xc3"]).collect();
    let mut valid_count = 0;
    for seed in 0..20_000 {
        let rng = &mut Rng::with_seed(seed);
        let text = generate_document(rng, 3);
        let bytes = if seed % 4 == 0 { text.into_bytes() } else { mutate(rng, &text, &pieces) };
        let expected = serde_json::from_slice::<serde_json::Value>(&bytes);
        if expected.as_ref().is_err_and(|error| error.to_string().contains("out of range")) {
            continue;
        }
        let full = parse_to_string(&bytes, &Projection::full(), 500);
        let actual = full.as_ref().ok().map(|text| serde_json::from_str::<serde_json::Value>(text).unwrap());
        assert_eq!(actual, expected.ok(), "{}", bytes.escape_ascii());
        for projection in [Projection::empty(), Projection::key("a", Projection::shallow())] {
            assert_eq!(parse_to_string(&bytes, &projection, 500).is_ok(), full.is_ok(), "{}", bytes.escape_ascii());
        }
        valid_count += usize::from(full.is_ok());
    }
    assert!((5100..15_000).contains(&valid_count), "{valid_count}");
}

#[test]
fn copied_numbers_keep_their_digits() {
    let numbers = "[228930314431312345,106.000000000000000001,1e999,-0,1.50,1E+2,-123456789012345678901234567890]";
    assert_eq!(round_trip(numbers), numbers);
    assert_eq!(crate::harness::run_script("[for (.) .]", numbers).unwrap(), numbers);
}

#[test]
fn computed_decimals_round_trip() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let short = f64::from(rng.i32(-2000..2000)) * 10_f64.powi(rng.i32(-25..25));
        for number in [f64::from_bits(rng.u64(..)), short].into_iter().filter(|number| number.is_finite()) {
            let text = JsonValue::Float(number).to_string();
            assert_eq!((round_trip(&text).parse(), text.contains('.')), (Ok(number), true), "{text}");
        }
    }
    assert_eq!(
        JsonValue::Array(&[JsonValue::Float(f64::NAN), JsonValue::Float(f64::INFINITY)]).to_string(),
        "[null,null]"
    );
}

#[test]
fn last_value_of_a_duplicate_key_wins() {
    let text = r#"{"a":{"x":1},"b":2,"\u0061":{"y":3}}"#;
    assert_eq!(round_trip(text), r#"{"a":{"y":3},"b":2}"#);
    assert_eq!(
        parse_to_string(text.as_bytes(), &Projection::key("a", Projection::full()), 500).unwrap(),
        r#"{"a":{"y":3}}"#
    );

    let members = |value: usize| (0..50_000).map(|key| format!("\"{key}\":{value}")).collect::<Vec<_>>().join(",");
    assert!(round_trip(&format!("{{{},{}}}", members(1), members(2))) == format!("{{{}}}", members(2)));
}

#[test]
fn nesting_limit_applies_with_any_projection() {
    let nested = |depth: usize| format!("{{\"a\":{}{}}}", "[".repeat(depth - 1), "]".repeat(depth - 1));
    for projection in [Projection::full(), Projection::empty()] {
        for limit in [3, 200, 201, 202, 203, 500] {
            assert!(parse_to_string(nested(limit).as_bytes(), &projection, limit).is_ok(), "{limit}");
            for depth in [limit + 1, 100_000] {
                let error = parse_to_string(nested(depth).as_bytes(), &projection, limit).unwrap_err();
                assert_eq!(error.kind, JsonParseErrorKind::TooDeep(limit));
            }
        }
    }
}

#[test]
fn parse_errors_contain_the_offset_but_no_data() {
    for (bytes, message) in [
        (&b""[..], "no JSON value at byte 0"),
        (b"{\"a\":\"\xff\"}", "invalid UTF-8 at byte 6"),
        (b"{\"secret\":1", "the JSON ends before it is complete at byte 11"),
        (b"{} secret", "trailing characters at byte 3"),
        (b"[1,secret]", "expected value at byte 3"),
    ] {
        for projection in [Projection::full(), Projection::empty()] {
            assert_eq!(parse_to_string(bytes, &projection, 500).unwrap_err().to_string(), message);
        }
    }
}

#[test]
fn projection_contains_only_the_paths_that_a_script_reads() {
    let event = br#"{"id":1,"who":{"name":"n","tags":[1]},"items":[{"sku":"s","n":2}]}"#;
    for (source, expected) in [
        ("1", "{}"),
        (".who.name", r#"{"who":{"name":"n"}}"#),
        ("[for (.items) .sku]", r#"{"items":[{"sku":"s"}]}"#),
        ("size(.items)", r#"{"items":[{}]}"#),
        ("let e = (.) def name(x) $x.name name($e.who)", r#"{"who":{"name":"n"}}"#),
        ("def f(n) if ($n) f($n - 1) else 0 f(.id)", r#"{"id":1}"#),
        ("{* - who, items : .}", r#"{"id":1,"who":{},"items":[]}"#),
    ] {
        let program = TestScript { source, ..TestScript::default() }.compile().unwrap();
        assert_eq!(parse_to_string(event, program.projection(), 500).unwrap(), expected, "{source}");
    }
    let script =
        TestScript { source: "$event.id", variables: &[("kafka", "0"), ("event", "0")], ..TestScript::default() };
    let program = script.compile().unwrap();
    assert_eq!(program.variable_projection("kafka"), None);
    assert_eq!(program.variable_projection("event"), Some(&Projection::key("id", Projection::full())));
}
