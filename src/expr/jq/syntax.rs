//! Parses a jq script within size limits, and builds its compile errors.

use std::ops::Range;

use jaq_core::compile::Undefined;
use jaq_core::load::lex::{self, Lexer, StrPart, Tok, Token};
use jaq_core::load::parse::{Expect, Parser, Term};
use jaq_core::path::Part;

use super::interpreter;
use crate::expr::compile_error::ScriptCompileError;

pub type JqTerm<'s> = Term<&'s str>;

/// jaq's lexer, parser and compiler recurse without a limit, and have large frames in debug builds.
pub const MAX_TOKENS: usize = if cfg!(debug_assertions) { 4_000 } else { 20_000 };
const MAX_NESTING: usize = 500;

/// jq names that are not supported in a stream processor, with the help text for each.
const UNAVAILABLE_NAMES: &[(&[&str], &str)] = &[
    (&["env", "$ENV"], "a script cannot read the server's environment"),
    (
        &["input", "inputs", "input_filename", "input_line_number"],
        "a script sees one event at a time; `$kafka` says where it is from",
    ),
    (&["halt", "halt_error"], "use `error` to fail this event, or `empty` to drop it"),
];

pub fn parse(source: &str) -> Result<JqTerm<'_>, ScriptCompileError> {
    let build_size_error = || {
        ScriptCompileError::new(
            0..0,
            format!("the script has more than {MAX_TOKENS} tokens, or brackets nested over {MAX_NESTING} deep"),
        )
        .with_help("split it between an ingress and an egress, or keep a large table in a string for `fromjson`")
    };
    if source.bytes().filter(|byte| b"([{".contains(byte)).count() > MAX_TOKENS {
        return Err(build_size_error());
    }
    let tokens = Lexer::new(source).lex().map_err(|errors| convert_lexer_error(source, &errors[0]))?;
    if count_tokens(&tokens, MAX_NESTING) > MAX_TOKENS {
        return Err(build_size_error());
    }
    match tokens.first() {
        None => {
            return Err(
                ScriptCompileError::new(0..0, "the script is empty").with_help("`.` passes the event on as it is")
            );
        }
        Some(Token(word @ ("import" | "include" | "module"), _)) => {
            return Err(ScriptCompileError::new(get_span(source, word), "a jq script cannot use modules")
                .with_help("copy the definitions into the script"));
        }
        Some(_) => {}
    }
    Parser::new(&tokens).parse(Parser::term).map_err(|errors| {
        let (expected, found) = &errors[0];
        convert_parser_error(source, expected, Token::opt_as_str(*found, source))
    })
}

/// Counts `tokens` recursively. Returns more than `MAX_TOKENS` if they nest deeper than `remaining_depth`.
fn count_tokens(tokens: &[Token<&str>], remaining_depth: usize) -> usize {
    let Some(remaining_depth) = remaining_depth.checked_sub(1) else {
        return MAX_TOKENS + 1;
    };
    let count_part = |part: &StrPart<&str, Token<&str>>| match part {
        StrPart::Term(token) => count_tokens(std::slice::from_ref(token), remaining_depth + 1),
        _ => 1,
    };
    let count_token = |Token(_, token): &Token<&str>| match token {
        Tok::Block(inner) => 1 + count_tokens(inner, remaining_depth),
        Tok::Str(parts) => parts.iter().map(count_part).sum::<usize>().max(1),
        _ => 1,
    };
    tokens.iter().map(count_token).sum()
}

fn convert_lexer_error(source: &str, (expected, rest): &lex::Error<&str>) -> ScriptCompileError {
    let next = &rest[..rest.ceil_char_boundary(1)];
    match expected {
        lex::Expect::Delim(open) if next.is_empty() => {
            ScriptCompileError::new(get_span(source, open), format!("this `{open}` is never closed"))
        }
        lex::Expect::Token | lex::Expect::Delim(_) => {
            let error = ScriptCompileError::new(
                get_span(source, next),
                format!("unexpected `{}`", next.escape_debug().collect::<String>().replace("\\'", "'")),
            );
            match next {
                "'" | "“" | "”" | "‘" | "’" => error.with_help("strings take straight double quotes"),
                "&" => error.with_help("jq writes `and` and `or`"),
                _ => error,
            }
        }
        _ => ScriptCompileError::new(
            get_span(source, next),
            format!("expected a {}", expected.as_str().replace("identifier", "name")),
        ),
    }
}

fn convert_parser_error(source: &str, expected: &Expect<&str>, found: &str) -> ScriptCompileError {
    let description = match expected {
        Expect::Just(token) => format!("`{token}`"),
        Expect::Nothing => "an operator or the end of the script".into(),
        Expect::Term => "an expression".into(),
        Expect::ElseOrEnd => "`elif`, `else` or `end`".into(),
        Expect::AssocOp => "parentheses around one of the comparisons".into(),
        Expect::Ident | Expect::Arg => "a name".into(),
        other => format!("a {}", other.as_str()),
    };
    let span = get_span(source, found);
    let is_alternative = source[span.start..].starts_with("?//");
    let error = ScriptCompileError::new(span, format!("expected {description}"));
    match found {
        "||" => error.with_help("jq writes `and` and `or`"),
        _ if is_alternative => error.with_help("`?//` is not supported; test the value's `type`, or use `try … catch`"),
        _ => error,
    }
}

/// Builds the error for the undefined `name`. `script_names` are the script's definitions and variables.
pub fn build_undefined_error(
    source: &str,
    name: &str,
    undefined_kind: &Undefined,
    script_names: &[(&str, usize)],
) -> ScriptCompileError {
    let span = get_span(source, name);
    if let Some((_, help)) = UNAVAILABLE_NAMES.iter().find(|(names, _)| names.contains(&name)) {
        return ScriptCompileError::new(span, format!("`{name}` is not available")).with_help(*help);
    }
    let known: Vec<_> = interpreter::list_signatures()
        .map(|(name, arity)| (name as &str, arity))
        .chain(script_names.iter().copied())
        .collect();
    let mut arities: Vec<_> = known.iter().filter(|known| known.0 == name).map(|known| known.1).collect();
    let noun = match undefined_kind {
        Undefined::Filter(arity) if !arities.is_empty() && !arities.contains(arity) => {
            arities.sort_unstable();
            arities.dedup();
            let counts: Vec<_> = arities.iter().map(usize::to_string).collect();
            let plural = if arities == [1] { "" } else { "s" };
            let message = format!("`{name}` takes {} argument{plural}, not {arity}", counts.join(" or "));
            return ScriptCompileError::new(span, message).with_help("arguments are separated by `;`");
        }
        Undefined::Filter(_) => "function",
        other => other.as_str(),
    };
    let error = ScriptCompileError::new(span, format!("unknown {noun} `{name}`"));
    let candidates = known
        .iter()
        .map(|known| known.0)
        .filter(|known| *known != name && known.starts_with('$') == name.starts_with('$'));
    let prefix = &name[..name.floor_char_boundary(64)];
    let nearest =
        candidates.map(|known| (strsim::osa_distance(prefix, &known[..known.floor_char_boundary(64)]), known)).min();
    match nearest.filter(|(distance, _)| *distance <= name.len().div_ceil(3)) {
        Some((_, nearest)) => error.with_help(format!("did you mean `{nearest}`?")),
        None if noun == "function" => error.with_help(format!("a field of the event is written `.{name}`")),
        None => error,
    }
}

fn find_offset(source: &str, part: &str) -> Option<usize> {
    part.as_ptr().addr().checked_sub(source.as_ptr().addr()).filter(|start| *start <= source.len())
}

pub fn get_span(source: &str, part: &str) -> Range<usize> {
    find_offset(source, part).map_or(0..0, |start| start..start + part.len())
}

/// Returns the byte offset of `term`. jaq's tree has no spans, but its strings are slices of `source`.
pub fn get_term_offset(mut term: &JqTerm, source: &str) -> Option<usize> {
    for _ in 0..16 {
        term = match term {
            Term::Num(part) | Term::Var(part) | Term::Call(part, _) | Term::Fold(part, ..) => {
                return find_offset(source, part);
            }
            Term::Label(part, _) | Term::Break(part) => return find_offset(source, part),
            Term::Str(Some(format), _) => return find_offset(source, format),
            Term::Str(None, parts) => match parts.first()? {
                StrPart::Str(part) => return find_offset(source, part),
                StrPart::Term(inner) => inner,
                StrPart::Char(_) => return None,
            },
            Term::Path(base, path) => match (&**base, &path.0.first()?.0) {
                (Term::Id, Part::Index(key)) => key,
                _ => base,
            },
            Term::BinOp(left, _, right) if matches!(**right, Term::Id | Term::Arr(None)) => left,
            Term::BinOp(_, _, inner) | Term::Neg(inner) | Term::Arr(Some(inner)) | Term::TryCatch(inner, _) => inner,
            Term::Obj(members) => &members.first()?.0,
            _ => return None,
        };
    }
    None
}

/// Returns the value of `term` if it is a string literal without interpolation.
pub fn as_string_literal(term: &JqTerm) -> Option<String> {
    let Term::Str(None, parts) = term else {
        return None;
    };
    parts.iter().try_fold(String::new(), |mut text, part| {
        match part {
            StrPart::Str(fragment) => text.push_str(fragment),
            StrPart::Char(character) => text.push(*character),
            StrPart::Term(_) => return None,
        }
        Some(text)
    })
}

/// Calls `visit` on each direct child of `term`, excluding those in patterns and definitions.
pub fn visit_children<'s>(term: &mut JqTerm<'s>, visit: &mut dyn FnMut(&mut JqTerm<'s>)) {
    match term {
        Term::Id | Term::Recurse | Term::Num(_) | Term::Break(_) | Term::Var(_) | Term::Arr(None) => {}
        Term::Arr(Some(inner)) | Term::Neg(inner) | Term::Label(_, inner) | Term::Def(_, inner) => visit(inner),
        Term::Str(_, parts) => parts.iter_mut().for_each(|part| {
            if let StrPart::Term(inner) = part {
                visit(inner);
            }
        }),
        Term::Obj(members) => {
            members.iter_mut().flat_map(|(key, value)| [Some(key), value.as_mut()]).flatten().for_each(visit)
        }
        Term::BinOp(left, _, right) => [&mut **left, right].into_iter().for_each(visit),
        Term::Fold(_, source, _, parts) => std::iter::once(&mut **source).chain(parts).for_each(visit),
        Term::TryCatch(body, handler) => std::iter::once(&mut **body).chain(handler.as_deref_mut()).for_each(visit),
        Term::IfThenElse(branches, otherwise) => {
            branches
                .iter_mut()
                .flat_map(|(condition, then)| [condition, then])
                .chain(otherwise.as_deref_mut())
                .for_each(visit);
        }
        Term::Call(_, arguments) => arguments.iter_mut().for_each(visit),
        Term::Path(base, path) => {
            visit(base);
            for (part, _) in &mut path.0 {
                match part {
                    Part::Index(key) => visit(key),
                    Part::Range(start, end) => start.iter_mut().chain(end).for_each(&mut *visit),
                }
            }
        }
    }
}
