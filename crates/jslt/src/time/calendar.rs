//! Java's `GregorianCalendar`: Julian until October 1582, with weeks that start on Sunday.
//!
//! A `day` is an epoch day (days since 1970-01-01). Months and weekdays are 0-based, and year 0 is 1 BC.

pub(super) const DAY_MILLISECONDS: i64 = 86_400_000;
/// 1582-10-15
const FIRST_GREGORIAN_DAY: i64 = -141_427;

/// Converts a date to an epoch day. Out-of-range months and days roll over.
#[inline]
pub(super) fn to_epoch_day(year: i64, month: i64, day_of_month: i64) -> i64 {
    // A year that starts in March ends with its leap day.
    let months = year * 12 + month - 2;
    let (year, month) = (months.div_euclid(12), months.rem_euclid(12));
    let julian = year * 365 + year.div_euclid(4) + (153 * month + 2) / 5 + day_of_month - 719_471;
    let gregorian = julian + 2 - year.div_euclid(100) + year.div_euclid(400);
    if gregorian >= FIRST_GREGORIAN_DAY { gregorian } else { julian }
}

/// Converts an epoch day to the year, month and day of the month.
pub(super) fn to_date(day: i64) -> (i64, i64, i64) {
    let (century, days) = if day >= FIRST_GREGORIAN_DAY {
        let quarters = 4 * (day + 719_468) + 3;
        (quarters / 146_097, quarters % 146_097 / 4)
    } else {
        (0, day + 719_470)
    };
    let (year, day_of_year) = ((4 * days + 3).div_euclid(1461), (4 * days + 3).rem_euclid(1461) / 4);
    let month = (5 * day_of_year + 2) / 153;
    (century * 100 + year + (month + 2) / 12, (month + 2) % 12, day_of_year - (153 * month + 2) / 5 + 1)
}

pub(super) fn get_weekday(day: i64) -> i64 {
    (day + 4).rem_euclid(7)
}

/// Returns the Sunday on or before `day`.
pub(super) fn get_week_start(day: i64) -> i64 {
    day - get_weekday(day)
}
