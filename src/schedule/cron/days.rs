//! Which days of a month match the two day fields.
//!
//! The answer depends only on the month's length and on the weekday it starts with. So croner
//! judges each of those 28 kinds of month once, and expressions with the same day fields share
//! the result. A search then takes one look-up a month, and no job holds a croner value, which is
//! several times the size of everything else in a `Cron`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use croner::parser::CronParser;
use jiff::civil::{Date, date};

use super::field::{Field, values};

/// Room for every pair of one day and one weekday several times over, in about 300 KB.
const MAX_SHARED: usize = 1024;

static SHARED: Mutex<BTreeMap<DayFields, Arc<Days>>> = Mutex::new(BTreeMap::new());

/// The day-of-month field.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct MonthDays {
    pub(super) plain: u64,
    /// `15W`
    pub(super) nearest_workday: u64,
    /// `L`
    pub(super) last: bool,
    /// `LW`
    pub(super) last_workday: bool,
}

/// The weekday field. Sunday is bit 0.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Weekdays {
    pub(super) plain: u64,
    /// `FRI#1` to `FRI#5`
    pub(super) nth: [u8; 5],
    /// `FRIL`
    pub(super) last: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DayFields {
    pub(super) month_days: MonthDays,
    pub(super) weekdays: Weekdays,
    /// Whether a day must match both fields, or just one.
    pub(super) both: bool,
}

impl DayFields {
    /// Hands these days to croner, along with the other fields as text.
    ///
    /// croner sees only plain lists, so its own reading of `*/2`, names and ranges, which differs
    /// from that of our dialects, never comes into play.
    pub(super) fn to_croner(self, time: &str, months: &str) -> croner::Cron {
        let Self {
            month_days,
            weekdays,
            both,
        } = self;
        let any_day = month_days.plain == Field::Day.every(1);
        let any_weekday = weekdays.plain == Field::Weekday.every(1);
        let any_date = !both && (any_day || any_weekday);

        let mut days = items(month_days.plain, "");
        days.extend(items(month_days.nearest_workday, "W"));
        days.extend(month_days.last.then(|| "L".to_owned()));
        days.extend(month_days.last_workday.then(|| "LW".to_owned()));

        let mut week = items(weekdays.plain, "");
        week.extend(items(weekdays.last.into(), "#L"));
        for (nth, mask) in (1..).zip(weekdays.nth) {
            week.extend(items(mask.into(), &format!("#{nth}")));
        }

        let list = |any, items: Vec<_>| if any { "*".to_owned() } else { items.join(",") };
        let days = list(any_date || any_day, days);
        let week = list(any_date || any_weekday, week);
        CronParser::builder()
            .dom_and_dow(both)
            .build()
            .parse(&format!("{time} {days} {months} {week}"))
            .expect("the fields are non-empty lists of values in range")
    }
}

/// Each value in `mask` as an item of a list.
pub(super) fn items(mask: u64, suffix: &str) -> Vec<String> {
    values(mask)
        .map(|value| format!("{value}{suffix}"))
        .collect()
}

/// The matching days of every kind of month.
pub(super) struct Days {
    pub(super) fields: DayFields,
    /// Indexed by [`kind_of`].
    masks: [[u32; 7]; 4],
}

impl Days {
    pub(super) fn shared(fields: DayFields) -> Arc<Self> {
        let table = || SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(days) = table().get(&fields) {
            return Arc::clone(days);
        }
        let days = Arc::new(Self::new(fields));
        let mut table = table();
        if table.len() >= MAX_SHARED {
            // Expressions keep what they hold, so this loses nothing but some sharing.
            table.clear();
        }
        Arc::clone(table.entry(fields).or_insert(days))
    }

    fn new(fields: DayFields) -> Self {
        let pattern = fields.to_croner("0 0 0", "*").pattern;
        let matching_days = |first: Date| {
            let (year, month) = (first.year().into(), first.month() as u32);
            let (_, weekday) = kind_of(first);
            (1..=first.days_in_month() as u32)
                .filter(|day| {
                    let weekday = croner::Weekday::from_days_from_sunday(weekday as u32 + day - 1);
                    matches!(pattern.day_match(year, month, *day, weekday), Ok(true))
                })
                .fold(0, |mask, day| mask | 1 << day)
        };

        // January to April of any 28 years in one century hold every kind of month.
        let mut masks = [[None; 7]; 4];
        for first in (2001..=2028).flat_map(|year| (1..=4).map(move |month| date(year, month, 1))) {
            let (length, weekday) = kind_of(first);
            masks[length][weekday].get_or_insert_with(|| matching_days(first));
        }
        let masks = masks.map(|row| row.map(Option::unwrap_or_default));
        Self { fields, masks }
    }

    /// The mask of the matching days in the month of `date`.
    pub(super) fn in_month_of(&self, date: Date) -> u64 {
        let (length, weekday) = kind_of(date.first_of_month());
        self.masks[length][weekday].into()
    }

    /// Whether any day of one of `months` ever matches.
    pub(super) fn occur_in(&self, months: u64) -> bool {
        // In time each month starts on every weekday, in common years and in leap years.
        values(months).any(|month| {
            [2023, 2024].into_iter().any(|year| {
                let (length, _) = kind_of(date(year, month as i8, 1));
                self.masks[length] != [0; 7]
            })
        })
    }
}

/// A month's days beyond 28, and the days from Sunday to its `first` day.
fn kind_of(first: Date) -> (usize, usize) {
    let weekday = first.weekday().to_sunday_zero_offset();
    (first.days_in_month() as usize - 28, weekday as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_shares_and_stays_bounded() {
        let fields = |days: usize| DayFields {
            month_days: MonthDays {
                plain: (days as u64) << 1,
                ..MonthDays::default()
            },
            weekdays: Weekdays {
                plain: 1,
                ..Weekdays::default()
            },
            both: false,
        };
        let first = Days::shared(fields(1));
        assert!(Arc::ptr_eq(&first, &Days::shared(fields(1))));

        for days in 2..MAX_SHARED + 10 {
            Days::shared(fields(days));
            assert!(SHARED.lock().unwrap().len() <= MAX_SHARED);
        }
        assert_eq!(first.masks, Days::shared(fields(1)).masks);
    }
}
