//! Reads one field into a mask.

use super::days::{Days, LAST};
use super::dialect::{Numbering, Syntax};
use super::error::{CronError, Fault, Kind};
use super::mask;
use super::pattern::Years;

/// The years that a year field may name. They are those of AWS, which has the most.
pub(super) const FIRST_YEAR: u32 = 1970;
const LAST_YEAR: u32 = 2199;

pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(crate) const WEEKDAYS: [&str; 7] = [
    "Sunday",
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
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
    Year,
}

/// Every `step`th value from `first` to `last`. Values past the field's end start it again.
#[derive(Clone, Copy)]
struct Steps {
    first: u32,
    last: u32,
    step: u32,
}

impl Field {
    /// The first and last value of the field's cycle.
    const fn bounds(self) -> (u32, u32) {
        match self {
            Self::Second | Self::Minute => (0, 59),
            Self::Hour => (0, 23),
            Self::Day => (1, 31),
            Self::Month => (1, 12),
            Self::Weekday => (0, 6),
            Self::Year => (FIRST_YEAR, LAST_YEAR),
        }
    }

    /// The mask of `*`. Years have a type of their own.
    pub(super) const fn all(self) -> u64 {
        let (min, max) = self.bounds();
        mask::range(min, max)
    }

    /// Reads a field that has no special forms.
    pub(super) fn read(self, text: &str, syntax: &Syntax) -> Result<u64, CronError> {
        let mut mask = 0;
        self.each_item(text, syntax, |item| {
            mask |= self.mask(self.item(item, syntax)?);
            Ok(())
        })?;
        Ok(mask)
    }

    fn each_item(
        self,
        text: &str,
        syntax: &Syntax,
        mut read: impl FnMut(&str) -> Result<(), Fault>,
    ) -> Result<(), CronError> {
        let error = |fault, value| CronError::new(Kind::Field(self, fault, syntax.weekdays), value);
        text.split([',']).try_for_each(|item| match item {
            "" => Err(error(Fault::EmptyItem, text)),
            _ => read(item).map_err(|fault| error(fault, item)),
        })
    }

    /// Reads `*`, `a` or `a-b`, with or without `/step`.
    fn item(self, item: &str, syntax: &Syntax) -> Result<Steps, Fault> {
        let (range, step) = match item.split_once(['/']) {
            Some((range, step)) => (range, Some(self.step(step, syntax)?)),
            None => (item, None),
        };
        let (min, max) = self.bounds();
        let is_day = matches!(self, Self::Day | Self::Weekday);
        let (first, last) = match (range, range.split_once(['-'])) {
            ("?", _) if !is_day && !syntax.question_anywhere => return Err(Fault::Question),
            ("*" | "?", _) => (min, max),
            ("", _) if syntax.quartz_forms => (min, max),
            (_, Some((first, last))) => self.range(first, last, syntax)?,
            (_, None) => {
                let first = self.value(range, syntax)?;
                (first, step.map_or(first, |_| max.max(first)))
            }
        };
        let mut steps = Steps {
            first,
            last,
            step: step.unwrap_or(1),
        };
        let has_open_step = step.is_some() && !range.contains('-');
        if self == Self::Weekday && syntax.weekdays == Numbering::UpToSeven && has_open_step {
            // Spring takes `*` to start on Monday and `SUN` to be 7. The others start both at 0.
            if first == 0 && steps.step > 1 && number(range).is_none() {
                return Err(Fault::WeekStart);
            }
            steps.last = LATE_SUNDAY;
        }
        Ok(steps)
    }

    fn step(self, text: &str, syntax: &Syntax) -> Result<u32, Fault> {
        let step = number(text).filter(|&step| step > 0).ok_or(Fault::Step)?;
        let is_time = matches!(self, Self::Second | Self::Minute | Self::Hour);
        if is_time && !syntax.long_steps && step > self.bounds().1 + 1 {
            return Err(Fault::LongStep(step));
        }
        Ok(step)
    }

    /// Reads the ends of a range, in rising order. One that wraps ends in the next cycle.
    fn range(self, first: &str, last: &str, syntax: &Syntax) -> Result<(u32, u32), Fault> {
        let (first, last) = (self.value(first, syntax)?, self.value(last, syntax)?);
        let (min, max) = self.bounds();
        let touches_sunday = self == Self::Weekday && (first == LATE_SUNDAY || last == 0);
        if first <= last {
            Ok((first, last))
        } else if (syntax.wraps && self != Self::Year) || touches_sunday {
            Ok((first, last + (max - min + 1)))
        } else {
            Err(Fault::Backwards)
        }
    }

    fn mask(self, Steps { first, last, step }: Steps) -> u64 {
        let (min, max) = self.bounds();
        if step == 1 && last <= max {
            return mask::range(first, last);
        }
        (first..=last)
            .step_by(step as usize)
            .map(|value| min + (value - min) % (max - min + 1))
            .fold(0, |mask, value| mask | 1 << value)
    }

    /// Reads a number, or at least three letters of a name. Weekdays come back with Sunday as 0
    /// or 7, whatever the dialect.
    fn value(self, text: &str, syntax: &Syntax) -> Result<u32, Fault> {
        let (min, max) = self.bounds();
        let (names, max, shift) = match self {
            Self::Month => (&MONTHS[..], max, 0),
            Self::Weekday if syntax.weekdays == Numbering::FromOne => (&WEEKDAYS[..], max, 1),
            Self::Weekday => (&WEEKDAYS[..], LATE_SUNDAY, 0),
            _ => (&[][..], max, 0),
        };
        let is_start_of = |name: &str| {
            let start = name.get(..text.len().max(3));
            start.is_some_and(|start| start.eq_ignore_ascii_case(text))
        };
        match number(text) {
            Some(value) if (min + shift..=max + shift).contains(&value) => Ok(value - shift),
            Some(_) => Err(Fault::OutOfRange),
            None => (min..)
                .zip(names)
                .find_map(|(value, name)| is_start_of(name).then_some(value))
                .ok_or(Fault::Malformed),
        }
    }
}

/// Reads the day-of-month field, with `L`, `L-3`, `15W`, `LW` and `L-3W`.
pub(super) fn month_days(text: &str, syntax: &Syntax, days: &mut Days) -> Result<(), CronError> {
    let field = Field::Day;
    field.each_item(text, syntax, |item| {
        let workday = item.strip_suffix(['W', 'w']);
        match (workday.unwrap_or(item).strip_prefix(['L', 'l']), workday) {
            (Some(offset), Some(_)) => days.workdays_before_last |= 1 << before_last(offset)?,
            (Some(offset), None) => days.before_last |= 1 << before_last(offset)?,
            (None, Some(day)) => days.workdays |= 1 << field.value(day, syntax)?,
            (None, None) => days.month_days |= field.mask(field.item(item, syntax)?),
        }
        Ok(())
    })
}

/// Reads what follows an `L`: nothing, or `-3`.
fn before_last(offset: &str) -> Result<u32, Fault> {
    match offset.strip_prefix('-').and_then(number) {
        Some(days @ 0..=30) => Ok(days),
        Some(_) => Err(Fault::OutOfRange),
        None if offset.is_empty() => Ok(0),
        None => Err(Fault::Malformed),
    }
}

/// Reads the weekday field, with `FRI#2`, `FRI#L` and `FRIL`.
pub(super) fn weekdays(text: &str, syntax: &Syntax, days: &mut Days) -> Result<(), CronError> {
    let field = Field::Weekday;
    let is_saturday = syntax.quartz_forms && text.eq_ignore_ascii_case("L");
    field.each_item(if is_saturday { "SAT" } else { text }, syntax, |item| {
        let (day, week) = if let Some(day) = item.strip_suffix(['L', 'l']) {
            (day.strip_suffix('#').unwrap_or(day), LAST)
        } else if let Some((day, nth)) = item.split_once(['#']) {
            match number(nth).ok_or(Fault::Malformed)? {
                nth @ 1..=5 => (day, nth - 1),
                _ => return Err(Fault::OutOfRange),
            }
        } else {
            days.weekdays |= field.mask(field.item(item, syntax)?);
            return Ok(());
        };
        days.nth_weekdays |= 1 << (week * 8 + field.value(day, syntax)? % 7);
        Ok(())
    })
}

pub(super) fn years(text: &str, syntax: &Syntax) -> Result<Years, CronError> {
    let mut years = Years::default();
    // A wildcard also covers the years that cannot be named.
    if !matches!(text, "*" | "*/1") {
        Field::Year.each_item(text, syntax, |item| {
            let Steps { first, last, step } = Field::Year.item(item, syntax)?;
            let listed = (first..=last).step_by(step as usize);
            listed.for_each(|year| years.insert(year));
            Ok(())
        })?;
    }
    Ok(years)
}

/// Reads ASCII digits and nothing else, where `str::parse` would take a sign.
pub(super) fn number(text: &str) -> Option<u32> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.parse().unwrap_or(u32::MAX))
}
