//! Which days of a month match the two day fields.

use jiff::civil::Date;

use super::field::Field;
use super::mask::{self, values};

/// The row of [`Days::nth_weekdays`] for a month's last such weekday.
pub(super) const LAST: u32 = 5;

/// The first day that can be a month's last.
pub(super) const SHORTEST_MONTH: u32 = 28;

/// The two day fields, as masks. Sunday is weekday 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Days {
    pub(super) month_days: u64,
    /// `L-3` is 3, and `L` is 0.
    pub(super) before_last: u64,
    /// `15W`
    pub(super) workdays: u64,
    /// `L-3W` is 3, and `LW` is 0.
    pub(super) workdays_before_last: u64,
    pub(super) weekdays: u64,
    /// A byte of weekdays for each of `#1` to `#5`, and one for `L`.
    pub(super) nth_weekdays: u64,
    /// Whether one matching field is enough.
    pub(super) either: bool,
    /// Whether `31W` leaves out a month that ends on Sunday the 31st, and does not go back to Friday.
    pub(super) skips_last_sunday: bool,
}

impl Days {
    pub(super) fn has_every_month_day(&self) -> bool {
        self.month_days == Field::Day.all()
    }

    pub(super) fn has_every_weekday(&self) -> bool {
        self.weekdays == Field::Weekday.all()
    }

    pub(super) fn is_every_day(&self) -> bool {
        self.has_every_month_day() && self.has_every_weekday()
    }

    /// Writes "every day" in one way, so that it is described and compared as such.
    pub(super) fn simplified(self) -> Days {
        let (any_day, any_weekday) = (self.has_every_month_day(), self.has_every_weekday());
        if (self.either && (any_day || any_weekday)) || self.is_every_day() {
            return Days {
                month_days: Field::Day.all(),
                weekdays: Field::Weekday.all(),
                ..Days::default()
            };
        }
        self
    }

    /// The mask of the matching days in the month of `date`.
    pub(super) fn in_month_of(&self, date: Date) -> u64 {
        let length = date.days_in_month();
        let whole = mask::range(1, length as u32);
        if self.is_every_day() {
            return whole;
        }
        let starts_on = date.first_of_month().weekday().to_sunday_zero_offset();
        let month = Month { length, starts_on };
        let (by_number, by_weekday) = (self.by_number(month), self.by_weekday(month));
        if self.either {
            whole & (by_number | by_weekday)
        } else {
            whole & by_number & by_weekday
        }
    }

    fn by_number(&self, month: Month) -> u64 {
        let from_end = |mask| values(mask).map(move |back| month.length - back);
        let exists = |day: &i8| (1..=month.length).contains(day);
        let is_skipped =
            |day| self.skips_last_sunday && day == month.length && month.weekday(day) == 0;
        let workdays = values(self.workdays)
            .filter(|&day| !is_skipped(day))
            .chain(from_end(self.workdays_before_last))
            .filter(exists)
            .map(|day| month.nearest_workday(day));
        let days = from_end(self.before_last).filter(exists).chain(workdays);
        days.fold(self.month_days, |mask, day| mask | 1 << day)
    }

    fn by_weekday(&self, month: Month) -> u64 {
        let mut days = month.days_on(self.weekdays);
        for bit in values(self.nth_weekdays) {
            let first = match bit as u32 / 8 {
                LAST => month.length as u32 - 6,
                week => week * 7 + 1,
            };
            days |= month.days_on(1 << (bit % 8)) & mask::range(first, first + 6);
        }
        days
    }
}

/// All that the day fields can tell about a month.
#[derive(Clone, Copy)]
struct Month {
    length: i8,
    starts_on: i8,
}

impl Month {
    fn weekday(self, day: i8) -> i8 {
        (self.starts_on + day - 1) % 7
    }

    /// The days that fall on one of `weekdays`, and some past the month's end.
    fn days_on(self, weekdays: u64) -> u64 {
        const SIX_WEEKS: u64 = 1 | 1 << 7 | 1 << 14 | 1 << 21 | 1 << 28 | 1 << 35;
        (weekdays * SIX_WEEKS) >> self.starts_on << 1
    }

    /// The Monday to Friday nearest to `day`, within the month.
    fn nearest_workday(self, day: i8) -> i8 {
        match self.weekday(day) {
            6 if day == 1 => day + 2,
            6 => day - 1,
            0 if day == self.length => day - 2,
            0 => day + 1,
            _ => day,
        }
    }
}
