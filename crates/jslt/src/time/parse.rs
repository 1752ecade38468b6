//! Parses a timestamp with a time pattern. It is lenient: fields roll over, and trailing text is ignored.

use super::calendar::{DAY_MILLISECONDS, get_week_start, get_weekday, to_date, to_epoch_day};
use super::{AM_PM, ERAS, MONTHS, PatternField, PatternPart, TimePattern, WEEKDAYS, zones};

#[derive(Clone, Copy)]
enum CalendarField {
    Era,
    Year,
    WeekYear,
    Month,
    WeekOfYear,
    WeekOfMonth,
    DayOfYear,
    DayOfMonth,
    WeekdayInMonth,
    Weekday,
    AmPm,
    HourOfDay,
    Hour,
    Minute,
    Second,
    Millisecond,
    OffsetMinutes,
}
use CalendarField::*;

const FIELD_COUNT: usize = OffsetMinutes as usize + 1;

/// The parsed field values. If fields conflict, the one parsed last wins.
#[derive(Default)]
struct ParsedFields {
    values: [i32; FIELD_COUNT],
    /// The 1-based order in which each field was parsed, or 0 if it is absent.
    parse_order: [u32; FIELD_COUNT],
    has_two_digit_year: bool,
}

impl TimePattern {
    /// Returns milliseconds since the Unix epoch.
    pub fn parse(&self, text: &str) -> Option<i64> {
        let mut rest = text.as_bytes();
        let mut fields = ParsedFields::default();
        for (order, part) in (1..).zip(&self.parts) {
            match *part {
                PatternPart::Literal(character) if character.is_ascii() => {
                    _ = rest.split_off_first().filter(|byte| **byte == character as u8)?
                }
                PatternPart::Literal(character) => {
                    rest = rest.strip_prefix(character.encode_utf8(&mut [0; 4]).as_bytes())?
                }
                PatternPart::Field(field) => {
                    let (calendar_field, value) = parse_field(field, &mut rest, &mut fields.has_two_digit_year)?;
                    (fields.values[calendar_field as usize], fields.parse_order[calendar_field as usize]) =
                        (value, order);
                }
            }
        }
        if fields.has_two_digit_year { fields.resolve_two_digit_year() } else { fields.to_epoch_millis() }
    }
}

#[inline]
fn parse_field(field: PatternField, rest: &mut &[u8], has_two_digit_year: &mut bool) -> Option<(CalendarField, i32)> {
    let initial_length = rest.len();
    while let [b' ' | b'\t', remaining @ ..] = rest {
        *rest = remaining;
    }
    if !field.is_numeric() {
        return parse_text_field(field, rest);
    }
    let width = if field.precedes_number { field.count.checked_sub(initial_length - rest.len())? } else { rest.len() };
    let is_negative = rest.first() == Some(&b'-');
    let (number, length) = parse_digits(rest.get(usize::from(is_negative)..width)?)?;
    *rest = &rest[usize::from(is_negative) + length..];
    let number = if is_negative { -number } else { number };
    Some(match field.letter {
        b'y' | b'Y' => {
            *has_two_digit_year = field.count <= 2 && length == 2 && !is_negative;
            (if field.letter == b'y' { Year } else { WeekYear }, number)
        }
        b'M' | b'L' => (Month, number - 1),
        b'w' => (WeekOfYear, number),
        b'W' => (WeekOfMonth, number),
        b'D' => (DayOfYear, number),
        b'd' => (DayOfMonth, number),
        b'F' => (WeekdayInMonth, number),
        b'u' => (Weekday, number.rem_euclid(7)),
        b'H' => (HourOfDay, number),
        b'k' => (HourOfDay, if number == 24 { 0 } else { number }),
        b'K' => (Hour, number),
        b'h' => (Hour, if number == 12 { 0 } else { number }),
        b'm' => (Minute, number),
        b's' => (Second, number),
        _ => (Millisecond, number),
    })
}

/// Parses the number at the start of `text`, and returns it with its length.
#[inline(always)]
fn parse_digits(text: &[u8]) -> Option<(i32, usize)> {
    let (mut number, mut length) = (0_i32, 0);
    while let Some(digit @ b'0'..=b'9') = text.get(length) {
        number = number.checked_mul(10)?.checked_add(i32::from(digit - b'0'))?;
        length += 1;
    }
    (length > 0).then_some((number, length))
}

/// Consumes `word` from `rest`, ignoring case.
fn consume_word(rest: &mut &[u8], word: &str) -> bool {
    let after = rest.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word.as_bytes()));
    after.map(|(_, after)| *rest = after).is_some()
}

fn parse_text_field(field: PatternField, rest: &mut &[u8]) -> Option<(CalendarField, i32)> {
    let (calendar_field, names): (_, &[&str]) = match field.letter {
        b'G' => (Era, &ERAS),
        b'E' => (Weekday, &WEEKDAYS),
        b'a' => (AmPm, &AM_PM),
        b'M' | b'L' => (Month, &MONTHS),
        _ => return parse_zone(field, rest).map(|minutes| (OffsetMinutes, minutes)),
    };
    let index = names
        .iter()
        .position(|name| consume_word(rest, name) || name.get(..3).is_some_and(|short| consume_word(rest, short)))?;
    Some((calendar_field, index as i32))
}

/// Parses a time zone and returns its UTC offset in minutes.
fn parse_zone(field: PatternField, rest: &mut &[u8]) -> Option<i32> {
    let has_sign = |rest: &[u8]| matches!(rest.first(), Some(b'+' | b'-'));
    match field.letter {
        b'X' if has_sign(rest) => parse_offset(rest, 2, [None, Some(""), Some(":")][field.count - 1]),
        b'X' => (rest.split_off_first() == Some(&b'Z')).then_some(0),
        _ if has_sign(rest) => parse_offset(rest, 2, Some("")),
        _ if consume_word(rest, "GMT") => {
            if has_sign(rest) {
                parse_offset(rest, 1, Some(":"))
            } else {
                Some(0)
            }
        }
        _ => zones::ZONE_NAMES
            .iter()
            .find(|(short, long, _)| consume_word(rest, long) || consume_word(rest, short))
            .map(|name| name.2),
    }
}

/// Parses a sign, at least `hour_digits` digits of hours, and minutes if `separator` is `Some`.
fn parse_offset(rest: &mut &[u8], hour_digits: usize, separator: Option<&str>) -> Option<i32> {
    let sign = if *rest.split_off_first()? == b'-' { -1 } else { 1 };
    let number = |rest: &mut &[u8], min_digits: usize, limit: i32| {
        let (number, length) = parse_digits(&rest[..rest.len().min(2)])?;
        *rest = &rest[length..];
        (length >= min_digits && number < limit).then_some(number)
    };
    let hours = number(rest, hour_digits, 24)?;
    let minutes = match separator {
        Some(separator) => consume_word(rest, separator).then(|| number(rest, 2, 60))??,
        None => 0,
    };
    Some(sign * (hours * 60 + minutes))
}

impl ParsedFields {
    fn get_order(&self, calendar_field: CalendarField) -> u32 {
        self.parse_order[calendar_field as usize]
    }

    fn get_value(&self, calendar_field: CalendarField) -> i64 {
        self.values[calendar_field as usize].into()
    }

    fn get_value_or(&self, calendar_field: CalendarField, default: i64) -> i64 {
        if self.get_order(calendar_field) == 0 { default } else { self.get_value(calendar_field) }
    }

    /// Returns the parse order of the later of two fields, or 0 unless both are present.
    fn get_pair_order(&self, first: CalendarField, second: CalendarField) -> u32 {
        if self.get_order(first).min(self.get_order(second)) == 0 {
            0
        } else {
            self.get_order(first).max(self.get_order(second))
        }
    }

    /// Resolves a two-digit year to the range from 80 years ago to 20 years ahead.
    #[cold]
    fn resolve_two_digit_year(mut self) -> Option<i64> {
        let now = jiff::Timestamp::now().as_millisecond();
        let (year, month, day) = to_date(now / DAY_MILLISECONDS);
        let earliest = to_epoch_day(year - 80, month, day) * DAY_MILLISECONDS + now % DAY_MILLISECONDS;
        let calendar_field = if self.get_order(WeekYear) > self.get_order(Year) { WeekYear } else { Year };
        self.values[calendar_field as usize] += (year as i32 - 80) / 100 * 100;
        if self.to_epoch_millis()? < earliest {
            self.values[calendar_field as usize] += 100;
        }
        self.to_epoch_millis()
    }

    #[inline]
    fn to_epoch_millis(&self) -> Option<i64> {
        let hour = if self.get_order(HourOfDay) > self.get_pair_order(Hour, AmPm) {
            self.get_value(HourOfDay)
        } else {
            self.get_value(Hour) + 12 * self.get_value(AmPm)
        };
        let minutes = hour * 60 + self.get_value(Minute) - self.get_value(OffsetMinutes);
        let time = (minutes * 60 + self.get_value(Second)) * 1000 + self.get_value(Millisecond);
        self.to_epoch_day().checked_mul(DAY_MILLISECONDS)?.checked_add(time)
    }

    #[inline]
    fn to_epoch_day(&self) -> i64 {
        let get_day_in_week = |first: i64, week: CalendarField| {
            get_week_start(first) + 7 * (self.get_value_or(week, 1) - 1) + self.get_value(Weekday)
        };
        if self.get_order(WeekYear) > self.get_order(Year) {
            return get_day_in_week(to_epoch_day(self.get_value(WeekYear), 0, 1), WeekOfYear);
        }
        let year = if self.get_value_or(Era, 1) == 1 {
            self.get_value_or(Year, 1970)
        } else {
            1 - self.get_value_or(Year, 1970)
        };
        let month = self.get_value(Month);
        match self.select_day_field() {
            DayOfYear => to_epoch_day(year, 0, 1) + self.get_value(DayOfYear) - 1,
            WeekOfYear => get_day_in_week(to_epoch_day(year, 0, 1), WeekOfYear),
            WeekOfMonth => get_day_in_week(to_epoch_day(year, month, 1), WeekOfMonth),
            WeekdayInMonth => {
                let nth = self.get_value_or(WeekdayInMonth, 1);
                let from = if nth < 0 {
                    to_epoch_day(year, month + 1, 1) + 7 * nth
                } else {
                    to_epoch_day(year, month, 1) + 7 * (nth - 1)
                };
                from + (self.get_value(Weekday) - get_weekday(from)).rem_euclid(7)
            }
            _ => to_epoch_day(year, month, self.get_value_or(DayOfMonth, 1)),
        }
    }

    /// Returns the field that determines the day: the last complete one, else the last without a weekday.
    #[inline]
    fn select_day_field(&self) -> CalendarField {
        let get_priority = |calendar_field: CalendarField| match calendar_field {
            DayOfMonth | DayOfYear => (self.get_order(calendar_field), self.get_order(calendar_field)),
            _ => (self.get_pair_order(calendar_field, Weekday), self.get_order(calendar_field)),
        };
        let candidates = [WeekOfYear, DayOfYear, WeekdayInMonth, WeekOfMonth, DayOfMonth];
        match candidates
            .into_iter()
            .filter(|calendar_field| self.get_order(*calendar_field) > 0)
            .max_by_key(|calendar_field| get_priority(*calendar_field))
        {
            Some(calendar_field) => calendar_field,
            None if self.get_order(Weekday) > 0 => WeekdayInMonth,
            None => DayOfMonth,
        }
    }
}
