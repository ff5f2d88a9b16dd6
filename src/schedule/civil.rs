//! From civil times to instants: what a zone's clock changes do to a schedule.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

pub(super) const NANOSECOND: SignedDuration = SignedDuration::from_nanos(1);

/// No two offsets are further apart than this, since jiff keeps each under 26 hours.
const MAX_SHIFT: SignedDuration = SignedDuration::from_hours(52);

/// Dates and weekdays repeat after 400 years, and yearly clock changes with them. Matches that
/// fall in a gap for that long always will.
const HORIZON: SignedDuration = SignedDuration::from_hours(146_097 * 24);

/// Civil times in rising order, which know no zone.
pub(super) trait Series {
    /// The first at or after `from`.
    fn first_from(&self, from: DateTime) -> Option<DateTime>;

    /// Whether each runs exactly once, even if the clocks skip or repeat it.
    fn is_fixed_time(&self) -> bool;

    /// Whether all days that have any have the same times of day.
    fn has_same_times_each_day(&self) -> bool;
}

/// The first run strictly after `after`.
pub(super) fn next_run(
    series: &impl Series,
    zone: &TimeZone,
    after: Timestamp,
) -> Option<Timestamp> {
    let from = after.checked_add(NANOSECOND).ok()?;
    if series.is_fixed_time() {
        // The old offset, so that a gap that opens at `from` is searched too.
        next_fixed(series, zone, from, zone.to_offset(after))
    } else {
        next_on_the_clock(series, zone, from)
    }
}

/// Each matching civil time runs once: when the clock first shows it, or jumps over it.
fn next_fixed(
    series: &impl Series,
    zone: &TimeZone,
    from: Timestamp,
    offset: Offset,
) -> Option<Timestamp> {
    let change_to = |offset, since| {
        let change = zone
            .following(since)
            .find(|change| change.offset() == offset);
        change.map(|change| change.timestamp())
    };
    let mut civil_from = offset.to_datetime(from);
    loop {
        let civil = series.first_from(civil_from)?;
        match zone.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Unambiguous { offset } => return offset.to_timestamp(civil).ok(),
            AmbiguousOffset::Gap { after, .. } => {
                return change_to(after, after.to_timestamp(civil).ok()?);
            }
            AmbiguousOffset::Fold { before, after } => {
                let first_pass = before.to_timestamp(civil).ok()?;
                if first_pass >= from {
                    return Some(first_pass);
                }
                // This is the second pass, so go on from the end of the repeated times.
                civil_from = before.to_datetime(change_to(after, first_pass)?);
            }
        }
    }
}

/// A run is any instant at which the clock shows a match, so each stretch of constant offset is
/// searched in turn.
fn next_on_the_clock(series: &impl Series, zone: &TimeZone, start: Timestamp) -> Option<Timestamp> {
    let (mut from, mut first_match) = (start, None);
    loop {
        let offset = zone.to_offset(from);
        let civil = series.first_from(offset.to_datetime(from))?;
        let run = offset.to_timestamp(civil).ok()?;
        let change = match zone.following(from).next() {
            Some(change) if change.timestamp() <= run => change.timestamp(),
            _ => return Some(run),
        };
        // A change soon after `from` can bring back civil times that were not searched. A later
        // one cannot, so the stretches that end well before the match hold nothing.
        from = if change.duration_since(from) > MAX_SHIFT {
            change.max(run.checked_sub(MAX_SHIFT).ok()?)
        } else {
            change
        };
        if from.duration_since(*first_match.get_or_insert(run)) > HORIZON {
            return None;
        }
    }
}
