//! Exact number comparison, so that two long ids that round to the same `f64` still differ.

use std::cmp::Ordering;

use jslt::json::JsonValue;

use super::limiter;

/// Compares two numbers. NaN sorts first, and a computed number is compared by its shortest round-trip decimal form.
#[inline]
pub fn compare(left: JsonValue, right: JsonValue) -> Ordering {
    match (left, right) {
        (JsonValue::Int(left), JsonValue::Int(right)) => left.cmp(&right),
        _ => compare_decimals(left, right),
    }
}

/// Returns the nearest `f64`, and charges evaluation steps in proportion to the digit count.
#[inline]
pub fn to_f64(number: JsonValue) -> Option<f64> {
    if let JsonValue::Number(digits) = number {
        limiter::charge_steps(digits.len() / 8);
    }
    number.as_f64()
}

fn compare_decimals(left: JsonValue, right: JsonValue) -> Ordering {
    let [left_f64, right_f64] = [left, right].map(|number| to_f64(number).unwrap_or(f64::NAN));
    match left_f64.partial_cmp(&right_f64) {
        None => right_f64.is_nan().cmp(&left_f64.is_nan()),
        Some(Ordering::Equal) if left != right && left_f64.is_finite() && left_f64 != 0.0 => {
            limiter::charge_steps(8);
            let by_magnitude = get_magnitude(left).cmp(&get_magnitude(right));
            if left_f64 < 0.0 { by_magnitude.reverse() } else { by_magnitude }
        }
        Some(order) => order,
    }
}

/// Returns the decimal exponent of the first significant digit, and the significant digits.
fn get_magnitude(number: JsonValue) -> (i64, String) {
    let text = number.to_string();
    let unsigned = text.trim_start_matches('-');
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let decimal_point_index = mantissa.find('.').unwrap_or(mantissa.len());
    let digits = mantissa.replace('.', "");
    let significant = digits.trim_start_matches('0');
    let scale = decimal_point_index as i64 - (digits.len() - significant.len()) as i64;
    (scale.saturating_add(exponent.parse().unwrap_or(0)), significant.trim_end_matches('0').into())
}
