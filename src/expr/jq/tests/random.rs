//! Property test: fusion and projections do not change the results of random scripts on random events.

use fastrand::Rng;
use jslt::json::Projection;

use super::{Limits, compile_with_and_without_fusion, evaluate, run_with_large_stack};
use crate::expr::tests::generate_event;

const LEAVES: &str = r#". . .a .b .c .a .b .a.b .b.a .a? .a?.b? .[0] .[-1]? .[] .[]? .[]?.a? .a[]? .[1:]? .. $x $x.a? $event.b?
    1 2.5 "a" null true [] {} empty length keys type not tostring add any values objects first? to_entries error
    has("a") {a} {$x} del(.a) del(.a.b,.c) .a=1 f"#;

/// Script templates. `_` is a placeholder for a nested script.
const TEMPLATES: &[&str] = &[
    "_ | _",
    "_ | _",
    "_ | _",
    "_, _",
    "_ // _",
    "_ + _",
    "_ - _",
    "_ * _",
    "_ == _",
    "_ < _",
    "_ and _",
    "_ or _",
    "-_",
    "[_]",
    "[_]",
    "{a: _, b: _}",
    "{a: _, a: _}",
    "{(_): _}",
    "_.a",
    "_[_]",
    "_[]",
    "_[_:_]",
    "_?",
    "_?",
    "try _ catch _",
    "try _ catch .",
    "\"<\\(_)>\"",
    "if _ then _ else _ end",
    "if _ then _ end",
    "_ as $x | _",
    "_ as {a: $x} | _",
    "_ as [$x] | _",
    "reduce _ as $x (_; _)",
    "foreach _ as $x (_; _; _)",
    "select(_)",
    "map(_)",
    "any(_)",
    "all(_; _)",
    "first(_)",
    "limit(1; _)",
    "add(_)",
    "has(_)",
    "error(_)",
    "with_entries(_)",
    "sort_by(_)",
    "path(_)",
    "del(_)",
    "_ = _",
    ".a = _",
    ".a.b |= _",
    ".[_] += _",
    ".b //= _",
    "_ |= _",
    "def f: _; _",
    "def g($x): _; g(_)",
    "def g(f): _; g(_)",
    "label $out | _, break $out",
];

fn generate_script(rng: &mut Rng, depth: usize) -> String {
    if depth == 0 || rng.u8(..5) == 0 {
        return format!("({})", rng.choice(LEAVES.split_whitespace().collect::<Vec<_>>()).unwrap());
    }
    let template = rng.choice(TEMPLATES).unwrap().replace("with_", "with\0").replace("sort_", "sort\0");
    let mut parts = template.split('_');
    let start = parts.next().unwrap().to_owned();
    format!(
        "({})",
        parts.fold(start, |script, part| script + &generate_script(rng, depth - 1) + part).replace('\0', "_")
    )
}

#[test]
fn fusion_and_projection_do_not_change_results() {
    run_with_large_stack(|| {
        let (mut rng, mut successes) = (Rng::with_seed(7), 0);
        let limits = Limits { steps: 100_000, call_depth: 20, ..Limits::default() };
        for _ in 0..600 {
            let script = format!(".c? as $x | def f: .b?; {}", generate_script(&mut rng, 3));
            let [optimized, mut reference] = compile_with_and_without_fusion(&script);
            reference.projection = Projection::full();
            reference.variables.iter_mut().for_each(|variable| variable.projection = Some(Projection::full()));
            for _ in 0..12 {
                let event = generate_event(&mut rng, 3).to_string();
                let [actual, expected] =
                    [&optimized, &reference].map(|program| evaluate(program, &event, &limits).ok());
                successes += usize::from(expected.is_some());
                assert_eq!(actual, expected, "{script} on {event}");
            }
        }
        assert!(successes > 2000, "too few scripts succeeded: {successes}");
    });
}
