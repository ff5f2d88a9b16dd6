//! The search in civil time, which knows no zones.

use std::sync::Arc;

use jiff::civil::{Date, DateTime, Time};

use super::days::Days;

/// The fields of an expression, as masks. None is empty, and some date matches.
#[derive(Clone)]
pub(super) struct Calendar {
    pub(super) seconds: u64,
    pub(super) minutes: u64,
    pub(super) hours: u32,
    pub(super) months: u16,
    pub(super) days: Arc<Days>,
    pub(super) fixed_time: bool,
}

impl Calendar {
    /// The first match at or after `from`, which is a whole second.
    pub(super) fn first_from(&self, from: DateTime) -> Option<DateTime> {
        let mut date = self.first_date_from(from.date())?;
        if date == from.date() {
            if let Some(time) = self.first_time_from(from.time()) {
                return Some(date.to_datetime(time));
            }
            date = self.first_date_from(date.tomorrow().ok()?)?;
        }
        Some(date.to_datetime(self.first_time_from(Time::midnight())?))
    }

    /// The rarest date, a 29 February on a given weekday, is at most 40 years away.
    fn first_date_from(&self, mut from: Date) -> Option<Date> {
        let months = self.months.into();
        loop {
            let (year, month) = (from.year(), from.month());
            if has(months, month)
                && let Some(day) = first(self.days.in_month_of(from), from.day())
            {
                return Date::new(year, month, day).ok();
            }
            let (year, month) = match first(months, month + 1) {
                Some(month) => (year, month),
                None => (year + 1, first(months, 1)?),
            };
            from = Date::new(year, month, 1).ok()?;
        }
    }

    /// The first match in what is left of the day.
    fn first_time_from(&self, from: Time) -> Option<Time> {
        let (hours, minutes, seconds) = (self.hours.into(), self.minutes, self.seconds);
        let (hour, minute) = (from.hour(), from.minute());
        let (hour, minute, second) = if has(hours, hour)
            && has(minutes, minute)
            && let Some(second) = first(seconds, from.second())
        {
            (hour, minute, second)
        } else if has(hours, hour)
            && let Some(minute) = first(minutes, minute + 1)
        {
            (hour, minute, first(seconds, 0)?)
        } else {
            (
                first(hours, hour + 1)?,
                first(minutes, 0)?,
                first(seconds, 0)?,
            )
        };
        Time::new(hour, minute, second, 0).ok()
    }
}

fn has(mask: u64, value: i8) -> bool {
    mask >> value & 1 == 1
}

/// The lowest value in `mask` that is at least `from`.
fn first(mask: u64, from: i8) -> Option<i8> {
    let rest = mask >> from;
    (rest != 0).then(|| from + rest.trailing_zeros() as i8)
}
