//! Property tests over seeded random scripts.

use fastrand::Rng;

use crate::generators::{generate_document, generate_script, mutate};
use crate::harness::{ScriptFailure, TestScript};

#[test]
fn projection_does_not_change_the_result() {
    let (mut success_count, mut projected_count) = (0, 0);
    for seed in 0..2500 {
        let rng = &mut Rng::with_seed(seed);
        let ((source, module), event) = (generate_script(rng), generate_document(rng, 3));
        let script = TestScript { source: &source, modules: &[("m", &module)], variables: &[("event", &event)] };
        projected_count += usize::from(!script.compile().expect(&source).projection().is_full());
        // `run` compares the results with and without the projection.
        success_count += (0..3).filter(|_| script.run(&generate_document(rng, 4)).is_ok()).count();
    }
    assert!(
        success_count > 3000 && projected_count > 500,
        "too few useful cases: {success_count} results, {projected_count} partial projections"
    );
}

#[test]
fn mutated_scripts_do_not_panic() {
    let words =
        r#"( ) [ ] { } , : . " \ * - | $ // é 😀 1e999 -0 if else for let def import as m:h \u12 = == test(.,"(?<"#;
    let pieces: Vec<_> = words.split(' ').map(str::as_bytes).collect();
    let mut rejected_count = 0;
    for seed in 0..5000 {
        let rng = &mut Rng::with_seed(seed);
        let (source, module) = generate_script(rng);
        let source = String::from_utf8_lossy(&mutate(rng, &source, &pieces)).into_owned();
        let script = TestScript { source: &source, modules: &[("m", &module)], variables: &[] };
        if let Err(ScriptFailure::Compile(error)) = script.run(&generate_document(rng, 3)) {
            assert!(error.location.source.text.get(error.location.span.clone()).is_some(), "{error}");
            rejected_count += 1;
        }
    }
    assert!((1000..4950).contains(&rejected_count), "{rejected_count}");
}
