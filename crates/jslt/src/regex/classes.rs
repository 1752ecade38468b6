//! Java's named character classes, in the syntax of the `regex` crate.

/// Expands `\d`, `\w`, `\s`, `\h` or `\v` to the contents of a character class.
pub(super) fn expand_shorthand(letter: char, unicode: bool) -> Option<&'static str> {
    Some(match (letter, unicode) {
        ('d', false) => "0-9",
        ('d', true) => r"\d",
        ('w', false) => "0-9A-Za-z_",
        ('w', true) => r"\w",
        ('s', false) => r"\x09-\x0D\x20",
        ('s', true) => r"\s",
        ('h', _) => r"\x09\x20\xA0\x{1680}\x{180E}\x{2000}-\x{200A}\x{202F}\x{205F}\x{3000}",
        ('v', _) => r"\x0A-\x0D\x85\x{2028}\x{2029}",
        _ => return None,
    })
}

/// Each POSIX class, in ASCII and under `(?U)`.
const POSIX: [(&str, &str, &str); 13] = [
    ("Lower", "a-z", r"\p{Lowercase}"),
    ("Upper", "A-Z", r"\p{Uppercase}"),
    ("ASCII", r"\x00-\x7F", r"\x00-\x7F"),
    ("Alpha", "A-Za-z", r"\p{Alphabetic}"),
    ("Digit", "0-9", r"\d"),
    ("Alnum", "0-9A-Za-z", r"\p{Alphabetic}\d"),
    ("Punct", r"\x21-\x2F\x3A-\x40\x5B-\x60\x7B-\x7E", r"\p{P}"),
    ("Graph", r"\x21-\x7E", r"[^\s\p{Cc}\p{Cn}]"),
    ("Print", r"\x20-\x7E", r"[^\p{Zl}\p{Zp}\p{Cc}\p{Cn}]"),
    ("Blank", r"\x09\x20", r"\x09\p{Zs}"),
    ("Cntrl", r"\x00-\x1F\x7F", r"\p{Cc}"),
    ("XDigit", "0-9A-Fa-f", r"\d\p{Hex_Digit}"),
    ("Space", r"\x09-\x0D\x20", r"\s"),
];

/// Expands `\p{name}` to the contents of a character class. The `regex` crate validates unknown names.
pub(super) fn expand_property(name: &str, unicode: bool, ignores_case: bool) -> Result<String, String> {
    let name = if ignores_case && matches!(name, "Lower" | "Upper") { "Alpha" } else { name };
    if let Some((_, ascii, unicode_class)) = POSIX.iter().find(|(known, ..)| *known == name) {
        return Ok(if unicode { unicode_class } else { ascii }.to_string());
    }
    if name.starts_with("In")
        || !name.chars().all(|character| character.is_ascii_alphanumeric() || matches!(character, '_' | '=' | ' '))
    {
        return Err(format!("the property {name} is not supported; name a script, as in \\p{{IsGreek}}"));
    }
    Ok(match name {
        "javaLetterOrDigit" | "LD" => r"\p{L}\d".to_owned(),
        "Lu" | "Ll" | "Lt" if ignores_case => r"\p{LC}".to_owned(),
        _ => format!(r"\p{{{}}}", name.strip_prefix("Is").or(name.strip_prefix("java")).unwrap_or(name)),
    })
}
