//! Fuzzes both parsers. Checks that nothing panics, that error spans are valid, and that JSON round-trips.

#![no_main]

use jslt::json::{self, Bump, Projection};
use jslt::{CompileOptions, JsltProgram};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(source) = str::from_utf8(bytes)
        && let Err(error) = JsltProgram::compile(source, &CompileOptions::default())
    {
        assert!(source.get(error.location.span.clone()).is_some(), "{error}");
    }
    let arena = Bump::new();
    let full = json::parse(bytes, &arena, &Projection::full(), 300);
    assert_eq!(json::parse(bytes, &arena, &Projection::empty(), 300).is_ok(), full.is_ok());
    if let Ok(value) = full {
        let text = value.to_string();
        assert_eq!(json::parse(text.as_bytes(), &arena, &Projection::full(), 300), Ok(value));
    }
});
