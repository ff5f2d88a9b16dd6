//! Which days are open, and where a slot on a closed day goes.

use std::collections::BTreeMap;
use std::iter;
use std::sync::Arc;

use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::{Span, ToSpan};

use super::ScheduleError;
use super::civil::Series;

/// The most dates in one calendar.
pub(super) const MAX_DATES: usize = 10_000;

/// Slots whose times of day differ are looked at one day at a time, so they move only this far.
const MAX_ROLL_DAYS: i32 = 366;

/// After this many slots in a row on closed weekdays, none will be on an open one. Misses come at
/// most every other day, and a cron meets each of its dates on each weekday within 40 years.
const MAX_MISSES: u32 = 8_000;

pub(super) const MONDAY_TO_FRIDAY: u8 = 0b011_1110;
pub(super) const EVERY_DAY: u8 = 0b111_1111;

/// The days on which a job may run: a working week, less holidays, plus extra days.
///
/// Pass it to [`Schedule::on`](crate::Schedule::on). Cloning is cheap, and clones share their
/// dates.
///
/// ```
/// use tickwheel::Calendar;
/// use tickwheel::jiff::civil::date;
///
/// let office = Calendar::weekdays()
///     .without([date(2027, 12, 24), date(2027, 12, 31)])
///     .with([date(2027, 12, 18)]);
/// assert!(office.is_open(date(2027, 12, 18)));
/// assert!(!office.is_open(date(2027, 12, 24)));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Calendar {
    /// A mask of the open weekdays, in which Sunday is bit 0.
    pub(super) week: u8,
    /// Whether each of the dates that were named is open.
    pub(super) dates: Arc<BTreeMap<Date, bool>>,
}

/// What becomes of a slot that falls on a closed day of a [`Calendar`].
///
/// A slot that moves keeps its time of day, and slots that meet become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Roll {
    /// It is dropped.
    Skip,
    /// It moves to the nearest open day before.
    Back,
    /// It moves to the nearest open day after.
    Forward,
}

impl Calendar {
    /// Open from Monday to Friday.
    pub fn weekdays() -> Calendar {
        Calendar::of_week(MONDAY_TO_FRIDAY)
    }

    /// Open on all seven days of the week.
    pub fn every_day() -> Calendar {
        Calendar::of_week(EVERY_DAY)
    }

    /// Open on the given days of each week. With none, only dates given to
    /// [`with`](Calendar::with) are open.
    ///
    /// ```
    /// use tickwheel::Calendar;
    /// use tickwheel::jiff::civil::Weekday;
    ///
    /// let sunday_to_thursday = Calendar::week(Weekday::Sunday.cycle_forward().take(5));
    /// ```
    pub fn week(open: impl IntoIterator<Item = Weekday>) -> Calendar {
        Calendar::of_week(open.into_iter().fold(0, |week, day| week | bit(day)))
    }

    pub(super) fn of_week(week: u8) -> Calendar {
        let dates = Arc::default();
        Calendar { week, dates }
    }

    /// Closes `dates`, whatever was said of them before.
    ///
    /// [`Schedule::on`](crate::Schedule::on) refuses a calendar that names over 10,000 dates.
    pub fn without(self, dates: impl IntoIterator<Item = Date>) -> Calendar {
        self.set(dates, false)
    }

    /// Opens `dates`, whatever was said of them before.
    ///
    /// [`Schedule::on`](crate::Schedule::on) refuses a calendar that names over 10,000 dates.
    pub fn with(self, dates: impl IntoIterator<Item = Date>) -> Calendar {
        self.set(dates, true)
    }

    /// Whether jobs may run on `date`.
    pub fn is_open(&self, date: Date) -> bool {
        let by_week = || self.week & bit(date.weekday()) != 0;
        self.dates.get(&date).copied().unwrap_or_else(by_week)
    }

    fn set(mut self, dates: impl IntoIterator<Item = Date>, open: bool) -> Calendar {
        let named = Arc::make_mut(&mut self.dates);
        for date in dates {
            // One too many is enough to be refused, and the iterator may have no end.
            if named.len() > MAX_DATES {
                break;
            }
            named.insert(date, open);
        }
        self
    }

    pub(super) fn check(&self) -> Result<(), ScheduleError> {
        if self.dates.len() > MAX_DATES {
            Err(ScheduleError::new(
                "a calendar may name at most 10,000 dates",
            ))
        } else if self.week == 0 && self.named(true).next().is_none() {
            Err(ScheduleError::new("the calendar has no open day"))
        } else {
            Ok(())
        }
    }

    /// The dates that were named as open, or as closed.
    pub(super) fn named(&self, open: bool) -> impl Iterator<Item = Date> {
        (self.dates.iter()).filter_map(move |(&date, &is_open)| (is_open == open).then_some(date))
    }

    fn open_from(&self, from: Date) -> Option<Date> {
        self.first_open(from, Date::tomorrow, self.dates.range(from..))
    }

    fn open_until(&self, until: Date) -> Option<Date> {
        self.first_open(until, Date::yesterday, self.dates.range(..=until).rev())
    }

    /// Walks from `start`. A calendar with no working week has only its `named` dates to look at.
    fn first_open<'a>(
        &self,
        start: Date,
        step: fn(Date) -> Result<Date, jiff::Error>,
        mut named: impl Iterator<Item = (&'a Date, &'a bool)>,
    ) -> Option<Date> {
        if self.week == 0 {
            return named.find_map(|(&date, &open)| open.then_some(date));
        }
        iter::successors(Some(start), |&date| step(date).ok()).find(|&date| self.is_open(date))
    }
}

fn bit(day: Weekday) -> u8 {
    1 << day.to_sunday_zero_offset()
}

/// A series with its slots on closed days dropped or moved.
pub(super) struct Rolled<'a, S> {
    pub(super) series: &'a S,
    pub(super) calendar: &'a Calendar,
    pub(super) roll: Roll,
}

impl<S: Series> Rolled<'_, S> {
    /// The first and last of the days whose slots land on the open `day`.
    fn sources(&self, day: Date) -> (Date, Date) {
        let reach = |days: Span, end| match self.series.has_same_times_each_day() {
            true => end,
            false => day.saturating_add(days),
        };
        match self.roll {
            Roll::Skip => (day, day),
            Roll::Back => {
                let next = (day.tomorrow().ok()).and_then(|day| self.calendar.open_from(day));
                let last = next.and_then(|next| next.yesterday().ok());
                let limit = reach(MAX_ROLL_DAYS.days(), Date::MAX);
                (day, last.map_or(limit, |last| last.min(limit)))
            }
            Roll::Forward => {
                let before = (day.yesterday().ok()).and_then(|day| self.calendar.open_until(day));
                let first = before.and_then(|before| before.tomorrow().ok());
                let limit = reach(-MAX_ROLL_DAYS.days(), Date::MIN);
                (first.map_or(limit, |first| first.max(limit)), day)
            }
        }
    }

    /// The earliest time of day, at or after `from`, of any slot from `first` to `last`.
    fn first_time(&self, (first, last): (Date, Date), from: Time) -> Option<Time> {
        let slot_from = |day: Date, time| {
            let slot = self.series.first_from(day.to_datetime(time));
            slot.filter(|slot| slot.date() <= last)
        };
        let next_day = |slot: &DateTime| slot_from(slot.date().tomorrow().ok()?, Time::MIN);
        let limit = if self.has_same_times_each_day() {
            1
        } else {
            usize::MAX
        };
        iter::successors(slot_from(first, Time::MIN), next_day)
            .take(limit)
            .filter_map(|on| slot_from(on.date(), from).filter(|slot| slot.date() == on.date()))
            .map(|slot| slot.time())
            .min()
    }
}

impl<S: Series> Series for Rolled<'_, S> {
    fn first_from(&self, from: DateTime) -> Option<DateTime> {
        let mut day = self.calendar.open_from(from.date())?;
        let last_named = self.calendar.dates.keys().next_back().copied();
        let mut misses = 0;
        while misses < MAX_MISSES {
            misses += u32::from(Some(day) > last_named);
            let earliest = if day == from.date() {
                from.time()
            } else {
                Time::MIN
            };
            let sources = self.sources(day);
            if let Some(time) = self.first_time(sources, earliest) {
                return Some(day.to_datetime(time));
            }
            // Go straight to the day on which the next slot lands.
            let after = sources.1.tomorrow().ok()?;
            let next = self.series.first_from(after.into())?.date();
            let landing = match self.roll {
                Roll::Back => self.calendar.open_until(next)?,
                Roll::Skip | Roll::Forward => next,
            };
            day = self.calendar.open_from(landing.max(after))?;
        }
        None
    }

    fn is_fixed_time(&self) -> bool {
        self.series.is_fixed_time()
    }

    fn has_same_times_each_day(&self) -> bool {
        self.series.has_same_times_each_day()
    }
}
