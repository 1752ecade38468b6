//! Time zones from the bundled tz database, so that results do not depend on the machine.

use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};

pub(crate) struct JavaTimeZone(TimeZone);

/// The three-letter IDs that Java adds to the database.
const ZONE_ALIASES: [(&str, &str); 25] = [
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

/// Supported zone names: the abbreviation, the long name and the UTC offset in minutes.
pub(super) const ZONE_NAMES: [(&str, &str, i32); 40] = [
    ("UTC", "Coordinated Universal Time", 0),
    ("GMT", "Greenwich Mean Time", 0),
    ("BST", "British Summer Time", 60),
    ("WET", "Western European Standard Time", 0),
    ("WEST", "Western European Summer Time", 60),
    ("CET", "Central European Standard Time", 60),
    ("CEST", "Central European Summer Time", 120),
    ("EET", "Eastern European Standard Time", 120),
    ("EEST", "Eastern European Summer Time", 180),
    ("MSK", "Moscow Standard Time", 180),
    ("WAT", "West Africa Standard Time", 60),
    ("CAT", "Central Africa Time", 120),
    ("SAST", "South Africa Standard Time", 120),
    ("EAT", "East Africa Time", 180),
    ("PKT", "Pakistan Standard Time", 300),
    ("IST", "India Standard Time", 330),
    ("HKT", "Hong Kong Standard Time", 480),
    ("JST", "Japan Standard Time", 540),
    ("KST", "Korean Standard Time", 540),
    ("AWST", "Australian Western Standard Time", 480),
    ("ACST", "Australian Central Standard Time", 570),
    ("ACDT", "Australian Central Daylight Time", 630),
    ("AEST", "Australian Eastern Standard Time", 600),
    ("AEDT", "Australian Eastern Daylight Time", 660),
    ("NZST", "New Zealand Standard Time", 720),
    ("NZDT", "New Zealand Daylight Time", 780),
    ("AST", "Atlantic Standard Time", -240),
    ("ADT", "Atlantic Daylight Time", -180),
    ("EST", "Eastern Standard Time", -300),
    ("EDT", "Eastern Daylight Time", -240),
    ("CST", "Central Standard Time", -360),
    ("CDT", "Central Daylight Time", -300),
    ("MST", "Mountain Standard Time", -420),
    ("MDT", "Mountain Daylight Time", -360),
    ("PST", "Pacific Standard Time", -480),
    ("PDT", "Pacific Daylight Time", -420),
    ("AKST", "Alaska Standard Time", -540),
    ("AKDT", "Alaska Daylight Time", -480),
    ("HST", "Hawaii-Aleutian Standard Time", -600),
    ("NST", "Newfoundland Standard Time", -210),
];

impl JavaTimeZone {
    /// Looks up the zone `id`, case-sensitively.
    pub fn from_id(id: &str) -> Option<Self> {
        let id = ZONE_ALIASES.iter().find(|(alias, _)| *alias == id).map_or(id, |(_, id)| id);
        TimeZoneDatabase::bundled().get(id).ok().filter(|zone| zone.iana_name() == Some(id)).map(Self)
    }

    /// Returns the UTC offset in seconds at the epoch time `milliseconds`.
    pub(super) fn get_offset_seconds(&self, milliseconds: i64) -> i64 {
        self.0.to_offset(to_timestamp(milliseconds)).seconds().into()
    }
}

fn to_timestamp(milliseconds: i64) -> Timestamp {
    let nearest = if milliseconds < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_second(milliseconds.div_euclid(1000)).unwrap_or(nearest)
}

/// Returns the name of `zone` at the epoch time `milliseconds`, if it has one.
pub(super) fn get_zone_name(zone: Option<&JavaTimeZone>, milliseconds: i64, is_long: bool) -> Option<String> {
    let Some(zone) = zone else {
        return Some(if is_long { ZONE_NAMES[0].1 } else { ZONE_NAMES[0].0 }.to_owned());
    };
    let info = zone.0.to_offset_info(to_timestamp(milliseconds));
    let short = Some(info.abbreviation()).filter(|name| name.starts_with(char::is_alphabetic))?;
    let known = || ZONE_NAMES.iter().find(|name| name.0 == short && name.2 * 60 == info.offset().seconds());
    Some(if is_long { known()?.1 } else { short }.to_owned())
}
