//! Slots a calendar span apart.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp, ZonedDateTime};

use super::civil::{self, NANOSECOND, Series};

const DAY: i128 = 86_400_000_000_000;

/// The mean length of a month over the calendar's cycle of 400 years.
const MEAN_MONTH: i128 = DAY * 146_097 / (400 * 12);

/// The civil times `start + n * span`, for every `n` from zero.
#[derive(Clone, Debug)]
pub(super) struct SpanSeries {
    pub(super) span: Span,
    pub(super) start: DateTime,
    /// The instant of `start`, if that is not the first at which its zone shows it.
    pub(super) second_pass: Option<Timestamp>,
    /// The span's years and months.
    months: i64,
    /// The rest of the span, whose length in civil time is fixed.
    nanos: i128,
}

impl SpanSeries {
    /// `None` unless `span` is above zero.
    pub(super) fn new(span: Span, start: &ZonedDateTime) -> Option<SpanSeries> {
        let units = [
            (span.get_weeks().into(), 7 * DAY),
            (span.get_days().into(), DAY),
            (span.get_hours().into(), 3_600_000_000_000),
            (span.get_minutes(), 60_000_000_000),
            (span.get_seconds(), 1_000_000_000),
            (span.get_milliseconds(), 1_000_000),
            (span.get_microseconds(), 1_000),
            (span.get_nanoseconds(), 1),
        ];
        let first_pass = start.time_zone().to_timestamp(start.datetime()).ok();
        span.is_positive().then(|| SpanSeries {
            span,
            start: start.datetime(),
            second_pass: Some(start.timestamp()).filter(|&start| Some(start) != first_pass),
            months: i64::from(span.get_years()) * 12 + i64::from(span.get_months()),
            nanos: (units.iter())
                .map(|&(count, unit)| i128::from(count) * unit)
                .sum(),
        })
    }

    /// The first run of `series`, which is these slots or some of them, strictly after `after`.
    pub(super) fn next_run(
        &self,
        series: &impl Series,
        zone: &TimeZone,
        after: Timestamp,
    ) -> Option<Timestamp> {
        let Some(start) = self.second_pass.filter(|&start| after < start) else {
            return civil::next_run(series, zone, after);
        };
        // A repeated time runs on its first pass, but the first slot must not precede the start.
        let first_pass = zone.to_timestamp(self.start).ok()?;
        let run = civil::next_run(series, zone, after.min(first_pass - NANOSECOND))?;
        Some(if run == first_pass { start } else { run })
    }

    /// Counts from the start and not from the slot before, so the 31st comes back after February.
    fn nth(&self, n: i128) -> Option<DateTime> {
        let months = i64::try_from(n * i128::from(self.months)).ok()?;
        let months = Span::new().try_months(months).ok()?;
        let rest = SignedDuration::try_from_nanos_i128(n * self.nanos)?;
        let slot = self.start.checked_add(months).ok()?;
        slot.checked_add(rest).ok()
    }
}

impl Series for SpanSeries {
    fn first_from(&self, from: DateTime) -> Option<DateTime> {
        // Months stray from their mean by a few days in all, so this never overshoots.
        let mean = i128::from(self.months) * MEAN_MONTH + self.nanos;
        let estimate = from.duration_since(self.start).as_nanos() / mean;
        (estimate.max(0)..)
            .map_while(|n| self.nth(n))
            .find(|&slot| slot >= from)
    }

    fn is_fixed_time(&self) -> bool {
        true
    }

    fn has_same_times_each_day(&self) -> bool {
        self.nanos % DAY == 0
    }
}

/// By meaning: a year is the same as twelve months.
impl PartialEq for SpanSeries {
    fn eq(&self, other: &SpanSeries) -> bool {
        let key = |series: &Self| {
            (
                series.start,
                series.second_pass,
                series.months,
                series.nanos,
            )
        };
        key(self) == key(other)
    }
}
