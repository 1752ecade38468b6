//! Helpers shared by the jq and JSONPath tests.

use fastrand::Rng;
use serde_json::{Value, json};

/// Generates a JSON value up to `depth` levels deep: mostly objects with the keys `a`, `b` and `c`.
pub fn generate_event(rng: &mut Rng, depth: usize) -> Value {
    match rng.u8(..8) {
        0..4 if depth > 0 => ["a", "b", "c"]
            .into_iter()
            .map(|key| (key, rng.u8(..5), generate_event(rng, depth - 1)))
            .filter(|(_, draw, _)| *draw > 0)
            .map(|(key, _, value)| (key, value))
            .collect(),
        4..6 if depth > 0 => (0..rng.u8(..4)).map(|_| generate_event(rng, depth - 1)).collect(),
        _ => rng.choice([json!(null), json!(false), json!(0), json!(1), json!(2.5), json!("a"), json!("b")]).unwrap(),
    }
}
