//! How many jobs a group may start. Pure.

use std::time::Duration;

use super::POLL;
use crate::Limits;
use crate::schedule::limits::Rate;
use crate::store::db::GroupState;
use crate::store::micros::Micros;
use crate::time::{Time, nanos};

/// The most by which a claim comes before the start that a rate allows it.
pub(super) const MAX_LEAD: Duration = POLL;

/// A timer could miss a narrower window.
const NARROWEST_WINDOW: Duration = Duration::from_millis(4);

/// When a claim under a rate may start. If it does not, it is handed back: a late start would come
/// too close to those that other workers make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Window {
    pub(super) opens: Micros,
    pub(super) closes: Micros,
}

/// What is left of a group's limits in one transaction.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    is_paused: bool,
    /// How many more may run at once, if that is limited.
    places: Option<usize>,
    pace: Option<Pace>,
}

#[derive(Clone, Copy, Debug)]
struct Pace {
    rate: Rate,
    paid_until: Time,
    /// What `paid_until` is in the database.
    stored: Time,
    /// By how much a start may follow the time that it is charged at.
    slack: Duration,
    /// Twice the time that it may take to commit a claim and start it.
    lead: Duration,
    now: Time,
}

impl Pace {
    fn new(state: &GroupState, lead: Duration, now: Micros) -> Option<Pace> {
        let (count, per) = state.limits.max_rate()?;
        // `Rate` lets a start come 5% of `per` early, and leaves 1% to spare. Where those make too
        // narrow a window, `per` is stretched.
        let stretch = NARROWEST_WINDOW.saturating_sub(per / 100 * 6);
        let rate = Limits::new()
            .rate(count, per.saturating_add(stretch))
            .rate?;
        let paid_until = state.paid_until.map_or(Time::MIN, Micros::time);
        Some(Pace {
            rate,
            paid_until: rate.adopt(paid_until, (now + MAX_LEAD).time()),
            stored: paid_until,
            slack: per / 100 + stretch,
            lead,
            now: now.time(),
        })
    }

    fn allows_a_claim(&self) -> bool {
        self.rate.next_start(self.paid_until) <= self.now + self.lead
    }

    fn take(&mut self) -> Window {
        // After a lull it is charged late enough to leave time for the start.
        let reachable = (self.now + self.lead / 2).shifted(-nanos(self.slack));
        let charged = self.paid_until.max(self.now).max(reachable);
        self.paid_until = self.rate.after_start(self.paid_until, charged);
        Window {
            opens: Micros::nearest(self.rate.next_start(charged)),
            closes: Micros::nearest((charged + self.slack).shifted(-999)),
        }
    }
}

impl Allowance {
    pub(super) const UNLIMITED: Allowance = Allowance {
        is_paused: false,
        places: None,
        pace: None,
    };

    /// Under a rate, jobs are claimed up to `lead` before they may start.
    pub(super) fn new(state: &GroupState, lead: Duration, now: Micros) -> Allowance {
        let concurrency = state.limits.max_concurrency();
        Allowance {
            is_paused: state.is_paused,
            places: concurrency.map(|limit| limit.saturating_sub(state.running)),
            pace: Pace::new(state, lead, now),
        }
    }

    pub(super) fn is_limited(&self) -> bool {
        self.places.is_some() || self.pace.is_some()
    }

    /// How many jobs may be claimed, up to `most`.
    pub(super) fn available(&self, most: usize) -> usize {
        let most = if self.is_paused {
            0
        } else {
            most.min(self.places.unwrap_or(most))
        };
        let Some(mut pace) = self.pace else {
            return most;
        };
        let take = |_: &usize| pace.allows_a_claim().then(|| pace.take()).is_some();
        (0..most).take_while(take).count()
    }

    /// Counts one claim, which `available` has allowed.
    pub(super) fn take(&mut self) -> Option<Window> {
        debug_assert_eq!(self.available(1), 1);
        self.places = self.places.map(|places| places - 1);
        self.pace.as_mut().map(Pace::take)
    }

    /// The state of its rate, if that is to be stored.
    pub(super) fn paid_until(&self) -> Option<Micros> {
        let changed = self.pace.filter(|pace| pace.paid_until != pace.stored);
        changed.map(|pace| Micros::nearest(pace.paid_until))
    }

    /// When to come back, if nothing may be claimed now. The end of a run wakes a group that is
    /// full, but the end of a dead worker's lease does not, so it also comes back at `recheck`.
    pub(super) fn blocked_until(&self, recheck: Micros) -> Option<Micros> {
        let paced = self.pace.filter(|pace| !pace.allows_a_claim()).map(|pace| {
            let next = pace.rate.next_start(pace.paid_until);
            Micros::nearest(next.shifted(-nanos(pace.lead * 3 / 4)))
        });
        let full = (self.places == Some(0)).then_some(recheck);
        self.is_paused.then_some(Micros::MAX).max(paced).max(full)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: i64 = 1_800_000_000_000_000;

    fn state(limits: Limits) -> GroupState {
        GroupState {
            limits,
            ..GroupState::default()
        }
    }

    #[test]
    fn leases_and_pauses_use_up_the_allowance() {
        let (now, recheck) = (Micros::new(START), Micros::new(START + 1));
        let mut state = state(Limits::new().concurrency(3));
        state.running = 2;
        let mut allowance = Allowance::new(&state, Duration::ZERO, now);
        assert_eq!(
            (allowance.available(9), allowance.blocked_until(recheck)),
            (1, None)
        );
        assert_eq!(allowance.take(), None);
        assert_eq!(
            (allowance.available(9), allowance.blocked_until(recheck)),
            (0, Some(recheck))
        );

        (state.running, state.is_paused) = (0, true);
        let paused = Allowance::new(&state, Duration::ZERO, now);
        assert_eq!(
            (paused.available(9), paused.blocked_until(recheck)),
            (0, Some(Micros::MAX))
        );
    }

    /// Workers come late, with leads of their own, and start each job anywhere in its window.
    #[test]
    fn a_rate_holds_wherever_in_their_windows_the_jobs_start() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (count, millis) in [
            (1, 1000),
            (10, 1000),
            (5000, 1000),
            (7, 100),
            (2, 10),
            (3, 60_000),
        ] {
            let per = Duration::from_millis(millis);
            let mut state = state(Limits::new().rate(count, per));
            let (mut now, mut starts) = (Micros::new(START), Vec::new());
            let end = now + per * 30;
            while now < end {
                let lead = Duration::from_millis(rng.u64(150..=250));
                let mut allowance = Allowance::new(&state, lead, now);
                for _ in 0..allowance.available(usize::MAX) {
                    let window = allowance.take().unwrap();
                    assert!(window.closes.since(now) + Duration::from_micros(1) >= lead / 2);
                    starts.push(if rng.bool() {
                        window.opens.max(now)
                    } else {
                        window.closes
                    });
                }
                state.paid_until = allowance.paid_until().or(state.paid_until);
                now = allowance.blocked_until(now).unwrap() + Duration::from_millis(rng.u64(..5));
            }
            starts.sort_unstable();
            let count = count as usize;
            for window in starts.windows(count + 1) {
                assert!(window[count].since(window[0]) >= per, "{count} in {per:?}");
            }
            assert!(
                millis < 1000 || starts.len() >= 27 * count,
                "{count} in {per:?}"
            );
        }
    }

    #[test]
    fn an_outage_saves_nothing_up() {
        let mut state = state(Limits::new().rate(10, Duration::from_secs(1)));
        state.paid_until = Some(Micros::new(0));
        let allowance = Allowance::new(&state, Duration::from_millis(40), Micros::new(START));
        assert_eq!(allowance.available(99), 1);
    }
}
