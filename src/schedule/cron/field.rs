//! Reads one field into a bit mask, in which bit `n` stands for the value `n`.

use super::Dialect;
use super::days::{MonthDays, Weekdays};
use super::error::{CronError, Fault, Kind};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = [
    "sunday",
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
];

/// Sunday's second number, which lets a range end on it.
const LATE_SUNDAY: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Second,
    Minute,
    Hour,
    Day,
    Month,
    Weekday,
}

impl Field {
    /// The first and last value of the field's cycle.
    pub(super) fn bounds(self) -> (u32, u32) {
        match self {
            Self::Second | Self::Minute => (0, 59),
            Self::Hour => (0, 23),
            Self::Day => (1, 31),
            Self::Month => (1, 12),
            Self::Weekday => (0, 6),
        }
    }

    /// The mask of `*/step`.
    pub(super) fn every(self, step: u32) -> u64 {
        let (min, max) = self.bounds();
        self.mask(min, max, step)
    }

    /// Reads a field that has no special forms.
    pub(super) fn read(self, text: &str, dialect: Dialect) -> Result<u64, CronError> {
        let mut mask = 0;
        self.each_item(text, |item| {
            mask |= self.item(item, dialect)?;
            Ok(())
        })?;
        Ok(mask)
    }

    fn each_item(
        self,
        text: &str,
        mut read: impl FnMut(&str) -> Result<(), Fault>,
    ) -> Result<(), CronError> {
        let error = |fault, value| CronError::new(Kind::Field(self, fault), value);
        text.split([',']).try_for_each(|item| match item {
            "" => Err(error(Fault::EmptyItem, text)),
            _ => read(item).map_err(|fault| error(fault, item)),
        })
    }

    /// Reads `*`, `a` or `a-b`, with or without `/step`.
    fn item(self, item: &str, dialect: Dialect) -> Result<u64, Fault> {
        let (range, step) = match item.split_once(['/']) {
            Some((range, step)) => {
                let step = number(step).filter(|&step| step > 0).ok_or(Fault::Step)?;
                (range, Some(step))
            }
            None => (item, None),
        };
        let (min, max) = self.bounds();
        let (first, last) = if matches!(range, "*" | "?") {
            (min, max)
        } else if let Some((first, last)) = range.split_once(['-']) {
            self.range(self.value(first)?, self.value(last)?, dialect)?
        } else {
            let first = self.value(range)?;
            (first, step.map_or(first, |_| max.max(first)))
        };
        Ok(self.mask(first, last, step.unwrap_or(1)))
    }

    /// Puts the ends of a range in rising order. One that wraps ends in the next cycle.
    fn range(self, first: u32, last: u32, dialect: Dialect) -> Result<(u32, u32), Fault> {
        let (min, max) = self.bounds();
        let touches_sunday = self == Self::Weekday && (first == LATE_SUNDAY || last == 0);
        if first <= last {
            Ok((first, last))
        } else if dialect == Dialect::Celery || touches_sunday {
            Ok((first, last + (max - min + 1)))
        } else {
            Err(Fault::Backwards)
        }
    }

    /// The values from `first` to `last`, of which any past the cycle's end start it again.
    fn mask(self, first: u32, last: u32, step: u32) -> u64 {
        let (min, max) = self.bounds();
        if step == 1 && last <= max {
            return (2 << last) - (1 << first);
        }
        (first..=last)
            .step_by(step as usize)
            .map(|value| min + (value - min) % (max - min + 1))
            .fold(0, |mask, value| mask | 1 << value)
    }

    /// Reads a number, a name, or a name's first three letters.
    fn value(self, text: &str) -> Result<u32, Fault> {
        let (min, max) = self.bounds();
        let (names, max) = match self {
            Self::Month => (&MONTHS[..], max),
            Self::Weekday => (&WEEKDAYS[..], LATE_SUNDAY),
            _ => (&[][..], max),
        };
        match number(text) {
            Some(value) if (min..=max).contains(&value) => Ok(value),
            Some(_) => Err(Fault::OutOfRange),
            None => (min..)
                .zip(names)
                .find(|(_, name)| {
                    text.eq_ignore_ascii_case(name) || text.eq_ignore_ascii_case(&name[..3])
                })
                .map(|(value, _)| value)
                .ok_or(Fault::Malformed),
        }
    }
}

/// Reads the day-of-month field, with `L`, `LW` and `15W`.
pub(super) fn month_days(text: &str, dialect: Dialect) -> Result<MonthDays, CronError> {
    let mut days = MonthDays::default();
    Field::Day.each_item(text, |item| {
        match item.strip_suffix(['W', 'w']) {
            Some("L" | "l") => days.last_workday = true,
            Some(day) => days.nearest_workday |= 1 << Field::Day.value(day)?,
            None if matches!(item, "L" | "l") => days.last = true,
            None => days.plain |= Field::Day.item(item, dialect)?,
        }
        Ok(())
    })?;
    Ok(days)
}

/// Reads the weekday field, with `FRI#2`, `FRI#L` and `FRIL`.
pub(super) fn weekdays(text: &str, dialect: Dialect) -> Result<Weekdays, CronError> {
    let bit = |day: &str| Field::Weekday.value(day).map(|day| 1u8 << (day % 7));
    let mut days = Weekdays::default();
    Field::Weekday.each_item(text, |item| {
        if let Some(day) = item.strip_suffix(['L', 'l']) {
            days.last |= bit(day.strip_suffix('#').unwrap_or(day))?;
        } else if let Some((day, nth)) = item.split_once(['#']) {
            let index = number(nth).ok_or(Fault::Malformed)?.wrapping_sub(1);
            *days.nth.get_mut(index as usize).ok_or(Fault::OutOfRange)? |= bit(day)?;
        } else {
            days.plain |= Field::Weekday.item(item, dialect)?;
        }
        Ok(())
    })?;
    Ok(days)
}

/// The values in a mask, in rising order.
pub(super) fn values(mask: u64) -> impl Iterator<Item = u32> {
    (0..u64::BITS).filter(move |value| mask >> value & 1 == 1)
}

/// Reads ASCII digits and nothing else, where `str::parse` would take a sign.
fn number(text: &str) -> Option<u32> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.parse().unwrap_or(u32::MAX))
}
