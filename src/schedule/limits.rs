//! What a group of jobs may do at once and over time, in memory and in a store alike.

use std::num::NonZeroUsize;
use std::time::Duration;

use crate::time::{Time, nanos};

/// How many of a group's jobs may run at once, and how often they may start.
///
/// ```
/// use std::time::Duration;
/// use tickwheel::Limits;
///
/// let limits = Limits::new().concurrency(5).rate(10, Duration::from_secs(1));
/// assert_eq!(limits.max_concurrency(), Some(5));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[must_use = "limits do nothing until they are given to `set_limits`"]
pub struct Limits {
    concurrency: Option<NonZeroUsize>,
    pub(crate) rate: Option<Rate>,
}

impl Limits {
    /// No limits.
    pub const fn new() -> Limits {
        Limits {
            concurrency: None,
            rate: None,
        }
    }

    /// Allows at most `limit` attempts to run at once.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub const fn concurrency(mut self, limit: usize) -> Limits {
        assert!(
            limit > 0,
            "a group's concurrency must be at least 1; to start nothing, pause the group"
        );
        self.concurrency = NonZeroUsize::new(limit);
        self
    }

    /// Allows at most `count` starts in any window of length `per`. Retries count.
    ///
    /// The starts are spread over the window: about a twentieth of `count` may come together. A
    /// group that has work gets about 94% of its rate.
    ///
    /// # Panics
    ///
    /// If `count` or `per` is zero.
    #[track_caller]
    pub const fn rate(mut self, count: u32, per: Duration) -> Limits {
        assert!(
            count > 0 && !per.is_zero(),
            "a rate needs a count and a window above zero; to start nothing, pause the group"
        );
        self.rate = Some(Rate { count, per });
        self
    }

    /// The limit set with [`concurrency`](Limits::concurrency).
    pub fn max_concurrency(&self) -> Option<usize> {
        self.concurrency.map(NonZeroUsize::get)
    }

    /// The count and the window set with [`rate`](Limits::rate).
    pub fn max_rate(&self) -> Option<(u32, Duration)> {
        self.rate.map(|rate| (rate.count, rate.per))
    }
}

/// The generic cell rate algorithm. Its whole state is one time, `paid_until`: when the group will
/// have waited out all of its starts so far. It begins at any time in the past.
///
/// Each start costs one `interval`, and may come a `tolerance` early, so that a late timer loses no
/// rate. Then `count + 1` starts span at least `count * interval - tolerance`, which is 101% of
/// the window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub(crate) struct Rate {
    count: u32,
    per: Duration,
}

impl Rate {
    fn interval(self) -> i128 {
        nanos(self.per) * 106 / 100 / i128::from(self.count) + 1
    }

    fn tolerance(self) -> i128 {
        nanos(self.per) * 5 / 100
    }

    /// The earliest time of the next start.
    pub(crate) fn next_start(self, paid_until: Time) -> Time {
        paid_until.shifted(-self.tolerance())
    }

    /// The new `paid_until` after a start at `now`, which `next_start` has allowed.
    pub(crate) fn after_start(self, paid_until: Time, now: Time) -> Time {
        paid_until.max(now).shifted(self.interval())
    }

    /// Cuts a `paid_until` from an earlier, slower rate down to what this one could have caused.
    pub(crate) fn adopt(self, paid_until: Time, now: Time) -> Time {
        paid_until.min(now.shifted(self.tolerance() + self.interval()))
    }
}

/// The prefix that `pattern` stands for, or `None` if it is a group's exact name.
pub(crate) fn prefix_of(pattern: &str) -> Option<&str> {
    pattern.strip_suffix('*')
}

/// The limits of `group`: those under its exact name, or else under its longest pattern.
pub(crate) fn limits_for<'a>(
    group: &str,
    settings: impl IntoIterator<Item = (&'a str, Limits)>,
) -> Limits {
    let closeness = |pattern: &str| match prefix_of(pattern) {
        Some(prefix) => group.starts_with(prefix).then_some(prefix.len()),
        None => (pattern == group).then_some(usize::MAX),
    };
    let matches = settings
        .into_iter()
        .filter_map(|(pattern, limits)| Some((closeness(pattern)?, limits)));
    let closest = matches.max_by_key(|&(closeness, _)| closeness);
    closest.map_or(Limits::new(), |(_, limits)| limits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_never_exceeded_and_mostly_reached_by_a_late_timer() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (count, millis) in [(1, 1000), (10, 1000), (7, 100), (5000, 1000), (3, 60_000)] {
            let per = Duration::from_millis(millis);
            let rate = Rate { count, per };
            let (mut now, mut paid_until, mut starts) = (Time::ZERO, Time::MIN, Vec::new());
            while now < Time::ZERO + per * 20 {
                if now < rate.next_start(paid_until) {
                    now = rate.next_start(paid_until) + Duration::from_micros(rng.u64(..2000));
                }
                paid_until = rate.after_start(paid_until, now);
                starts.push(now);
            }
            let mut windows = starts.windows(count as usize + 1);
            assert!(windows.all(|window| window[count as usize] - window[0] > nanos(per)));
            assert!(starts.len() >= 18 * count as usize, "{rate:?}");
        }
    }

    #[test]
    fn a_faster_rate_takes_over_at_once() {
        let [slow, fast] = [3600, 1].map(|seconds| Rate {
            count: 10,
            per: Duration::from_secs(seconds),
        });
        let paid_until = slow.after_start(Time::MIN, Time::ZERO);
        assert_eq!(slow.adopt(paid_until, Time::ZERO), paid_until);
        let next = fast.next_start(fast.adopt(paid_until, Time::ZERO));
        assert_eq!(next.since(Time::ZERO).as_millis(), 106);
    }

    #[test]
    fn a_name_beats_a_pattern_and_a_longer_pattern_a_shorter() {
        let settings = [("a/b*", 3), ("a/b", 4), ("*", 1), ("a/*", 2)];
        let settings = settings.map(|(pattern, limit)| (pattern, Limits::new().concurrency(limit)));
        let limit = |group| limits_for(group, settings).max_concurrency();
        assert_eq!(
            ["a", "a/", "a/bc", "a/b"].map(limit),
            [1, 2, 3, 4].map(Some)
        );
        assert_eq!(limits_for("a", []), Limits::new());
    }
}
