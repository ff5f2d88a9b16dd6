//! Kinds of schedule, their bounds, and options that make no sense.

use std::time::Duration;

use tickwheel::{Missed, Schedule, Scheduler, State};
use tokio::time::Instant;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn every_does_not_drift() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    scheduler.spawn_every(secs(60), log.runs(1));
    log.past(3600).await;
    assert_eq!(
        log.seconds(),
        Vec::from_iter((1..=60).map(|minute| minute * 60))
    );
}

#[tokio::test(start_paused = true)]
async fn a_period_off_the_millisecond_does_not_drift() {
    let scheduler = Scheduler::new(1);
    let job = scheduler.spawn_every(Duration::from_micros(2500), || async {});
    sleep(ms(10_001)).await;
    assert_eq!((job.status().runs, job.status().skipped), (4000, 0));
}

#[tokio::test(start_paused = true)]
async fn after_a_stall_one_late_run_follows_and_then_the_grid() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = scheduler.spawn_every(secs(30), log.runs(0));
    settle().await;
    advance(secs(95)).await;
    log.past(150).await;
    assert_eq!(
        (log.seconds(), job.status().skipped),
        (vec![95, 120, 150], 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_for_a_permit_also_leads_to_one_late_run() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    scheduler.spawn(sleep(secs(95)));
    scheduler.spawn_every(secs(30), log.runs(0));
    log.past(150).await;
    assert_eq!(log.seconds(), [95, 120, 150]);
}

#[tokio::test(start_paused = true)]
async fn errors_and_panics_are_logged_and_the_schedule_goes_on() {
    let (printed, _guard) = Printed::capture();
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let (inner, mut number) = (log.clone(), 0);
    let job = scheduler.spawn_every(secs(1), move || {
        inner.push(());
        number += 1;
        assert!(number != 1, "in the closure");
        async move {
            assert!(number != 2, "in the future");
            if number == 3 {
                Err("an error")
            } else {
                Ok(number)
            }
        }
    });
    log.past(4).await;
    assert_eq!(
        (log.seconds(), job.status().failures),
        (vec![1, 2, 3, 4], 3)
    );
    for text in ["in the closure", "in the future", "an error"] {
        printed.assert_has(text);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fixed_delay_counts_from_the_end_of_each_run() {
    let (scheduler, plain, at_once) = (Scheduler::new(2), Log::new(), Log::new());
    let job = || scheduler.job(Schedule::fixed_delay(secs(10)));
    job().spawn(plain.runs(3));
    job().immediately().spawn(at_once.runs(3));
    plain.past(36).await;
    assert_eq!(
        (plain.seconds(), at_once.seconds()),
        (vec![10, 23, 36], vec![0, 13, 26])
    );
}

#[tokio::test(start_paused = true)]
async fn a_one_shot_that_has_run_shows_no_next_run() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = scheduler
        .job(Schedule::once(log.start + secs(5)))
        .name("once")
        .spawn(log.runs(1));
    assert!(job.status().next_run.is_some());
    job.finished().await;
    let status = job.status();
    assert_eq!(
        (status.state, status.next_run, status.runs),
        (State::Finished, None, 1)
    );
    assert_eq!((log.seconds(), log.start.elapsed()), (vec![5], secs(6)));
    assert!(scheduler.get("once").is_none() && scheduler.jobs().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_rule_of_ones_own_runs_until_it_has_no_slot() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let slots = [2, 3, 50].map(|second| log.start + secs(second));
    let rule = Schedule::from_fn(move |after| slots.into_iter().find(|&slot| slot > after));
    scheduler.job(rule).spawn(log.runs(0)).finished().await;
    assert_eq!(log.seconds(), [2, 3, 50]);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_panics_or_stands_still_ends_only_its_own_job() {
    let (printed, _guard) = Printed::capture();
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let start = log.start;
    let faults: [fn(Instant) -> Instant; 3] = [|_| panic!("bad rule"), |at| at, |at| at - secs(1)];
    let jobs = faults.map(|fault| {
        let rule = move |after| {
            Some(if after == start {
                after + secs(1)
            } else {
                fault(after)
            })
        };
        scheduler.job(Schedule::from_fn(rule)).spawn(|| async {})
    });
    scheduler.spawn_every(secs(1), log.runs(0));
    log.past(3).await;
    assert_eq!(log.seconds(), [1, 2, 3]);
    for status in jobs.map(|job| job.status()) {
        assert_eq!(
            (status.state, status.runs, status.failures),
            (State::Finished, 1, 1)
        );
    }
    printed.assert_has("rule panicked");
    printed.assert_has("not after its argument");
}

#[tokio::test(start_paused = true)]
async fn a_rule_with_tiny_steps_gets_past_a_long_stall_at_once() {
    let scheduler = Scheduler::new(1);
    let calls = Counter::default();
    let counted = calls.clone();
    let rule = Schedule::from_fn(move |after| (counted.add() > 0).then(|| after + ms(1)));
    let job = scheduler.job(rule).spawn(|| async {});
    advance(DAY).await;
    scheduler.idle().await;
    assert_eq!((job.status().runs, job.status().skipped), (1, 86_399_999));
    assert!(calls.get() < 5000);
}

#[tokio::test(start_paused = true)]
async fn bounds_limit_the_slots() {
    let scheduler = Scheduler::builder().build();
    let logs: [Log; 7] = std::array::from_fn(|_| Log::new());
    let at = |second| logs[0].start + secs(second);
    let every = || scheduler.job(Schedule::every(secs(10)));
    let jobs = [
        every().times(2),
        every().times(2).immediately(),
        every().start_at(at(3)).times(2),
        every().until(at(30)),
        every().start_at(at(25)).until(at(44)).immediately(),
        scheduler.job(Schedule::once(at(1))).start_at(at(7)),
        scheduler
            .job(Schedule::fixed_delay(secs(10)))
            .start_at(at(1))
            .until(at(25)),
    ];
    let jobs = Vec::from_iter(
        jobs.into_iter()
            .zip(&logs)
            .map(|(job, log)| job.spawn(log.runs(1))),
    );
    logs[0].until(37).await;
    assert!(jobs.iter().all(|job| job.is_finished()));
    let expected: [&[u64]; 7] = [
        &[10, 20],
        &[0, 10],
        &[3, 13],
        &[10, 20, 30],
        &[0, 25, 35],
        &[7],
        &[1, 12, 23],
    ];
    assert_eq!(logs.map(|log| log.seconds()), expected);
}

#[tokio::test(start_paused = true)]
async fn options_that_leave_no_slot_end_the_job_at_once() {
    let (printed, _guard) = Printed::capture();
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let at = |second| log.start + secs(second);
    let every = || scheduler.job(Schedule::every(secs(10)));
    for job in [
        every().times(0).immediately(),
        every().start_at(at(20)).until(at(19)),
        every().until(at(9)),
        scheduler.job(Schedule::once(at(5))).until(at(4)),
        scheduler.job(Schedule::from_fn(|_| None)),
    ] {
        assert!(job.spawn(log.runs(0)).is_finished());
    }
    // Neither a replaced job nor a cancelled one is worth the warning.
    every().name("job").spawn(log.runs(0));
    every().name("job").spawn(log.runs(0)).cancel();
    log.until(99).await;
    assert_eq!(log.seconds(), [0; 0]);
    assert_eq!(printed.text().matches("ended without a run").count(), 5);
}

#[tokio::test(start_paused = true)]
async fn huge_options_are_harmless() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    scheduler
        .job(Schedule::every(secs(10)))
        .times(u64::MAX)
        .timeout(Duration::MAX)
        .missed(Missed::SkipAfter(Duration::MAX))
        .until(log.start + 1000 * YEAR)
        .spawn(log.runs(1));
    let far = scheduler
        .job(Schedule::every(Duration::MAX))
        .jitter(Duration::MAX)
        .spawn(log.runs(0));
    log.past(20).await;
    assert_eq!(log.seconds(), [10, 20]);
    assert!(far.status().to_string().contains("idle"));
}

#[tokio::test(start_paused = true)]
async fn jitter_neither_shifts_nor_loses_a_slot_even_above_the_period() {
    for (max, bound) in [(0, 1), (4, 4000), (1000, 10_000)] {
        let (scheduler, log) = (Scheduler::new(1), Log::new());
        let job = scheduler
            .job(Schedule::every(secs(10)))
            .jitter(secs(max))
            .times(300);
        let job = job.spawn_with(log.clone(), |log, run| {
            log.job(run.slot_instant() - log.start)
        });
        job.finished().await;
        assert_eq!(
            log.values(),
            Vec::from_iter((1..=300).map(|slot| secs(10 * slot)))
        );
        let delays = log
            .times()
            .into_iter()
            .zip(log.values())
            .map(|(start, slot)| start - slot);
        let mut delays = Vec::from_iter(delays.map(|delay| delay.as_millis()));
        delays.sort_unstable();
        assert!(delays[299] <= bound && delays[0] <= bound / 4 && delays[299] >= bound * 3 / 4);
    }
}

#[tokio::test(start_paused = true)]
async fn schedules_display_in_words() {
    let cases = [
        (
            Schedule::every(secs(90_061) + ms(500)),
            "every 1d 1h 1m 1.5s",
        ),
        (Schedule::every(ms(50)), "every 50ms"),
        (Schedule::fixed_delay(secs(120)), "delay 2m"),
        (Schedule::once(Instant::now()), "once"),
        (Schedule::from_fn(|_| None), "custom rule"),
    ];
    for (schedule, text) in cases {
        assert_eq!(schedule.to_string(), text);
    }
}
