//! A schedule in words.

use std::time::Duration;

use super::text::wall_time;
use super::{Kind, Schedule};

impl Schedule {
    /// Describes the schedule in English, with its time zone if it has one.
    ///
    /// The wording is meant for people and may change between releases.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tickwheel::Schedule;
    ///
    /// let schedule = Schedule::every(Duration::from_secs(90));
    /// assert_eq!(schedule.describe(), "Every 1 minute 30 seconds.");
    /// ```
    pub fn describe(&self) -> String {
        let mut words = match &self.0 {
            Kind::Every(period) => format!("every {}", length(*period)),
            Kind::FixedDelay(delay) => format!("{} after each run", length(*delay)),
            Kind::After(delay) => format!("once, after {}", length(*delay)),
            Kind::Once(time, clock) => match wall_time(*time, *clock) {
                Some(time) => format!("once, at {}", time.replace('T', " ").replace('Z', " UTC")),
                None => "once".to_owned(),
            },
            Kind::Rule(_) => "by a custom rule".to_owned(),
            #[cfg(feature = "cron")]
            Kind::Cron(..) | Kind::Dated(..) => zoned::words(self),
        };
        words[..1].make_ascii_uppercase();
        words + "."
    }
}

fn length(length: Duration) -> String {
    const UNITS: [(&str, u128); 7] = [
        ("day", 86_400_000_000_000),
        ("hour", 3_600_000_000_000),
        ("minute", 60_000_000_000),
        ("second", 1_000_000_000),
        ("millisecond", 1_000_000),
        ("microsecond", 1_000),
        ("nanosecond", 1),
    ];
    let mut rest = length.as_nanos();
    let mut parts = Vec::new();
    for (unit, nanos) in UNITS {
        if rest >= nanos || (length.is_zero() && unit == "second") {
            parts.push(counted(rest / nanos, unit));
        }
        rest %= nanos;
    }
    parts.join(" ")
}

fn counted(count: u128, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(feature = "cron")]
mod zoned {
    use jiff::fmt::friendly::{Designator, Spacing, SpanPrinter};

    use super::counted;
    use crate::schedule::calendar::EVERY_DAY;
    use crate::schedule::cron::describe::{list, pattern, weekday_names};
    use crate::schedule::dated::Base;
    use crate::schedule::{Kind, zone};
    use crate::{Calendar, Roll, Schedule};

    pub(super) fn words(schedule: &Schedule) -> String {
        let dated = match &schedule.0 {
            Kind::Dated(dated, ..) => Some(dated),
            _ => None,
        };
        let mut words = schedule.pattern().as_ref().map(pattern).unwrap_or_default();
        if let Some(Base::Span(series)) = dated.map(|dated| &dated.base) {
            let span = SpanPrinter::new()
                .designator(Designator::Verbose)
                .spacing(Spacing::BetweenUnitsAndDesignators)
                .span_to_string(&series.span);
            words = format!("every {span} from {}", series.start.strftime("%F %T"));
        }
        if let Some(time_zone) = schedule.time_zone() {
            words += &format!(" ({})", zone::label(time_zone));
        }
        if let Some((days, roll)) = dated.and_then(|dated| dated.calendar.as_ref()) {
            words += &calendar(days, *roll);
        }
        words
    }

    fn calendar(calendar: &Calendar, roll: Roll) -> String {
        let dates = |open| match calendar.named(open).count() {
            0 => None,
            count => Some(counted(count as u128, "date")),
        };
        let mut open = match calendar.week {
            EVERY_DAY => vec!["every day".to_owned()],
            week => weekday_names(week.into()),
        };
        open.extend(dates(true));
        let except = dates(false).map_or_else(String::new, |dates| format!(" except {dates}"));
        let fate = match roll {
            Roll::Skip => "is skipped",
            Roll::Back => "moves to the open day before",
            Roll::Forward => "moves to the open day after",
        };
        let open = list(open, "and");
        format!("; open {open}{except}, and a run on a closed day {fate}")
    }
}
