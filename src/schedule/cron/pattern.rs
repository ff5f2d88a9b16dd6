//! An expression's fields as masks, and the search through them in civil time.

use std::iter;

use jiff::civil::{Date, DateTime, Time, date};

use super::days::Days;
use super::field::{FIRST_YEAR, Field};
use super::mask::{count_below, first, has, values};
use crate::schedule::civil::Series;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pattern {
    pub(super) seconds: u64,
    pub(super) minutes: u64,
    pub(super) hours: u64,
    pub(super) days: Days,
    pub(super) months: u64,
    pub(super) years: Years,
    pub(super) fixed_time: bool,
}

/// A mask of the years from `FIRST_YEAR` on. An empty one stands for every year.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Years(pub(super) [u64; 4]);

impl Years {
    pub(super) fn insert(&mut self, year: u32) {
        let bit = year - FIRST_YEAR;
        self.0[bit as usize / 64] |= 1 << (bit % 64);
    }

    pub(super) fn listed(self) -> impl Iterator<Item = i16> {
        let starts = (FIRST_YEAR as i16..).step_by(64);
        iter::zip(self.0, starts)
            .flat_map(|(mask, start)| values(mask).map(move |bit| start + i16::from(bit)))
    }

    fn is_every_year(self) -> bool {
        self == Years::default()
    }

    fn first_from(self, year: i16) -> Option<i16> {
        if self.is_every_year() {
            return Some(year);
        }
        self.listed().find(|&listed| listed >= year)
    }
}

impl Series for Pattern {
    fn first_from(&self, from: DateTime) -> Option<DateTime> {
        let mut date = self.first_date_from(from.date())?;
        if date == from.date() {
            if let Some(time) = self.first_time_from(from.time()) {
                return Some(date.to_datetime(time));
            }
            date = self.first_date_from(date.tomorrow().ok()?)?;
        }
        Some(date.to_datetime(self.first_time_from(Time::midnight())?))
    }

    fn is_fixed_time(&self) -> bool {
        self.fixed_time
    }

    fn has_same_times_each_day(&self) -> bool {
        true
    }
}

impl Pattern {
    /// Most expressions do, and then need no search through the months.
    fn has_every_date(&self) -> bool {
        self.days.is_every_day() && self.months == Field::Month.all() && self.years.is_every_year()
    }

    pub(super) fn matches_some_date(&self) -> bool {
        if self.has_every_date() {
            return true;
        }
        // Within a century, dates and weekdays repeat after 28 years.
        let (from, last_year) = match self.years.listed().last() {
            Some(last_year) => (date(FIRST_YEAR as i16, 1, 1), last_year),
            None => (date(2001, 1, 1), 2028),
        };
        self.months_from(from)
            .take_while(|(month, _)| month.year() <= last_year)
            .any(|(_, days)| days != 0)
    }

    /// Counts the matches from `from`, which is one, to `until`. Returns the last but one and how
    /// many come before it, if any do.
    pub(crate) fn leap(&self, from: DateTime, until: DateTime) -> Option<(DateTime, u64)> {
        let per_day = self.times_before(24, 0, 0);
        let before_from = self.times_before(from.hour(), from.minute(), from.second());
        let mut count = 0;
        let months = self.months_from(from.date());
        for (month, days) in months.take_while(|(month, _)| *month <= until.date()) {
            if month.first_of_month() < until.date().first_of_month() {
                count += u64::from(days.count_ones()) * per_day;
                continue;
            }
            count += count_below(days, until.day()) * per_day;
            if has(days, until.day()) {
                count += self.times_before(until.hour(), until.minute(), until.second() + 1);
            }
        }
        let index = count.checked_sub(2).filter(|&index| index > before_from)?;
        let date = self.nth_date_from(from.date(), index / per_day)?;
        let time = self.nth_time(index % per_day)?;
        Some((date.to_datetime(time), index - before_from))
    }

    /// Each matching month from that of `from` on: a date in it, and its matching days from that
    /// date on.
    fn months_from(&self, from: Date) -> impl Iterator<Item = (Date, u64)> {
        let mut next = Some((from.year(), from.month(), from.day()));
        iter::from_fn(move || {
            let (mut year, mut month, mut day) = next.take()?;
            if !has(self.months, month) || self.years.first_from(year) != Some(year) {
                let later = first(self.months, month);
                let next_year = self.years.first_from(year + i16::from(later.is_none()))?;
                month = match later {
                    Some(later) if next_year == year => later,
                    _ => first(self.months, 1)?,
                };
                (year, day) = (next_year, 1);
            }
            let date = Date::new(year, month, day).ok()?;
            // A month of 13 matches nothing, so the next call moves on to the next year.
            next = Some((year, month + 1, 1));
            Some((date, self.days.in_month_of(date) >> day << day))
        })
    }

    /// The rarest date, a 29 February on a given weekday, is at most 40 years away.
    fn first_date_from(&self, from: Date) -> Option<Date> {
        if self.has_every_date() {
            return Some(from);
        }
        self.nth_date_from(from, 0)
    }

    fn nth_date_from(&self, from: Date, mut index: u64) -> Option<Date> {
        for (month, days) in self.months_from(from) {
            match values(days).nth(index.min(31) as usize) {
                Some(day) => return Date::new(month.year(), month.month(), day).ok(),
                None => index -= u64::from(days.count_ones()),
            }
        }
        None
    }

    /// The first match in what is left of the day.
    fn first_time_from(&self, from: Time) -> Option<Time> {
        let (hours, minutes, seconds) = (self.hours, self.minutes, self.seconds);
        let (hour, minute) = (from.hour(), from.minute());
        let whole_second = from.second() + i8::from(from.subsec_nanosecond() > 0);
        let (hour, minute, second) = if has(hours, hour)
            && has(minutes, minute)
            && let Some(second) = first(seconds, whole_second)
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

    /// How many of a day's matches come before the given time.
    fn times_before(&self, hour: i8, minute: i8, second: i8) -> u64 {
        let per_minute = u64::from(self.seconds.count_ones());
        let per_hour = per_minute * u64::from(self.minutes.count_ones());
        let mut count = count_below(self.hours, hour) * per_hour;
        if has(self.hours, hour) {
            count += count_below(self.minutes, minute) * per_minute;
            if has(self.minutes, minute) {
                count += count_below(self.seconds, second);
            }
        }
        count
    }

    fn nth_time(&self, mut index: u64) -> Option<Time> {
        let [second, minute, hour] = [self.seconds, self.minutes, self.hours].map(|mask| {
            let count = u64::from(mask.count_ones());
            let value = values(mask).nth((index % count) as usize);
            index /= count;
            value
        });
        Time::new(hour?, minute?, second?, 0).ok()
    }
}
