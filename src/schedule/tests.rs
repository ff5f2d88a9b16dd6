//! The plan beside a model that keeps every slot in a list and looks at them every second.

use std::collections::VecDeque;
use std::time::{Duration, UNIX_EPOCH};

use super::*;
use crate::time::Now;

const END: u64 = 300;

/// Wall time is this far ahead of steady time.
const OFFSET: u64 = 1_000_000;

fn time(second: u64) -> Time {
    Time::from_nanos(0) + Duration::from_secs(second)
}

fn now(second: u64) -> Now {
    Now {
        steady: time(second),
        offset: time(OFFSET).nanos(),
    }
}

fn second_of(deadline: Deadline) -> u64 {
    now(0)
        .convert(deadline, Clock::Steady)
        .since(time(0))
        .as_secs()
}

#[derive(Debug)]
struct Model {
    slots: VecDeque<u64>,
    policy: Policy,
    /// The slot of the queued run, or `None` for an extra run.
    queued: Option<Option<u64>>,
    running: usize,
    extra: u64,
    /// Slots up to this time were due along with a run that was queued, so they did not overlap it.
    missed_by: Option<u64>,
    paused: bool,
    runs: u64,
    skipped: u64,
}

impl Model {
    fn take_due(&mut self, by: u64) -> Vec<u64> {
        let due = self.slots.iter().take_while(|&&slot| slot <= by).count();
        self.slots.drain(..due).collect()
    }

    fn skip(&mut self, by: u64) {
        self.skipped += self.take_due(by).len() as u64;
    }

    fn has_due(&self, now: u64) -> bool {
        self.slots.front().is_some_and(|&slot| slot <= now)
    }

    fn is_behind(&self) -> bool {
        self.missed_by.is_some_and(|time| self.has_due(time))
    }

    /// Whether a slot that is not of the backlog is due.
    fn has_fresh(&self, now: u64) -> bool {
        self.slots
            .iter()
            .any(|&slot| slot <= now && Some(slot) > self.missed_by)
    }

    fn is_active(&self) -> bool {
        let claimed = self.runs + u64::from(self.queued.is_some());
        !self.paused && self.policy.times.is_none_or(|times| claimed < times)
    }

    /// The slot that runs in place of `slot`, if any does.
    fn resolve(&mut self, slot: u64, missed: Missed, now: u64) -> Option<u64> {
        match missed {
            Missed::RunAll => Some(slot),
            Missed::RunOnce => {
                let mut later = self.take_due(now);
                self.skipped += later.len() as u64;
                later.pop().or(Some(slot))
            }
            Missed::SkipAfter(grace) if now - slot <= grace.as_secs() => Some(slot),
            Missed::SkipAfter(grace) => {
                self.skipped += 1;
                self.skip(now - grace.as_secs() - 1);
                None
            }
        }
    }

    /// Returns whether the running must be aborted.
    fn poll(&mut self, now: u64) -> bool {
        while self.is_active() && (self.extra > 0 || self.has_due(now)) {
            let is_free = self.queued.is_none();
            match self.policy.overlap {
                _ if is_free && self.running == 0 => {}
                Overlap::Allow if is_free => {}
                Overlap::Replace if is_free => return self.extra > 0 || self.has_fresh(now),
                Overlap::Skip if !self.is_behind() => {
                    self.skipped += std::mem::take(&mut self.extra);
                    self.skip(now);
                    return false;
                }
                _ => return false,
            }
            let was_behind = self.is_behind();
            if self.extra > 0 {
                (self.extra, self.queued) = (self.extra - 1, Some(None));
            } else {
                let slot = self.slots.pop_front().unwrap();
                self.queued = self.resolve(slot, self.policy.missed, now).map(Some);
            }
            if !was_behind && self.queued.is_some() {
                self.missed_by = Some(now);
            }
        }
        false
    }

    fn start(&mut self, now: u64) -> Option<u64> {
        let mut slot = now;
        if let Some(queued) = self.queued.take()? {
            slot = queued;
            if self.policy.overlap == Overlap::Replace && self.has_fresh(now) {
                slot = self.resolve(slot, Missed::RunOnce, now)?;
            }
            slot = self.resolve(slot, self.policy.missed, now)?;
        }
        (self.running, self.runs) = (self.running + 1, self.runs + 1);
        Some(slot)
    }

    fn end(&mut self, now: u64) {
        if self.policy.overlap == Overlap::Skip && !self.is_behind() && self.is_active() && now > 0
        {
            self.skip(now - 1);
        }
        self.running -= 1;
    }
}

/// Drives both as a job would, and checks after each step that they agree.
struct Pair {
    plan: Plan,
    model: Model,
    wake: Deadline,
    /// When each started run ends.
    ends: Vec<u64>,
}

impl Pair {
    fn new(rng: &mut fastrand::Rng) -> Pair {
        let period = rng.u64(1..12);
        let mut maybe = |range| rng.bool().then(|| rng.u64(range));
        let (times, start_at, until) =
            (maybe(0..40), maybe(1..8).map(|n| n * period), maybe(0..END));
        let grace = Missed::SkipAfter(Duration::from_secs(rng.u64(0..15)));
        let policy = Policy {
            times,
            immediately: rng.bool(),
            start_at: start_at.map(|second| Deadline::steady(time(second))),
            until: until.map(|second| Deadline::wall(time(OFFSET + second))),
            overlap: rng
                .choice([
                    Overlap::Wait,
                    Overlap::Skip,
                    Overlap::Allow,
                    Overlap::Replace,
                ])
                .unwrap(),
            missed: rng
                .choice([Missed::RunOnce, Missed::RunAll, grace])
                .unwrap(),
            ..Policy::DEFAULT
        };
        // The same slots, by arithmetic or by a rule on the other clock.
        let schedule = match rng.bool() {
            true => Schedule::every(Duration::from_secs(period)),
            false => Schedule::from_wall_fn(move |after| {
                let second = after.duration_since(UNIX_EPOCH).ok()?.as_secs() - OFFSET;
                Some(UNIX_EPOCH + Duration::from_secs(OFFSET + (second / period + 1) * period))
            }),
        };
        let slots = start_at.unwrap_or(period)..=until.unwrap_or(2 * END);
        Pair {
            plan: Plan::new(schedule, policy.clone(), now(0)),
            model: Model {
                slots: slots.step_by(period as usize).collect(),
                extra: policy.immediately.into(),
                policy,
                queued: None,
                running: 0,
                missed_by: None,
                paused: false,
                runs: 0,
                skipped: 0,
            },
            wake: Deadline::steady(time(0)),
            ends: Vec::new(),
        }
    }

    /// The plan is polled only if something has changed or it asked to be.
    fn poll(&mut self, second: u64, changed: bool) {
        let was_queued = self.model.queued.is_some();
        let abort = self.model.poll(second);
        let mut action = Action::Nothing;
        if changed || second_of(self.wake) <= second {
            (action, self.wake) = self.plan.poll(now(second));
        }
        let (plan, model) = (&self.plan, &self.model);
        let expected = match model.queued {
            Some(slot) if !was_queued => Some(slot.unwrap_or(second)),
            _ => None,
        };
        let queued = if let Action::Queue(due) = action {
            Some(second_of(due))
        } else {
            None
        };
        assert_eq!(
            (queued, action == Action::Abort),
            (expected, abort),
            "{second} {model:?}"
        );
        assert_eq!(
            (plan.runs(), plan.skipped()),
            (model.runs, model.skipped),
            "{second} {model:?}"
        );
        assert!(second_of(self.wake) > second, "it would spin");

        let is_spent = model.policy.times.is_some_and(|times| model.runs >= times);
        let has_more = !is_spent && (model.extra > 0 || !model.slots.is_empty());
        assert_eq!(
            plan.is_finished(),
            !has_more && model.queued.is_none() && model.running == 0
        );
        assert!(model.running <= 1 || model.policy.overlap == Overlap::Allow);
        if abort {
            self.end(second, 0);
        }
    }

    fn end(&mut self, second: u64, index: usize) {
        self.ends.swap_remove(index);
        self.model.end(second);
        self.plan.end(now(second));
        self.poll(second, true);
    }

    fn start(&mut self, second: u64, length: u64) {
        if self.model.paused {
            self.plan.unqueue();
            match self.model.queued.take() {
                Some(None) => self.model.extra += 1,
                _ => self.model.skipped += 1,
            }
        } else {
            let slot = self.model.start(second);
            assert_eq!(self.plan.start(now(second)).map(second_of), slot);
            self.ends.extend(slot.map(|_| second + length));
        }
        self.poll(second, true);
    }

    fn control(&mut self, second: u64, rng: &mut fastrand::Rng) {
        match rng.u8(..40) {
            0 | 1 => {
                self.model.extra += 1;
                self.plan.run_now();
            }
            2 => self.set_paused(true, second),
            3..8 => self.set_paused(false, second),
            _ => return,
        }
        self.poll(second, true);
    }

    fn set_paused(&mut self, paused: bool, second: u64) {
        if paused && self.model.is_active() {
            self.model.skip(second);
        }
        if std::mem::replace(&mut self.model.paused, paused) != paused {
            self.model.take_due(second);
            self.model.missed_by = None;
        }
        self.plan.set_paused(paused, now(second));
    }
}

#[test]
fn the_plan_agrees_with_the_model() {
    let (mut runs, mut skipped) = (0, 0);
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut pair = Pair::new(&mut rng);
        let (longest_run, permit_odds) = (rng.u64(1..25), rng.u8(1..6));
        let mut second = 0;
        while second < END {
            while let Some(index) = pair.ends.iter().position(|&end| end <= second) {
                pair.end(second, index);
            }
            pair.poll(second, false);
            pair.control(second, &mut rng);
            while pair.model.queued.is_some() && rng.u8(..permit_odds) == 0 {
                pair.start(second, rng.u64(..longest_run));
            }
            second += if rng.u8(..30) == 0 { rng.u64(2..40) } else { 1 };
        }
        (runs, skipped) = (runs + pair.model.runs, skipped + pair.model.skipped);
    }
    assert!(runs > 30_000 && skipped > 30_000, "{runs} {skipped}");
}

#[test]
fn with_jitter_every_slot_is_run_or_skipped_once_and_never_early() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let grace = Missed::SkipAfter(Duration::from_secs(4));
        let jitter = Jitter {
            max: Duration::from_secs(rng.u64(..20)),
            seed,
        };
        let policy = Policy {
            jitter: Some(jitter),
            until: Some(Deadline::steady(time(1000))),
            missed: rng
                .choice([Missed::RunOnce, Missed::RunAll, grace])
                .unwrap(),
            ..Policy::DEFAULT
        };
        let mut plan = Plan::new(Schedule::every(Duration::from_secs(10)), policy, now(0));
        let (mut second, mut last, stalls) = (0, Time::MIN, rng.bool());
        while !plan.is_finished() {
            match plan.poll(now(second)) {
                (Action::Queue(due), _) => {
                    let slot = plan.start(now(second)).unwrap().time;
                    assert_eq!(
                        due.time,
                        jitter.apply(slot, time(1000).min(slot + Duration::from_secs(10)))
                    );
                    assert!(last < slot && slot <= due.time && due.time <= time(second));
                    last = slot;
                    plan.end(now(second));
                }
                _ => {
                    second += if stalls && rng.u8(..20) == 0 {
                        rng.u64(..60)
                    } else {
                        3
                    }
                }
            }
        }
        assert_eq!(plan.runs() + plan.skipped(), 100, "seed {seed}");
        assert!(stalls || plan.skipped() == 0, "seed {seed}");
    }
}

#[test]
fn passing_many_slots_of_a_rule_is_exact_when_they_are_even() {
    let step = Duration::from_secs(7);
    let (rule, every) = (
        Schedule::from_wall_fn(move |after| {
            let second = after.duration_since(UNIX_EPOCH).ok()?.as_secs();
            Some(UNIX_EPOCH + Duration::from_secs((second / 7 + 1) * 7))
        }),
        Schedule::every(step),
    );
    for slots in [
        0,
        1,
        2,
        1023,
        1024,
        1025,
        1026,
        2049,
        3073,
        3074,
        5000,
        1_000_000_000,
    ] {
        for extra in [0, 6] {
            let pass = |schedule: &Schedule| {
                let passed = schedule.pass(time(7), time(slots * 7 + extra)).unwrap();
                (
                    passed.count,
                    passed.last,
                    passed.next,
                    (slots > 1).then_some(passed.before_last),
                )
            };
            assert_eq!(pass(&rule), pass(&every));
            assert_eq!(pass(&rule).0, slots);
        }
    }
}

#[test]
fn jitter_spreads_evenly_over_jobs_and_over_slots() {
    let max = Duration::from_secs(10);
    for (jobs, slots) in [(10_000, 1), (1, 10_000)] {
        let mut tenths = [0; 10];
        for (seed, slot) in
            (0..jobs).flat_map(|seed| (0..slots).map(move |slot| (seed, time(slot))))
        {
            let delay = Jitter { max, seed }.apply(slot, slot + max).since(slot);
            tenths[delay.as_secs() as usize] += 1;
        }
        assert!(
            tenths.iter().all(|count| (850..1150).contains(count)),
            "{tenths:?}"
        );
    }
}
