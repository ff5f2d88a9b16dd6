//! The shortcuts of a plan beside the calls that they stand for.

use super::*;
use crate::schedule::{Jitter, Missed};

fn random_policy(rng: &mut fastrand::Rng) -> Policy {
    let mut policy = Policy::DEFAULT;
    let length = Duration::from_secs(rng.u64(1..60));
    for _ in 0..rng.u8(..3) {
        match rng.u8(..9) {
            0 => policy.times = Some(length.as_secs()),
            1 => policy.immediately = true,
            2 => policy.start_at = Some(Deadline::steady(Time::ZERO + length)),
            3 => policy.start_at = Some(Deadline::wall(Time::ZERO + length)),
            4 => policy.until = Some(Deadline::steady(Time::ZERO + 5 * length)),
            5 => {
                policy.jitter = Some(Jitter {
                    max: length,
                    seed: 1,
                })
            }
            6 => {
                policy.overlap = rng
                    .choice([Overlap::Skip, Overlap::Allow, Overlap::Replace])
                    .unwrap()
            }
            7 => policy.missed = Missed::RunAll,
            _ => policy.missed = Missed::SkipAfter(length / 20),
        }
    }
    policy
}

fn poll_and_start(plan: &mut Plan, now: Now) -> Option<Deadline> {
    plan.poll(now);
    plan.start(now)
}

#[test]
fn the_shortcuts_leave_a_plan_as_the_long_way_does() {
    let (mut starts, mut ends) = (0, 0);
    for seed in 0..500 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let every = |rng: &mut fastrand::Rng| Schedule::every(Duration::from_secs(rng.u64(1..9)));
        let mut now = Now {
            steady: Time::ZERO,
            offset: 7_000_000_000,
        };
        let mut plan = Plan::new(every(rng), random_policy(rng), now);
        for _ in 0..100 {
            now.steady = now.steady + Duration::from_secs(rng.u64(..5));
            let mut quick = plan.clone();
            let is_shortcut = match rng.u8(..24) {
                0 => {
                    plan.run_now();
                    false
                }
                1 => {
                    plan.reschedule(every(rng), now);
                    false
                }
                2 | 3 => {
                    plan.set_paused(rng.u8(..4) == 0, now);
                    false
                }
                4 | 5 => {
                    plan.set_blocked(rng.u8(..4) == 0);
                    false
                }
                6..14 if plan.started > 0 => {
                    plan.end(now);
                    let wake = quick.end_if_timeless();
                    ends += u32::from(wake.is_some());
                    // Whenever it wakes, it has not slept through a run.
                    if let Some(wake) = wake.filter(|wake| !wake.has_passed(now)) {
                        assert_eq!(plan.clone().poll(now), (Action::Nothing, wake), "{seed}");
                    }
                    wake.is_some()
                }
                _ => {
                    let (slot, expected) = (
                        quick.start_on_time(now.steady),
                        poll_and_start(&mut plan, now),
                    );
                    starts += u32::from(slot.is_some());
                    assert!(slot.is_none() || slot == expected, "{seed}");
                    slot.is_some()
                }
            };
            if is_shortcut {
                assert_eq!(format!("{quick:?}"), format!("{plan:?}"), "{seed}");
            }
        }
    }
    assert!(starts > 1000 && ends > 1000, "{starts} {ends}");
}
