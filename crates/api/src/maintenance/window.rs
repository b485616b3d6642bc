//! Weekly windows in a time zone.

use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validate::Problem;

const LONGEST: SignedDuration = SignedDuration::from_hours(7 * 24);

/// A time of the week in which maintenance may begin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which it opens. Empty means every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub days: Vec<Day>,
    /// When it opens, on the wall clock, such as "22:00".
    #[schemars(pattern(r"^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: String,
    /// How long it stays open, such as 6h or 1h30m; at most 168h.
    pub duration: String,
    /// An IANA name such as Europe/Berlin. Defaults to UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

/// Valid windows. With none, it is always open.
#[derive(Clone, Debug, Default)]
pub struct Schedule(Vec<Weekly>);

#[derive(Clone, Debug)]
struct Weekly {
    days: Vec<Day>,
    start: Time,
    duration: SignedDuration,
    zone: TimeZone,
}

impl Schedule {
    pub(super) fn new(windows: &[Window]) -> Result<Self, Problem> {
        let weekly = |(index, window): (usize, &Window)| {
            let field = |name| format!("spec.windows[{index}].{name}");
            let zone = window.time_zone.as_deref().unwrap_or("UTC");
            Ok(Weekly {
                days: window.days.clone(),
                start: Problem::at(field("start"), window.start.parse())?,
                duration: (window.duration.parse().ok())
                    .filter(|&duration: &SignedDuration| duration.is_positive() && duration <= LONGEST)
                    .ok_or_else(|| Problem::new(field("duration"), "must be like 6h or 1h30m, and at most 168h"))?,
                zone: TimeZone::get(zone).map_err(|_| {
                    Problem::new(field("timeZone"), format!("{zone:?} is not an IANA time zone such as Europe/Berlin"))
                })?,
            })
        };
        windows.iter().enumerate().map(weekly).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_open(&self, now: Timestamp) -> bool {
        self.0.is_empty() || self.around(now).any(|(opens, closes)| (opens..closes).contains(&now))
    }

    /// The next time that any window opens.
    pub fn next_opening(&self, now: Timestamp) -> Option<Timestamp> {
        self.around(now).map(|(opens, _)| opens).filter(|&opens| opens > now).min()
    }

    /// The next time that any window opens or closes.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        self.around(now).flat_map(<[_; 2]>::from).filter(|&time| time > now).min()
    }

    /// Every occurrence within a week and a day of `now`. A start that daylight saving skips moves on by the gap, and
    /// one that it repeats counts the first time. The duration is elapsed time.
    fn around(&self, now: Timestamp) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        self.0.iter().flat_map(move |window| {
            let today = window.zone.to_datetime(now).date();
            let dates = (-8..=8).filter_map(move |offset: i8| today.checked_add(offset.days()).ok());
            let is_listed =
                |weekday: Weekday| window.days.iter().any(|&day| day as i8 == weekday.to_monday_zero_offset());
            dates.filter(move |date| window.days.is_empty() || is_listed(date.weekday())).filter_map(|date| {
                let opens = window.zone.to_timestamp(date.to_datetime(window.start)).ok()?;
                Some((opens, opens.checked_add(window.duration).ok()?))
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(days: &[Day], start: &str, duration: &str, zone: &str) -> Result<Schedule, Problem> {
        let (start, duration, time_zone) = (start.into(), duration.into(), Some(zone.into()));
        Schedule::new(&[Window { days: days.into(), start, duration, time_zone }])
    }

    fn at(time: &str) -> Timestamp {
        time.parse().unwrap()
    }

    #[test]
    fn a_window_belongs_to_the_day_on_which_it_opens_in_its_own_zone() {
        let weekend = schedule(&[Day::Sun], "22:00", "6h", "Europe/Berlin").unwrap();
        assert!(!weekend.is_open(at("2027-01-03T21:59:59+01:00")));
        assert!(weekend.is_open(at("2027-01-03T22:00:00+01:00")));
        assert!(weekend.is_open(at("2027-01-04T03:59:59+01:00")));
        assert!(!weekend.is_open(at("2027-01-04T04:00:00+01:00")));
        assert_eq!(weekend.next_opening(at("2027-01-03T23:00+01:00")), Some(at("2027-01-10T22:00+01:00")));
        assert_eq!(weekend.next_change(at("2027-01-03T23:00+01:00")), Some(at("2027-01-04T04:00+01:00")));
    }

    #[test]
    fn daylight_saving_neither_drops_nor_doubles_a_window() {
        let nightly = schedule(&[], "02:30", "30m", "Europe/Berlin").unwrap();
        assert_eq!(nightly.next_opening(at("2027-03-28T00:00+01:00")), Some(at("2027-03-28T03:30+02:00")));
        assert!(nightly.is_open(at("2027-10-31T02:45+02:00")));
        assert!(!nightly.is_open(at("2027-10-31T02:45+01:00")));
    }

    #[test]
    fn mistakes_are_named_by_field() {
        let field = |result: Result<Schedule, Problem>| result.unwrap_err().field;
        assert_eq!(field(schedule(&[], "22:00", "6h", "Berlin")), "spec.windows[0].timeZone");
        for duration in ["6", "0s", "-1h", "169h"] {
            assert_eq!(field(schedule(&[], "22:00", duration, "UTC")), "spec.windows[0].duration");
        }
    }
}
