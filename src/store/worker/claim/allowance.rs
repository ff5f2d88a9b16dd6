//! How many jobs a group may start, and when. Pure.
//!
//! A rate must hold for the starts themselves, on all workers together, and a start comes some time
//! after its claim. So jobs are claimed a little ahead, and each claim gets a window in which to
//! start.

use std::time::Duration;

use crate::Limits;
use crate::schedule::limits::Rate;
use crate::store::backend::queue::GroupWait;
use crate::store::micros::Micros;
use crate::time::{Time, nanos};

/// The least and the most by which a claim comes before its start. The most is under a second, so
/// that a job which was claimed before a pause starts no later than that after it.
const LEAD: (Duration, Duration) = (Duration::from_millis(60), Duration::from_millis(800));

/// A timer could miss a narrower window.
const NARROWEST_WINDOW: Duration = Duration::from_millis(4);

/// When a claim under a rate may start. If it does not, it is handed back: a late start would come
/// too close to those that other workers make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Window {
    pub(super) opens: Micros,
    pub(super) closes: Micros,
}

/// How far a worker has to plan ahead, given how long a statement takes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lead {
    /// The time that it may take to claim a job and start it.
    to_start: Duration,
    /// The starts up to this far ahead are claimed now, since the next claim could be too late.
    horizon: Duration,
}

impl Lead {
    /// It is four statements from one claim to the next, and two more until its jobs can start. The
    /// rest is a margin for a slow one.
    pub(super) fn for_round_trip(round_trip: Duration) -> Lead {
        Lead {
            to_start: round_trip.saturating_mul(3).clamp(LEAD.0 / 2, LEAD.1),
            horizon: round_trip.saturating_mul(7).clamp(LEAD.0, LEAD.1),
        }
    }
}

/// What decides whether a group may start a job.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct GroupState {
    pub(super) limits: Limits,
    pub(super) is_paused: bool,
    /// How many of its jobs are claimed.
    pub(super) claimed: usize,
    /// When its rate will have made up for the starts so far.
    pub(super) paid_until: Option<Micros>,
}

/// What is left of a group's limits during one claim.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    /// How many jobs may be claimed at once, if that is limited. For a paused group it is 0.
    max_claims: Option<usize>,
    claimed: usize,
    pace: Option<Pace>,
}

#[derive(Clone, Copy, Debug)]
struct Pace {
    rate: Rate,
    paid_until: Time,
    /// `paid_until` came from a slower rate or a wrong clock, and has been cut down.
    is_cut: bool,
    /// By how much a start may follow the time that it is charged at.
    slack: Duration,
    lead: Lead,
    now: Time,
}

impl Pace {
    fn new(state: &GroupState, lead: Lead, now: Micros) -> Option<Pace> {
        let (count, per) = state.limits.max_rate()?;
        // `Rate` lets a start come 5% of `per` early, and leaves 1% to spare. Where those make too
        // narrow a window, `per` is stretched.
        let stretch = NARROWEST_WINDOW.saturating_sub(per / 100 * 6);
        let per_stretched = per.saturating_add(stretch);
        let rate = Limits::new().rate(count, per_stretched).rate?;
        let paid_until = state.paid_until.map_or(Time::MIN, Micros::time);
        let adopted = rate.adopt(paid_until, (now + LEAD.1).time());
        Some(Pace {
            rate,
            paid_until: adopted,
            is_cut: adopted < paid_until.shifted(-1000),
            slack: per / 100 + stretch,
            lead,
            now: now.time(),
        })
    }

    fn allows_a_claim(&self) -> bool {
        self.rate.next_start(self.paid_until) <= self.now + self.lead.horizon
    }

    fn take(&mut self) -> Window {
        // After a lull it is charged late enough to leave time for the start.
        let reachable = (self.now + self.lead.to_start).shifted(-nanos(self.slack));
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
        max_claims: None,
        claimed: 0,
        pace: None,
    };

    pub(super) fn new(state: &GroupState, lead: Lead, now: Micros) -> Allowance {
        Allowance {
            max_claims: match state.is_paused {
                true => Some(0),
                false => state.limits.max_concurrency(),
            },
            claimed: state.claimed,
            pace: Pace::new(state, lead, now),
        }
    }

    pub(super) fn is_limited(&self) -> bool {
        self.max_claims.is_some() || self.pace.is_some()
    }

    /// How many jobs may be claimed, up to `most`.
    pub(super) fn available(&self, most: usize) -> usize {
        let max_claims = self.max_claims.unwrap_or(usize::MAX);
        let most = most.min(max_claims.saturating_sub(self.claimed));
        let Some(mut pace) = self.pace else {
            return most;
        };
        let take = |_: &usize| pace.allows_a_claim().then(|| pace.take()).is_some();
        (0..most).take_while(take).count()
    }

    /// Counts one claim, which `available` has allowed.
    pub(super) fn take(&mut self) -> Option<Window> {
        debug_assert_eq!(self.available(1), 1);
        self.claimed += 1;
        self.pace.as_mut().map(Pace::take)
    }

    /// Whether the state of its rate must be stored even if nothing is claimed. It would otherwise
    /// be cut down anew at each look, and so never be reached.
    pub(super) fn must_be_stored(&self) -> bool {
        self.pace.is_some_and(|pace| pace.is_cut)
    }

    /// The state of its rate, if it has one.
    pub(super) fn paid_until(&self) -> Option<Micros> {
        self.pace.map(|pace| Micros::nearest(pace.paid_until))
    }

    /// What the group's queues have to wait for. If that is nothing, their `place` in line decides.
    pub(super) fn wait(&self, place: Micros) -> GroupWait {
        let paced = self.pace.filter(|pace| !pace.allows_a_claim()).map(|pace| {
            let next = pace.rate.next_start(pace.paid_until);
            Micros::nearest(next.shifted(-nanos(pace.lead.horizon * 3 / 4)))
        });
        GroupWait {
            until: paced.unwrap_or(place),
            max_claims: self.max_claims,
        }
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
    fn claims_and_pauses_use_up_the_allowance() {
        let (now, mut state) = (Micros::new(START), state(Limits::new().concurrency(3)));
        state.claimed = 2;
        let mut allowance = Allowance::new(&state, Lead::default(), now);
        assert_eq!((allowance.available(9), allowance.take()), (1, None));
        assert_eq!(
            (allowance.available(9), allowance.wait(now).max_claims),
            (0, Some(3))
        );

        (state.claimed, state.is_paused) = (0, true);
        let paused = Allowance::new(&state, Lead::default(), now);
        assert_eq!(
            (paused.available(9), paused.wait(now).max_claims),
            (0, Some(0))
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
                let lead = Lead::for_round_trip(Duration::from_millis(rng.u64(20..=100)));
                let mut allowance = Allowance::new(&state, lead, now);
                for _ in 0..allowance.available(usize::MAX) {
                    let window = allowance.take().unwrap();
                    assert!(window.closes.since(now) + Duration::from_micros(1) >= lead.to_start);
                    starts.push(if rng.bool() {
                        window.opens.max(now)
                    } else {
                        window.closes
                    });
                }
                state.paid_until = allowance.paid_until().or(state.paid_until);
                now = allowance.wait(now).until + Duration::from_millis(rng.u64(..5));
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
        let allowance = Allowance::new(&state, Lead::default(), Micros::new(START));
        assert_eq!(allowance.available(99), 1);
    }
}
