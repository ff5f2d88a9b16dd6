//! Writes a schedule as the text that `parse` reads and a store keeps.

use std::fmt;
use std::time::Duration;

use super::{Kind, Schedule};
use crate::time::{Clock, Time};

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match &self.0 {
            Kind::Every(period) => format!("every {}", Readable(*period)),
            Kind::FixedDelay(delay) => format!("delay {}", Readable(*delay)),
            Kind::After(delay) => format!("after {}", Readable(*delay)),
            Kind::Once(time, clock) => match wall_time(*time, *clock) {
                Some(time) => format!("once {time}"),
                None => "once".to_owned(),
            },
            Kind::Rule(_) => "custom rule".to_owned(),
            #[cfg(feature = "cron")]
            Kind::Cron(expression, zone, source) => zoned::cron(expression, zone, *source),
            #[cfg(feature = "cron")]
            Kind::Dated(dated, zone, source) => zoned::dated(dated, zone, *source),
        })
    }
}

/// `time` as a date and a time in UTC, if it is on the wall clock.
#[cfg(feature = "cron")]
pub(super) fn wall_time(time: Time, clock: Clock) -> Option<String> {
    let time = time.to_timestamp()?;
    (clock == Clock::Wall).then(|| time.to_string())
}

#[cfg(not(feature = "cron"))]
pub(super) fn wall_time(_time: Time, _clock: Clock) -> Option<String> {
    None
}

#[cfg(feature = "cron")]
mod zoned {
    use jiff::tz::TimeZone;

    use crate::schedule::calendar::{EVERY_DAY, MONDAY_TO_FRIDAY};
    use crate::schedule::cron::{Expression, WEEKDAYS};
    use crate::schedule::dated::{Base, Dated};
    use crate::schedule::span::SpanSeries;
    use crate::schedule::zone::{self, ZoneSource};
    use crate::{Calendar, Roll};

    pub(super) fn cron(expression: &Expression, zone: &TimeZone, source: ZoneSource) -> String {
        let (reading, text) = (expression.reading(), expression.text());
        let keyword = reading.dialect.keyword();
        let version = if reading.v1 { "-v1" } else { "" };
        match source {
            // A zone with no name is written too, so that the text is refused and not misread.
            ZoneSource::Own => format!("{keyword}{version} TZ={} {text}", zone::label(zone)),
            ZoneSource::Unset | ZoneSource::Scheduler => format!("{keyword}{version} {text}"),
        }
    }

    pub(super) fn dated(dated: &Dated, zone: &TimeZone, source: ZoneSource) -> String {
        let base = match &dated.base {
            Base::Cron(expression) => cron(expression, zone, source),
            Base::Span(series) => span(series, zone),
        };
        match &dated.calendar {
            Some((days, roll)) => format!("{base} on {}", calendar(days, *roll)),
            None => base,
        }
    }

    fn span(series: &SpanSeries, zone: &TimeZone) -> String {
        // With an offset, the text would be refused once the zone's rules for that date change.
        let offset = (series.second_pass).map_or_else(String::new, |start| {
            let start = start.to_zoned_datetime(zone.clone());
            start.strftime("%:z").to_string()
        });
        let name = match (zone.iana_name(), zone.to_fixed_offset()) {
            (None, Ok(offset)) => offset.to_string(),
            _ => zone::label(zone),
        };
        format!(
            "every {:#} from {}{offset}[{name}]",
            series.span, series.start
        )
    }

    fn calendar(calendar: &Calendar, roll: Roll) -> String {
        let mut text = match calendar.week {
            0 => "none".to_owned(),
            MONDAY_TO_FRIDAY => "MON-FRI".to_owned(),
            EVERY_DAY => "SUN-SAT".to_owned(),
            week => {
                let open = (0..7).filter(|day| week >> day & 1 == 1);
                let names = Vec::from_iter(open.map(|day| &WEEKDAYS[day][..3]));
                names.join(",").to_uppercase()
            }
        };
        for (word, open) in [("without", false), ("with", true)] {
            let dates = Vec::from_iter(calendar.named(open).map(|date| date.to_string()));
            if !dates.is_empty() {
                text += &format!(" {word} {}", dates.join(","));
            }
        }
        text + match roll {
            Roll::Skip => "",
            Roll::Back => " roll back",
            Roll::Forward => " roll forward",
        }
    }
}

/// Shows a duration exactly, as in `1d 2h 30m 1.5s`.
pub(crate) struct Readable(pub(crate) Duration);

impl fmt::Display for Readable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        let mut parts = Vec::new();
        for (unit, seconds) in [('d', 86_400), ('h', 3_600), ('m', 60)] {
            let count = rest.as_secs() / seconds;
            if count > 0 {
                parts.push(format!("{count}{unit}"));
                rest -= Duration::from_secs(count * seconds);
            }
        }
        if !rest.is_zero() {
            parts.push(format!("{rest:?}"));
        } else if parts.is_empty() {
            parts.push("0s".to_owned());
        }
        f.write_str(&parts.join(" "))
    }
}
