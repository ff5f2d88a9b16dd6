//! Getting past many slots in bounded time.

use super::{Kind, RuleFault, Schedule};
use crate::time::{Time, nanos};

/// How many slots that cannot be counted by arithmetic are walked before their pace is trusted to
/// estimate the rest. It bounds the work after a long suspend.
const SAMPLE: u64 = 1024;

/// The slots from a first one up to a limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Passed {
    pub(super) count: u64,
    pub(super) last: Time,
    pub(super) before_last: Time,
    /// The first slot after the limit.
    pub(super) next: Time,
}

impl Schedule {
    /// Passes every slot from `first` up to and including `limit`.
    pub(super) fn pass(&self, first: Time, limit: Time) -> Result<Passed, RuleFault> {
        let mut passed = Passed {
            count: 0,
            last: Time::MIN,
            before_last: Time::MIN,
            next: first,
        };
        if first > limit {
            return Ok(passed);
        }
        if let Kind::Every(period) = self.0 {
            let periods = (limit - first) / nanos(period);
            let last = first.shifted(periods * nanos(period));
            return Ok(Passed {
                count: u64::try_from(periods + 1).unwrap_or(u64::MAX),
                last,
                before_last: last.shifted(-nanos(period)),
                next: last + period,
            });
        }
        for walked in 1..=4 * SAMPLE {
            passed.count = passed.count.saturating_add(1);
            passed.before_last = std::mem::replace(&mut passed.last, passed.next);
            passed.next = self.following(passed.last)?;
            if passed.next > limit {
                return Ok(passed);
            }
            if let Some((landing, leapt)) = self.leap(passed.next, limit) {
                passed.count = passed.count.saturating_add(leapt);
                passed.next = landing;
            } else if walked == SAMPLE + 1 {
                // Leap whole samples, and leave one to walk so that the last slots are real.
                let span = passed.last - first;
                let lands = |leaps: i128| self.following(passed.last.shifted(leaps * span));
                // Slots may come in clusters, so search for the last leap that finds one.
                let (mut leaps, mut too_many) = (0, (limit - passed.last) / span);
                while too_many - leaps > 1 {
                    let middle = leaps.midpoint(too_many);
                    if lands(middle)? <= limit {
                        leaps = middle;
                    } else {
                        too_many = middle;
                    }
                }
                let landing = lands(leaps)?;
                let leapt = u64::try_from(leaps * i128::from(passed.count - 1)).unwrap_or(u64::MAX);
                passed.count = passed.count.saturating_add(leapt);
                passed.next = landing;
            }
        }
        passed.next = self.following(limit)?;
        Ok(passed)
    }

    #[cfg(not(feature = "cron"))]
    fn leap(&self, _slot: Time, _limit: Time) -> Option<(Time, u64)> {
        None
    }

    /// From a cron's `slot`, finds the last slot but one up to `limit` or the zone's next clock
    /// change. Returns it, and the exact number of slots left behind.
    #[cfg(feature = "cron")]
    fn leap(&self, slot: Time, limit: Time) -> Option<(Time, u64)> {
        use super::civil::{NANOSECOND, Series};

        let Kind::Cron(_, zone, _) = &self.0 else {
            return None;
        };
        let (pattern, slot) = (self.pattern()?, slot.to_timestamp()?);
        let limit = limit.to_timestamp().unwrap_or(jiff::Timestamp::MAX);
        let change = zone.following(slot).next();
        let limit = change.map_or(limit, |change| limit.min(change.timestamp() - NANOSECOND));
        let offset = zone.to_offset(slot);
        let from = offset.to_datetime(slot);
        // A slot at the end of a gap may stand for a time that the clocks skipped.
        pattern.first_from(from).filter(|&first| first == from)?;
        let (landing, leapt) = pattern.leap(from, offset.to_datetime(limit))?;
        Some((offset.to_timestamp(landing).ok()?.into(), leapt))
    }
}
