//! Splits a script into tokens. The longest match wins, so `a-1` is one name.

use super::{CompileResult, Operator, SourceSpan};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum JsltToken {
    Name,
    /// `module:function`
    QualifiedName,
    Variable,
    Number,
    String,
    Keyword(&'static str),
    Operator(Operator),
    Punctuation(char),
    End,
}

const KEYWORDS: [&str; 10] = ["null", "true", "false", "if", "else", "let", "for", "def", "import", "as"];

const OPERATORS: [(&str, Operator); 13] = [
    ("==", Operator::Equal),
    ("!=", Operator::NotEqual),
    ("<=", Operator::LessOrEqual),
    (">=", Operator::GreaterOrEqual),
    ("<", Operator::Less),
    (">", Operator::Greater),
    ("+", Operator::Add),
    ("-", Operator::Subtract),
    ("*", Operator::Multiply),
    ("/", Operator::Divide),
    ("|", Operator::Pipe),
    ("or", Operator::Or),
    ("and", Operator::And),
];

/// Tokenizes `text`, which has the source index `source`. The last token is [`JsltToken::End`].
pub(super) fn tokenize(text: &str, source: u32) -> CompileResult<Vec<(JsltToken, SourceSpan)>> {
    let mut tokens = Vec::new();
    let mut start = 0;
    loop {
        start = text.len() - skip_trivia(&text[start..]).len();
        let span = |length: usize| SourceSpan { source, start: start as u32, end: (start + length) as u32 };
        let rest = &text[start..];
        let Some(first) = rest.chars().next() else {
            tokens.push((JsltToken::End, span(0)));
            return Ok(tokens);
        };
        let Some((token, length)) = scan_token(rest, text[..start].ends_with('.')) else {
            let error = span(first.len_utf8()).error(match first {
                '"' => "this string is never closed".to_owned(),
                _ => format!("unexpected character {first:?}"),
            });
            return Err(match suggest_fix(first) {
                Some(help) => error.with_help(help),
                None => error,
            });
        };
        tokens.push((token, span(length)));
        start += length;
    }
}

fn suggest_fix(unexpected: char) -> Option<&'static str> {
    Some(match unexpected {
        '\'' => "strings take double quotes",
        '&' => "write `and`",
        '!' => "write `not(…)`",
        '%' => "write `mod(a, b)`",
        '#' => "comments start with `//`",
        '@' | '$' => "a key with this character needs quotes, as in `.\"@type\"`",
        _ => return None,
    })
}

fn skip_trivia(mut rest: &str) -> &str {
    loop {
        rest = rest.trim_ascii_start();
        if !rest.starts_with("//") {
            return rest;
        }
        rest = rest.trim_start_matches(|character| character != '\n' && character != '\r');
    }
}

/// Returns the first token of `rest` and its length in bytes.
fn scan_token(rest: &str, after_dot: bool) -> Option<(JsltToken, usize)> {
    let (name_length, number_length) = (scan_name(rest), scan_number(rest.as_bytes()));
    if number_length > 0 && number_length >= name_length {
        return Some((JsltToken::Number, number_length));
    }
    if let Some((symbol, operator)) =
        OPERATORS.iter().find(|(symbol, _)| rest.starts_with(symbol) && symbol.len() >= name_length)
    {
        return Some((JsltToken::Operator(*operator), symbol.len()));
    }
    if name_length > 0 {
        let function_length = rest[name_length..].strip_prefix(':').map_or(0, scan_name);
        if function_length > 0 && !after_dot && skip_trivia(&rest[name_length + 1 + function_length..]).starts_with('(')
        {
            return Some((JsltToken::QualifiedName, name_length + 1 + function_length));
        }
        let keyword = KEYWORDS.iter().find(|keyword| **keyword == &rest[..name_length]);
        return Some((keyword.map_or(JsltToken::Name, |keyword| JsltToken::Keyword(keyword)), name_length));
    }
    match rest.chars().next()? {
        '$' => Some((JsltToken::Variable, 1 + scan_name(&rest[1..]))).filter(|(_, length)| *length > 1),
        '"' => Some((JsltToken::String, scan_string(rest.as_bytes())?)),
        punctuation @ ('(' | ')' | '[' | ']' | '{' | '}' | ',' | ':' | '.' | '=') => {
            Some((JsltToken::Punctuation(punctuation), 1))
        }
        _ => None,
    }
}

fn scan_name(text: &str) -> usize {
    text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | 0x80..)).count()
}

fn scan_number(bytes: &[u8]) -> usize {
    let count_digits = |from: usize| bytes.iter().skip(from).take_while(|byte| byte.is_ascii_digit()).count();
    let sign_length = usize::from(bytes.first() == Some(&b'-'));
    let mut end = match bytes.get(sign_length) {
        Some(b'0') => sign_length + 1,
        Some(b'1'..=b'9') => sign_length + count_digits(sign_length),
        _ => return 0,
    };
    if bytes.get(end) == Some(&b'.') && count_digits(end + 1) > 0 {
        end += 1 + count_digits(end + 1);
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        let exponent_start = end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-')));
        if count_digits(exponent_start) > 0 {
            end = exponent_start + count_digits(exponent_start);
        }
    }
    end
}

fn scan_string(bytes: &[u8]) -> Option<usize> {
    let mut offset = 1;
    loop {
        match bytes.get(offset)? {
            b'"' => return Some(offset + 1),
            b'\\' => offset += 2,
            _ => offset += 1,
        }
    }
}

/// Decodes a string token. It uses JSON's escapes, but may contain raw line breaks and tabs.
pub(super) fn unquote(token: &str, span: SourceSpan) -> CompileResult<String> {
    let mut json = String::with_capacity(token.len());
    for character in token.chars() {
        let escaped = character < ' ' && json.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
        if character < ' ' && !escaped {
            json += &format!("\\u{:04x}", u32::from(character));
        } else {
            json.push(character);
        }
    }
    jiter::Jiter::new(json.as_bytes()).next_str().map(str::to_owned).map_err(|_| {
        span.error("this string has an invalid escape").with_help("double a backslash to keep it, as in \"\\\\d\"")
    })
}
