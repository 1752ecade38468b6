use proptest::prelude::*;

use super::*;

/// Returns at most the given number of bytes per read, like a pipe.
struct ChunkedReader(io::Cursor<Vec<u8>>, usize);

impl Read for ChunkedReader {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let chunk_size = self.1.min(output.len());
        self.0.read(&mut output[..chunk_size])
    }
}

fn read_with_lines(input: &[u8], format: EventFileFormat, chunk_size: usize) -> Result<Vec<(u64, Vec<u8>)>> {
    let limits = Limits { event_bytes: 1000, ..Limits::default() };
    let mut file = EventFile::new("f", ChunkedReader(io::Cursor::new(input.to_vec()), chunk_size), format, &limits);
    let mut events = Vec::new();
    while let Some(event) = file.next_event()? {
        events.push((event.line, event.bytes.to_vec()));
    }
    Ok(events)
}

/// Reads all events, and asserts that the result does not depend on the read size.
fn read_events(input: impl AsRef<[u8]>) -> Vec<String> {
    let whole = read_with_lines(input.as_ref(), EventFileFormat::Auto, usize::MAX).unwrap();
    assert_eq!(whole, read_with_lines(input.as_ref(), EventFileFormat::Auto, 1).unwrap());
    whole.iter().map(|(_, bytes)| String::from_utf8_lossy(bytes).into()).collect()
}

#[test]
fn every_layout_gives_the_same_events() {
    let (a, b) = (r#"{"a":"x \" y"}"#, r#"{"b":[{"c":1.50}]}"#);
    let indented = "{\n  \"a\": \"x \\\" y\"\n}#{\n  \"b\": [\n    {\"c\": 1.50}\n\n  ]\n}";
    let layouts = [
        format!("{a}\n{b}\n"),
        format!("\n{a}\n \t\n\n{b}"),
        format!("[{a},{b}]"),
        format!("[{a},\n{b}\n]\n\n"),
        format!("[ {a}\n, {b}\n]"),
        format!("[\n{a},\n{b},\n]"),
        format!("{a}\n{{\"b\":[\n{{\"c\":1.50}}]\n}}"),
        indented.replace('#', "\n"),
        format!("[{}]", indented.replace('#', ", ")),
        format!("[\n{}\n]", indented.replace('#', ",\n")),
    ];
    for text in layouts {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for input in [text.as_bytes(), windows.as_bytes(), &utf16] {
            assert_eq!(read_events(input), [a, b], "{text}");
        }
    }
}

#[test]
fn an_invalid_line_is_one_event() {
    let lines = [
        "{\"a\":1",
        "{\"a\":",
        "{\"a\":[",
        "{",
        "[",
        "[1,",
        "[{\"a\":1",
        "[INFO] up",
        " no ",
        "{} x",
        "}",
        "{\"a\":\"b",
    ];
    for invalid in lines {
        assert_eq!(
            read_events(format!("{{}}\n{invalid}\n{{}}\n {{}}\n{invalid}")),
            ["{}", invalid, "{}", " {}", invalid]
        );
        assert_eq!(read_events(format!("{{}}\n{invalid}\n  {{}}\n")), ["{}", invalid, "  {}"]);
        if invalid != "[" {
            assert_eq!(read_events(format!("{invalid}\n{{}}\n")), [invalid, "{}"]);
        }
    }
}

#[test]
fn an_invalid_indented_document_is_one_event() {
    let invalid = "{\n  \"a\": 1\n  \"b\": [\n    {\"inner\": 1}\n  ]\n}";
    assert_eq!(read_events(format!("{invalid}\n{{\n  \"c\": 1\n}}")), [invalid, "{\"c\":1}"]);
    assert_eq!(read_events(format!("[\n{invalid},\n{{\"c\":1}}\n]")), [invalid, "{\"c\":1}"]);
    assert_eq!(read_events("{\"a\":\n{\n  \"c\": 1\n}\n{}"), ["{\"a\":", "{\"c\":1}", "{}"]);
    assert_eq!(read_events("[\n  {\"a\":1,\n  {\"c\":1}\n]"), ["{\"a\":1", "{\"c\":1}"]);
}

#[test]
fn only_a_single_array_of_objects_is_split() {
    assert_eq!(read_events("[1,2]\n"), ["[1,2]"]);
    assert_eq!(read_events("[{}]\n[{}]\n"), ["[{}]", "[{}]"]);
    assert_eq!(read_events("[{},null,12]"), ["{}", "null", "12"]);
    assert_eq!(read_events("// a\n[\n{}\n]\n[\n{},{}\n]"), ["// a", "{}", "{}", "{}"]);
    assert!(read_events("[]").is_empty());
    let long = format!("[{}{{}}]", "{\"a\":1},".repeat(40_000));
    assert_eq!(read_with_lines(long.as_bytes(), EventFileFormat::Auto, usize::MAX).unwrap().len(), 40_001);
    assert!(matches!(
        read_with_lines(b"[\n{},\n{}", EventFileFormat::Auto, 9),
        Err(EventFileError::UnclosedArray { .. })
    ));
}

#[test]
fn the_lines_format_returns_every_line() {
    let events = read_with_lines(b"[{}]\r\n\n{\n \xff}", EventFileFormat::Lines, 3).unwrap();
    let expected: [&[u8]; 4] = [b"[{}]", b"", b"{", b" \xff}"];
    assert_eq!(events, (1..).zip(expected.map(Vec::from)).collect::<Vec<_>>());
}

#[test]
fn an_event_over_the_limit_is_rejected_with_its_line() {
    for length in [1001, 1_000_000] {
        let input = format!("{{}}\n\n\"{}\"\n{{}}", "x".repeat(length - 2));
        let error = read_with_lines(input.as_bytes(), EventFileFormat::Auto, usize::MAX).unwrap_err().to_string();
        assert!(error.starts_with("f:3: ") && error.contains("eventBytes"), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn truncated_lines_are_returned_unchanged(lengths in prop::collection::vec(1usize..60, 1..12)) {
        let line = r#"{"id":1,"a":{"b":"} {"},"c":[{"d":[]},2]}"#;
        let mut lines: Vec<_> = lengths.iter().map(|&length| &line[..length.min(line.len())]).collect();
        lines.push(line);
        prop_assert_eq!(read_events(lines.join("\n")), lines);
    }

    #[test]
    fn the_result_does_not_depend_on_the_read_size(input in r#"[\[\]{}",:1 \n]{0,40}"#) {
        let [whole, chunked] = [usize::MAX, 1].map(|chunk_size| read_with_lines(input.as_bytes(), EventFileFormat::Auto, chunk_size).ok());
        prop_assert_eq!(whole, chunked);
    }
}
