//! Finds the fields in which two JSON values differ.

use std::collections::BTreeMap;

use jslt::json::JsonValue;

/// Appends `key` to `path`, in the syntax of a script.
pub fn build_member_path(path: &str, key: &str) -> String {
    if !key.is_empty() && key.chars().all(char::is_alphanumeric) {
        format!("{path}.{key}")
    } else {
        format!("{path}.{}", JsonValue::String(key))
    }
}

/// Calls `on_difference` with each path at which `[before, after]` differ, and with both values there.
/// Key order is ignored, and all items of an array share the path `[]`.
pub(super) fn compare_values<'a>(
    path: &str,
    values: [Option<JsonValue<'a>>; 2],
    on_difference: &mut impl FnMut(&str, [Option<JsonValue<'a>>; 2]),
) {
    match values {
        [before, after] if before == after => {}
        [Some(JsonValue::Object(before)), Some(JsonValue::Object(after))] => {
            let mut members = BTreeMap::<_, [_; 2]>::new();
            for (side, object) in [before, after].into_iter().enumerate() {
                for &(key, value) in object {
                    members.entry(key).or_default()[side] = Some(value);
                }
            }
            for (key, values) in members {
                compare_values(&build_member_path(path, key), values, on_difference);
            }
        }
        [Some(JsonValue::Array(before)), Some(JsonValue::Array(after))] => {
            let path = format!("{}[]", if path.is_empty() { "." } else { path });
            for index in 0..before.len().max(after.len()) {
                let items = [before, after].map(|items| items.get(index).copied());
                compare_values(&path, items, on_difference);
            }
        }
        _ => on_difference(if path.is_empty() { "." } else { path }, values),
    }
}

#[cfg(test)]
mod tests {
    use jslt::json::{self, Bump, Projection};

    use super::*;

    #[test]
    fn differences_have_paths() {
        for (before, after, expected) in [
            (r#"{"a":1,"b":[2]}"#, r#"{"b":[2],"a":1}"#, ""),
            (r#"{"a":{"b":1}}"#, r#"{"a":{"b":"1"}}"#, r#".a.b 1 "1";"#),
            (r#"{"a":null}"#, r#"{"b c":{}}"#, r#".a null -;."b c" - {};"#),
            (r#"[{"n":1}]"#, r#"[{"n":2},3]"#, ".[].n 1 2;.[] - 3;"),
            ("[]", "{}", ". [] {};"),
            ("228930314431312345678", "228930314431312345679", ". 228930314431312345678 228930314431312345679;"),
        ] {
            let (arena, mut actual) = (Bump::new(), String::new());
            let values = [before, after].map(|text| json::parse(text.as_bytes(), &arena, &Projection::full(), 9).ok());
            compare_values("", values, &mut |path, values| {
                let [before, after] = values.map(|value| value.map_or("-".into(), |value| value.to_string()));
                actual += &format!("{path} {before} {after};");
            });
            assert_eq!(actual, expected);
        }
    }
}
