//! Formats a timestamp with a time pattern.

use super::calendar::{DAY_MILLISECONDS, get_week_start, get_weekday, to_date, to_epoch_day};
use super::{AM_PM, ERAS, JavaTimeZone, MONTHS, PatternField, PatternPart, TimePattern, WEEKDAYS, zones};

impl TimePattern {
    /// Formats the epoch time `milliseconds` in `zone`, or in UTC if that is `None`.
    pub fn format(&self, milliseconds: i64, zone: Option<&JavaTimeZone>) -> String {
        let offset = zone.map_or(0, |zone| zone.get_offset_seconds(milliseconds));
        let local = milliseconds.saturating_add(offset * 1000);
        let (day, time) = (local.div_euclid(DAY_MILLISECONDS), local.rem_euclid(DAY_MILLISECONDS));
        let (year, month, day_of_month) = to_date(day);
        let hour = time / 3_600_000;
        let era_year = |year: i64| if year > 0 { year } else { 1 - year };
        // A week belongs to the year of its last day.
        let week_year = || to_date(get_week_start(day) + 6).0;
        let get_week_number = |first: i64| (day - get_week_start(first)) / 7 + 1;

        let mut output = String::with_capacity(self.parts.len() * 3);
        for part in &self.parts {
            let PatternField { letter, count, .. } = match *part {
                PatternPart::Field(field) => field,
                PatternPart::Literal(character) => {
                    output.push(character);
                    continue;
                }
            };
            let format_name = |name: &'static str| if count >= 4 { name } else { &name[..3] };
            match letter {
                b'G' => output += ERAS[usize::from(year > 0)],
                b'M' | b'L' if count >= 3 => output += format_name(MONTHS[month as usize]),
                b'E' => output += format_name(WEEKDAYS[get_weekday(day) as usize]),
                b'a' => output += AM_PM[usize::from(hour >= 12)],
                b'z' => match zones::get_zone_name(zone, milliseconds, count >= 4) {
                    Some(name) => output += &name,
                    None => push_offset(&mut output, "GMT", offset, 3),
                },
                b'X' if offset == 0 => output.push('Z'),
                b'X' => push_offset(&mut output, "", offset, count),
                b'Z' => push_offset(&mut output, "", offset, 2),
                _ => {
                    let number = match letter {
                        b'y' => era_year(year),
                        b'Y' => week_year(),
                        b'M' | b'L' => month + 1,
                        b'w' => get_week_number(to_epoch_day(week_year(), 0, 1)),
                        b'W' => get_week_number(to_epoch_day(year, month, 1)),
                        b'D' => day - to_epoch_day(year, 0, 1) + 1,
                        b'd' => day_of_month,
                        b'F' => (day - to_epoch_day(year, month, 1)) / 7 + 1,
                        b'u' => (get_weekday(day) + 6) % 7 + 1,
                        b'H' => hour,
                        b'k' => (hour + 23) % 24 + 1,
                        b'K' => hour % 12,
                        b'h' => (hour + 11) % 12 + 1,
                        b'm' => time / 60_000 % 60,
                        b's' => time / 1000 % 60,
                        _ => time % 1000,
                    };
                    let two_digit_year = matches!(letter, b'y' | b'Y') && count == 2;
                    push_number(&mut output, if two_digit_year { number % 100 } else { number }, count);
                }
            }
        }
        output
    }
}

fn push_number(output: &mut String, number: i64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number.unsigned_abs());
    output.extend((number < 0).then_some('-'));
    output.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    output.push_str(digits);
}

/// Appends `+05`, `+0530` or `+05:30` for a `style` of 1, 2 or 3.
fn push_offset(output: &mut String, prefix: &str, seconds: i64, style: usize) {
    output.push_str(prefix);
    output.push(if seconds < 0 { '-' } else { '+' });
    push_number(output, seconds.abs() / 3600, 2);
    if style > 1 {
        output.extend((style == 3).then_some(':'));
        push_number(output, seconds.abs() / 60 % 60, 2);
    }
}
