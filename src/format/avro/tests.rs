use super::*;
use crate::model::Limits;

const LIST: &str =
    r#"{"type": "record", "name": "a.L", "fields": [{"name": "next", "type": ["null", "L"], "default": 5}]}"#;
const NULLS: &str = r#"{"type": "array", "items": "null"}"#;

fn transcode_datum(schema: &WriterSchema, datum: &[u8]) -> Result<String, AvroDecodeError> {
    let limits = Limits { event_bytes: 1000, nesting: 3, ..Limits::default() };
    let mut out = Vec::new();
    transcode_to_json(schema, datum, &limits, &mut out).map(|()| String::from_utf8(out).unwrap())
}

#[test]
fn parses_magic_byte_and_schema_id() {
    assert_eq!(parse_confluent_frame(b"\0\0\0\x01\x02x"), Some((258, &b"x"[..])));
    assert_eq!(parse_confluent_frame(b"\0\0\0\0\x01"), Some((1, &b""[..])));
    assert_eq!(parse_confluent_frame(b"\0\0\0\0"), None);
    assert_eq!(parse_confluent_frame(b"12345"), None);
}

#[test]
fn decodes_boundary_values() {
    let build_datum_error = |cause, offset| Err(AvroDecodeError::Datum(cause, offset));
    let decimal = r#"{"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}"#;
    let big_decimal = r#"{"type": "bytes", "logicalType": "big-decimal"}"#;
    let uuid = r#"{"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"}"#;
    let ints = r#"{"type": "array", "items": "int"}"#;
    let (long, text) = (r#""long""#, r#""string""#);
    for (schema, datum, expected) in [
        (long, "ffffffffffffffffff01", Ok("-9223372036854775808")),
        (long, "ffffffffffffffffff02", build_datum_error("a number has over 64 bits", 10)),
        (long, "80", build_datum_error("the datum is truncated", 1)),
        (long, "0200", build_datum_error("the datum has trailing bytes", 1)),
        (r#""int""#, "8080808010", build_datum_error("an int is out of range", 5)),
        (r#""boolean""#, "02", build_datum_error("a boolean is neither 0 nor 1", 1)),
        (r#""float""#, "0000c07f", Ok("null")),
        (text, "01", build_datum_error("a length is negative", 1)),
        (text, "feffffff0f", build_datum_error("the datum is truncated", 5)),
        (text, "02ff", build_datum_error("a string is not UTF-8", 2)),
        (decimal, "02fb", Ok("-0.05")),
        (decimal, "00", Ok("0.00")),
        (big_decimal, "06020f02", Ok("1.5")),
        (big_decimal, "06020f03", Ok("15E2")),
        (uuid, &"ab".repeat(16), Ok(r#""abababab-abab-abab-abab-abababababab""#)),
        // A block with its size, then one without.
        (ints, "03040204020600", Ok("[1,2,3]")),
        (NULLS, "00", Ok("[]")),
        (NULLS, "feffffffffffffff7f00", Err(AvroDecodeError::TooLarge)),
        (LIST, "020200", Ok(r#"{"next":{"next":{"next":null}}}"#)),
        (LIST, "02020200", Err(AvroDecodeError::TooDeep)),
        (LIST, "04", build_datum_error("a union has no such branch", 1)),
    ] {
        let parsed = WriterSchema::parse(schema, &[]).unwrap();
        let actual = transcode_datum(&parsed, &hex::decode(datum).unwrap());
        assert_eq!(actual, expected.map(String::from), "{schema} {datum}");
    }
}

#[test]
fn any_bytes_give_json_or_an_error() {
    let map = r#"{"type": "map", "values": ["string", "float", "bytes"]}"#;
    let big_decimal = r#"{"type": "bytes", "logicalType": "big-decimal"}"#;
    let union = format!(r#"[{LIST}, {NULLS}, {map}, {big_decimal}, "long"]"#);
    let schema = WriterSchema::parse(&union, &[]).unwrap();
    let (mut random, mut decoded_count) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..50_000 {
        let bytes = [0, 0, 0, 1, 2, 2, 2, 4, 6, 8, b'"', 0xff];
        let datum = Vec::from_iter((0..random.u8(..9)).filter_map(|_| random.choice(bytes)));
        if let Ok(json) = transcode_datum(&schema, &datum) {
            serde_json::from_str::<serde::de::IgnoredAny>(&json).expect(&json);
            decoded_count += 1;
        }
    }
    assert!(decoded_count > 1000, "{decoded_count}");
}
