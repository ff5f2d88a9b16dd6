//! Time zones: finding one by name, and what its clock changes do to a schedule.

use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};

use super::calendar::Calendar;

/// No two offsets are further apart than this, since jiff keeps each under 26 hours.
const MAX_SHIFT: SignedDuration = SignedDuration::from_hours(52);

/// Dates and weekdays repeat after 400 years, and yearly clock changes with them. Matches that
/// fall in a gap for that long always will.
const HORIZON: SignedDuration = SignedDuration::from_hours(146_097 * 24);

/// Looks in the system's database, then in the bundled one.
///
/// jiff turns to the bundle by itself only if the system has no database at all, but some ship
/// just a part, without older names such as `US/Eastern`.
pub(super) fn by_name(name: &str) -> Option<TimeZone> {
    TimeZone::get(name)
        .or_else(|_| TimeZoneDatabase::bundled().get(name))
        .ok()
        .filter(|zone| !zone.is_unknown())
}

/// The first run strictly after `after`.
pub(super) fn next_run(
    calendar: &Calendar,
    zone: &TimeZone,
    after: Timestamp,
) -> Option<Timestamp> {
    // `as_second` rounds towards zero, which is upwards before 1970.
    let second = after.as_second() - i64::from(after.subsec_nanosecond() < 0);
    let from = Timestamp::from_second(second + 1).ok()?;
    if calendar.fixed_time {
        // The old offset, so that a gap that opens at `from` is searched too.
        let offset = zone.to_offset(Timestamp::from_second(second).ok()?);
        next_fixed(calendar, zone, from, offset)
    } else {
        next_on_the_clock(calendar, zone, from)
    }
}

/// Each matching civil time runs once: when the clock first shows it, or jumps over it.
fn next_fixed(
    calendar: &Calendar,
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
        let civil = calendar.first_from(civil_from)?;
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
fn next_on_the_clock(calendar: &Calendar, zone: &TimeZone, start: Timestamp) -> Option<Timestamp> {
    let mut from = start;
    loop {
        let offset = zone.to_offset(from);
        let civil = calendar.first_from(offset.to_datetime(from))?;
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
        if from.duration_since(start) > HORIZON {
            return None;
        }
    }
}
