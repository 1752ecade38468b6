//! Tests JSONPath results, compile errors, limits and projections.

use fastrand::Rng;
use jslt::EvalErrorKind;
use jslt::json::{self, Bump, Projection};

use super::JsonPath;
use crate::expr::EvalContext;
use crate::expr::limiter::ScriptRuntimeError;
use crate::expr::tests::generate_event;
use crate::model::Limits;

const ORDER: &str = r#"{"id":228930314431312345,"kind":"order","limit":2,"note":null,"order-id":106.000000000000000001,
    "items":[{"sku":"a-1","n":1,"tags":["x"]},{"sku":"b-2","n":2.0,"tags":[]},{"sku":"é","n":3}],"list":[0,1,2,3,4]}"#;

/// Returns the selected nodes as JSON, and the query's result as a selector.
fn evaluate(path: &JsonPath, input: &str, uses_projection: bool) -> Result<(String, bool), Box<ScriptRuntimeError>> {
    let (arena, limits) = (Bump::new(), Limits { steps: 200_000, memory_bytes: 1 << 20, ..Limits::default() });
    let full = Projection::full();
    let parse = |projection| {
        json::parse(input.as_bytes(), &arena, if uses_projection { projection } else { &full }, 500).unwrap()
    };
    let nodes =
        path.evaluate(parse(path.projection()), &EvalContext { arena: &arena, variables: &[], limits: &limits })?;
    Ok((
        nodes.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
        path.matches(parse(path.selector_projection()), &limits)?,
    ))
}

fn evaluate_on_order(source: &str) -> (String, bool) {
    let path = JsonPath::compile(source).unwrap_or_else(|error| panic!("{source}: {error:?}"));
    evaluate(&path, ORDER, true).unwrap()
}

#[test]
fn queries_return_nodes_in_order() {
    for (path, nodes) in [
        ("$['id','order-id']", "228930314431312345 106.000000000000000001"),
        ("$.note", "null"),
        ("$.missing.deeper", ""),
        ("$.items[*].n", "1 2.0 3"),
        ("$..sku", r#""a-1" "b-2" "é""#),
        ("$..[0]", r#"{"sku":"a-1","n":1,"tags":["x"]} "x" 0"#),
        ("$.list[-1,0,0,9,-9]", "4 0 0"),
        ("$.list[1:3]", "1 2"),
        ("$.list[::-2]", "4 2 0"),
        ("$.list[-99:99:3]", "0 3"),
        ("$.list[::0]", ""),
        ("$.items[?@.n == $.limit].sku", r#""b-2""#),
        ("$.items[?@.n >= 2 && !@.tags].n", "3"),
        ("$.items[?@.absent == @.missing].n", "1 2.0 3"),
        ("$.items[?@.sku < 1 || @.tags == $.items[0].tags].n", "1"),
        ("$.items[?length(@.sku) == 1 || count(@.tags[*]) > 0].n", "1 3"),
        ("$.items[?match(@.sku, '[a-z]')].n", ""),
        ("$.items[?search(@.sku, '-[2-9]')].n", "2.0"),
        ("$.items[?value(@.tags[*]) == 'x'].n", "1"),
    ] {
        assert_eq!(evaluate_on_order(path), (nodes.into(), !nodes.is_empty()), "{path}");
    }
}

#[test]
fn leading_filter_of_a_selector_tests_the_event_itself() {
    for (path, expected) in [
        ("$[?@.kind == 'order']", true),
        ("$[?(@.kind != 'order')]", false),
        ("$[?$.limit == @.limit].items[2]", true),
        ("$[?@.kind].items[3]", false),
        ("$[?@ == 'order']", false),
        ("$[?@.id == 228930314431312345]", true),
        ("$[?228930314431312344 == @.id]", false),
        ("$[?@['order-id'] > 106]", true),
        ("$[?@['order-id'] == 106.000000000000000001]", true),
    ] {
        assert_eq!(evaluate_on_order(path).1, expected, "{path}");
    }
}

#[test]
fn queries_that_violate_the_rfc_do_not_compile() {
    let calls = format!("$[?{}@{}]", "length(".repeat(30), ")".repeat(30));
    for (path, text) in [
        (".id", "starts with `$`"),
        ("$.order-id", "in brackets"),
        ("$.items[0", "never closed"),
        ("$[?length(@.*) < 3]", "one value"),
        ("$[?length(@)]", "must be compared"),
        ("$[?value(1) == 1]", "take a path"),
        ("$[?in(@, $.list)]", "no function `in`"),
        (&calls, "nested"),
        (&"$.a".repeat(9000), "bytes"),
    ] {
        assert!(format!("{:?}", JsonPath::compile(path).unwrap_err()).contains(text), "{path}");
    }
}

#[test]
fn step_and_memory_limits_are_enforced() {
    let deep = format!("{}\"{}\"{}", "[".repeat(60), "x".repeat(50_000), "]".repeat(60));
    for (source, kind) in [
        ("$..*..*..*..*..*..*.none".into(), EvalErrorKind::StepLimit),
        (format!("${}.none", "[0,0,0]".repeat(40)), EvalErrorKind::StepLimit),
        ("$..[?$..[?$..[?$..none]]]".into(), EvalErrorKind::StepLimit),
        ("$..*".into(), EvalErrorKind::MemoryLimit),
    ] {
        let path = JsonPath::compile(&source).unwrap();
        assert_eq!(evaluate(&path, &deep, true).unwrap_err().kind, kind, "{source}");
    }
}

#[test]
fn projection_does_not_change_results() {
    let segments = ".a .b .a .b [0] [-1] .* [1:] ['a',0] ..a [?@.a] [?!@.b.a] [?@.a==1] [?@.a==$.b] [?length(@.b)>1] [?count(@.*)==2] [?@[?@.c]] [?$.c[0]]";
    let (segments, mut rng, mut matches) = (segments.split(' ').collect::<Vec<_>>(), Rng::with_seed(7), 0);
    for _ in 0..500 {
        let source = (0..rng.u8(1..4)).fold("$".to_owned(), |path, _| path + rng.choice(&segments).unwrap());
        let path = JsonPath::compile(&source).unwrap();
        for _ in 0..20 {
            let event = generate_event(&mut rng, 4).to_string();
            let expected = evaluate(&path, &event, false).unwrap();
            matches += usize::from(expected.1);
            assert_eq!(evaluate(&path, &event, true).unwrap(), expected, "{source} on {event}");
        }
    }
    assert!(matches > 1000, "too few paths matched: {matches}");
}
