//! Lowers jsonpath-rust's syntax tree, adding the RFC 9535 type checks that its parser omits.

use std::cmp::Ordering::{Greater, Less};
use std::sync::LazyLock;

use jslt::json::JsonValue;
use jsonpath_rust::parser::errors::JsonPathError;
use jsonpath_rust::parser::model::{
    self, Comparable, Comparison, Filter, FilterAtom, FnArg, Literal, SingularQuery, SingularQuerySegment, Test,
    TestFunction,
};
use jsonpath_rust::parser::parse_json_path;
use regex::{Captures, Regex};

use super::{FilterCondition, FilterOperand, FilterQuery, PathSegment, PathSelector};
use crate::expr::compile_error::ScriptCompileError;

const MAX_SOURCE_BYTES: usize = 8192;

/// Parse time is exponential in the nesting depth of function calls.
const MAX_NESTED_CALLS: usize = 4;

/// The parser rounds or rejects long numbers, so they are passed through it as strings with this prefix.
const NUMBER_PREFIX: char = '\u{10FFFF}';

const STRING_PATTERN: &str = r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*""#;

type LowerResult<T> = Result<T, String>;

pub fn compile_segments(source: &str) -> Result<Vec<PathSegment>, ScriptCompileError> {
    let full_span = 0..source.len();
    if source.len() > MAX_SOURCE_BYTES || get_call_depth(source) > MAX_NESTED_CALLS {
        return Err(ScriptCompileError::new(
            0..0,
            format!("the path has over {MAX_SOURCE_BYTES} bytes, or functions nested over {MAX_NESTED_CALLS} deep"),
        ));
    }
    let marked = mark_long_numbers(source);
    let query = parse_json_path(&marked).map_err(|error| convert_syntax_error(source, &error))?;
    lower_segments(&query.segments).map_err(|message| ScriptCompileError::new(full_span, message))
}

fn get_call_depth(source: &str) -> usize {
    static BRACKET: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!(r"{STRING_PATTERN}|[a-z]\s*\(|[()]")).expect("a valid regex"));
    let (mut call_depths, mut max_depth) = (Vec::new(), 0);
    for token in BRACKET.find_iter(source).map(|token| token.as_str()) {
        if token == ")" {
            call_depths.pop();
        } else if token.ends_with('(') {
            call_depths.push(call_depths.last().unwrap_or(&0) + usize::from(token.len() > 1));
            max_depth = max_depth.max(call_depths[call_depths.len() - 1]);
        }
    }
    max_depth
}

fn mark_long_numbers(source: &str) -> String {
    static COMPARED_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        let number = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?";
        Regex::new(&format!(r"{STRING_PATTERN}|[=<>]\s*({number})|[?(&|]\s*({number})\s*[=!<>]"))
            .expect("a valid regex")
    });
    let mark = |captures: &Captures| match captures.get(1).or(captures.get(2)).map(|number| number.as_str()) {
        Some(digits) if digits.len() > 15 => captures[0].replacen(digits, &format!("'{NUMBER_PREFIX}{digits}'"), 1),
        _ => captures[0].to_owned(),
    };
    COMPARED_NUMBER.replace_all(source, mark).into()
}

fn convert_syntax_error(source: &str, error: &JsonPathError) -> ScriptCompileError {
    let JsonPathError::PestError(error) = error else {
        return ScriptCompileError::new(0..source.len(), error.to_string());
    };
    let (pest::error::InputLocation::Pos(offset) | pest::error::InputLocation::Span((offset, _))) = error.location;
    let offset = source.floor_char_boundary(offset);
    let help = match &source[offset..] {
        _ if !source.starts_with('$') => "a path starts with `$`, as in `$.customer.id`",
        _ if source.matches('[').count() > source.matches(']').count() => "a `[` is never closed",
        rest if rest.starts_with('-') => "write such a name in brackets, as in `$['order-id']`",
        _ => "a filter is written as in `$.items[?@.quantity > 1 && @.sku == 'a']`",
    };
    ScriptCompileError::new(
        offset..source.ceil_char_boundary(offset + 1),
        "this is not a JSONPath as RFC 9535 defines it",
    )
    .with_help(help)
}

fn lower_segments(segments: &[model::Segment]) -> LowerResult<Vec<PathSegment>> {
    segments.iter().map(lower_segment).collect()
}

fn lower_segment(parsed: &model::Segment) -> LowerResult<PathSegment> {
    let selectors = match parsed {
        model::Segment::Descendant(inner) => {
            return Ok(PathSegment { is_descendant: true, ..lower_segment(inner)? });
        }
        model::Segment::Selector(selector) => std::slice::from_ref(selector),
        model::Segment::Selectors(selectors) => selectors,
    };
    let selectors = selectors.iter().map(|selector| {
        Ok(match selector {
            model::Selector::Name(name) => PathSelector::Name(name.clone()),
            model::Selector::Wildcard => PathSelector::Wildcard,
            model::Selector::Index(index) => PathSelector::Index(*index),
            model::Selector::Slice(start, end, step) => PathSelector::Slice(*start, *end, step.unwrap_or(1)),
            model::Selector::Filter(filter) => PathSelector::Filter(lower_condition(filter)?),
        })
    });
    Ok(PathSegment { is_descendant: false, selectors: selectors.collect::<LowerResult<_>>()? })
}

fn lower_condition(filter: &Filter) -> LowerResult<FilterCondition> {
    let lower_all = |filters: &[Filter]| filters.iter().map(lower_condition).collect::<LowerResult<_>>();
    let (inner, is_negated) = match filter {
        Filter::Or(filters) => (FilterCondition::Any(lower_all(filters)?), false),
        Filter::And(filters) => (FilterCondition::All(lower_all(filters)?), false),
        Filter::Atom(FilterAtom::Filter { expr, not }) => (lower_condition(expr)?, *not),
        Filter::Atom(FilterAtom::Test { expr, not }) => (lower_test(expr)?, *not),
        Filter::Atom(FilterAtom::Comparison(comparison)) => {
            let (left, right) = comparison.vals();
            let operands = [lower_comparable(left)?, lower_comparable(right)?].into();
            let compared = match **comparison {
                Comparison::Eq(..) | Comparison::Ne(..) => FilterCondition::Equal(operands),
                Comparison::Lt(..) => FilterCondition::Ordered(Less, false, operands),
                Comparison::Lte(..) => FilterCondition::Ordered(Less, true, operands),
                Comparison::Gt(..) => FilterCondition::Ordered(Greater, false, operands),
                Comparison::Gte(..) => FilterCondition::Ordered(Greater, true, operands),
            };
            (compared, matches!(**comparison, Comparison::Ne(..)))
        }
    };
    Ok(if is_negated { FilterCondition::Not(inner.into()) } else { inner })
}

fn lower_test(test: &Test) -> LowerResult<FilterCondition> {
    let Test::Function(function) = test else {
        return lower_query(test).map(FilterCondition::Exists);
    };
    match &**function {
        TestFunction::Match(text, pattern) => {
            Ok(FilterCondition::Matches(true, [lower_argument(text)?, lower_argument(pattern)?].into()))
        }
        TestFunction::Search(text, pattern) => {
            Ok(FilterCondition::Matches(false, [lower_argument(text)?, lower_argument(pattern)?].into()))
        }
        TestFunction::Custom(name, _) => {
            Err(format!("RFC 9535 has no function `{name}`; it has `length`, `count`, `value`, `match` and `search`"))
        }
        _ => Err("`length`, `count` and `value` return a value, which must be compared with something".into()),
    }
}

fn lower_query(test: &Test) -> LowerResult<FilterQuery> {
    match test {
        Test::RelQuery(segments) => Ok(FilterQuery { is_relative: true, segments: lower_segments(segments)? }),
        Test::AbsQuery(query) => Ok(FilterQuery { is_relative: false, segments: lower_segments(&query.segments)? }),
        Test::Function(_) => Err(EXPECTED_PATH.into()),
    }
}

const EXPECTED_PATH: &str = "`count` and `value` take a path";
const EXPECTED_VALUE: &str = "a function needs one value here: a literal, or a path of names and indices";

fn lower_comparable(comparable: &Comparable) -> LowerResult<FilterOperand> {
    let (is_relative, steps) = match comparable {
        Comparable::Literal(parsed) => return Ok(lower_literal(parsed)),
        Comparable::Function(parsed) => return lower_function(parsed),
        Comparable::SingularQuery(SingularQuery::Current(steps)) => (true, steps),
        Comparable::SingularQuery(SingularQuery::Root(steps)) => (false, steps),
    };
    let selectors = steps.iter().map(|step| match step {
        SingularQuerySegment::Name(name) => PathSelector::Name(name.clone()),
        SingularQuerySegment::Index(index) => PathSelector::Index(*index),
    });
    let segments = selectors.map(|selector| PathSegment { is_descendant: false, selectors: vec![selector] }).collect();
    Ok(FilterOperand::Singular(FilterQuery { is_relative, segments }))
}

fn lower_literal(literal: &Literal) -> FilterOperand {
    match literal {
        Literal::Null => FilterOperand::Scalar(JsonValue::Null),
        Literal::Bool(flag) => FilterOperand::Scalar(JsonValue::Bool(*flag)),
        Literal::Int(number) => FilterOperand::Scalar(JsonValue::Int(*number)),
        Literal::Float(number) => FilterOperand::Scalar(JsonValue::Float(*number)),
        Literal::String(text) => {
            match text.strip_prefix(NUMBER_PREFIX).filter(|digits| digits.parse::<f64>().is_ok()) {
                Some(digits) => digits.parse().map_or_else(
                    |_| FilterOperand::Number(digits.into()),
                    |number| FilterOperand::Scalar(JsonValue::Int(number)),
                ),
                None => FilterOperand::String(text.clone()),
            }
        }
    }
}

fn lower_function(function: &TestFunction) -> LowerResult<FilterOperand> {
    match function {
        TestFunction::Length(inner) => Ok(FilterOperand::Length(lower_argument(inner)?.into())),
        TestFunction::Count(FnArg::Test(nodes)) => lower_query(nodes).map(FilterOperand::Count),
        TestFunction::Value(FnArg::Test(nodes)) => lower_query(nodes).map(FilterOperand::Value),
        TestFunction::Count(_) | TestFunction::Value(_) => Err(EXPECTED_PATH.into()),
        _ => Err(EXPECTED_VALUE.into()),
    }
}

fn lower_argument(argument: &FnArg) -> LowerResult<FilterOperand> {
    let query = match argument {
        FnArg::Literal(parsed) => return Ok(lower_literal(parsed)),
        FnArg::Filter(_) => return Err(EXPECTED_VALUE.into()),
        FnArg::Test(test) => match &**test {
            Test::Function(parsed) => return lower_function(parsed),
            test => lower_query(test)?,
        },
    };
    let is_singular = |segment: &PathSegment| {
        !segment.is_descendant && matches!(segment.selectors[..], [PathSelector::Name(_) | PathSelector::Index(_)])
    };
    if query.segments.iter().all(is_singular) { Ok(FilterOperand::Singular(query)) } else { Err(EXPECTED_VALUE.into()) }
}
