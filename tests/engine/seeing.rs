//! Statuses, counts, events and spans.

use std::future::pending;
use std::time::UNIX_EPOCH;

use futures::{FutureExt, StreamExt};
use tickwheel::{Event, Overlap, Retry, Schedule, Scheduler, State, Status, WallClock};

use crate::support::*;

fn at_epoch(limit: usize) -> Scheduler {
    let clock = WallClock::starting_at(UNIX_EPOCH);
    Scheduler::builder()
        .max_concurrency(limit)
        .wall_clock(clock)
        .build()
}

#[tokio::test(start_paused = true)]
async fn a_status_follows_the_job() {
    let (scheduler, log) = (at_epoch(1), Log::new());
    scheduler.spawn(sleep(secs(12)));
    let job = scheduler
        .job(Schedule::every(secs(10)))
        .times(2)
        .spawn(log.runs(2));
    let time = |second: Option<u64>| second.map(|second| UNIX_EPOCH + secs(second));
    for (second, state, next, last, runs) in [
        (1, State::Idle, Some(10), None, 0),
        (11, State::Queued, Some(20), None, 0),
        (13, State::Running, Some(20), Some(12), 1),
        (15, State::Idle, Some(20), Some(12), 1),
        (21, State::Running, None, Some(20), 2),
        (23, State::Finished, None, Some(20), 2),
    ] {
        log.until(second).await;
        let status = job.status();
        assert_eq!(
            (status.state, status.next_run, status.last_run, status.runs),
            (state, time(next), time(last), runs)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_table_lists_jobs_oldest_first_and_keeps_names_as_data() {
    let scheduler = at_epoch(1);
    scheduler.spawn_after(DAY, async {});
    scheduler.spawn_every(ms(700), || async { Err::<(), _>("down") });
    scheduler
        .job(Schedule::every(DAY))
        .name("två\nrows\x1b")
        .spawn(|| async {})
        .pause();
    sleep(secs(1)).await;
    let jobs = scheduler.jobs();
    let expected = r"
NAME             SCHEDULE     STATE   NEXT RUN  LAST RUN   RUNS  FAILURES  SKIPPED
-                every 700ms  idle    in 400ms  300ms ago  1     1         0
två\nrows\u{1b}  every 1d     paused  -         -          0     0         0
";
    assert_eq!(Status::table(&jobs), expected.trim_start());
    assert_eq!(
        Vec::from_iter(jobs[0].to_string().split_whitespace()).join(" "),
        "- every 700ms idle next in 400ms last 300ms ago runs 1 failures 1 skipped 0"
    );
}

#[cfg(feature = "serde")]
#[tokio::test(start_paused = true)]
async fn a_status_serializes() {
    let job = at_epoch(1)
        .job(Schedule::every(secs(90)))
        .name("report")
        .spawn(|| async {});
    let expected = serde_json::json!({
        "name": "report", "schedule": "every 1m 30s", "state": "idle",
        "next_run": "1970-01-01T00:01:30Z", "last_run": null,
        "runs": 0, "failures": 0, "skipped": 0, "last_error": null,
    });
    assert_eq!(serde_json::to_value(job.status()).unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn stats_count_every_job_by_stage_and_outcome() {
    let scheduler = Scheduler::new(2);
    let once = || scheduler.job(Schedule::once(tokio::time::Instant::now()));
    (0..6).for_each(|_| drop(scheduler.spawn(async {})));
    (0..5).for_each(|_| drop(once().spawn(|| async { Err::<(), _>("down") })));
    (0..4).for_each(|_| drop(scheduler.spawn(async { panic!("bug") })));
    (0..3).for_each(|_| drop(once().timeout(ms(1)).spawn(pending::<()>)));
    (0..7).for_each(|_| scheduler.spawn_after(DAY, async {}).abort());
    let stuck = Vec::from_iter((0..11).map(|_| scheduler.spawn(pending::<()>())));
    scheduler.spawn_every(DAY, || async {});
    (0..9).for_each(|_| drop(scheduler.spawn_after(DAY, async {})));
    sleep(secs(1)).await;
    stuck[0].abort();
    settle().await;

    let stats = scheduler.stats();
    assert_eq!((stats.waiting, stats.queued, stats.running), (10, 8, 2));
    let ended = [
        stats.succeeded,
        stats.failed,
        stats.panicked,
        stats.timed_out,
    ];
    assert_eq!(
        (ended, stats.aborted, stats.cancelled),
        ([6, 5, 4, 3], 1, 7)
    );
}

fn describe(event: Event) -> String {
    match event {
        Event::Started {
            name,
            run,
            attempt,
            late,
            ..
        } => format!("{name:?} {run}.{attempt} starts {late:?} late"),
        Event::Ended {
            name,
            run,
            attempt,
            outcome,
            ..
        } => format!("{name:?} {run}.{attempt} {outcome}"),
        Event::Retrying {
            name,
            run,
            attempt,
            delay,
            ..
        } => format!("{name:?} {run}.{attempt} in {delay:?}"),
        Event::Skipped { name, slots, .. } => format!("{name:?} skips {slots}"),
        Event::Lagged { lost, .. } => format!("lost {lost}"),
        _ => unreachable!(),
    }
}

#[tokio::test(start_paused = true)]
async fn events_tell_the_story_and_end_with_the_scheduler() {
    let scheduler = Scheduler::new(1);
    let listeners = [scheduler.events(), scheduler.events()];
    scheduler.spawn(sleep(secs(12)));
    let job = scheduler
        .job(Schedule::every(secs(10)))
        .name("a")
        .overlap(Overlap::Skip)
        .times(2);
    job.retry(Retry::fixed(secs(9)))
        .spawn_with((), |(), run| async move {
            match (run.number(), run.attempt()) {
                (1, 1) => Err("down"),
                (1, _) => Ok(()),
                _ => pending().await,
            }
        });
    sleep(secs(31)).await;
    scheduler.shutdown_timeout(secs(0)).await;

    let expected = [
        "None 1.1 starts 0ns late",
        "None 1.1 succeeded",
        r#"Some("a") 1.1 starts 2s late"#,
        r#"Some("a") 1.1 failed: down"#,
        r#"Some("a") 1.2 in 9s"#,
        r#"Some("a") skips 1"#,
        r#"Some("a") 1.2 starts 0ns late"#,
        r#"Some("a") 1.2 succeeded"#,
        r#"Some("a") 2.1 starts 0ns late"#,
        r#"Some("a") 2.1 aborted"#,
    ];
    for events in listeners {
        assert_eq!(events.map(describe).collect::<Vec<_>>().await, expected);
    }
    assert_eq!(scheduler.events().next().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_slow_listener_is_told_what_it_lost() {
    let scheduler = Scheduler::new(1);
    let mut events = scheduler.events().map(describe);
    (0..3000).for_each(|_| drop(scheduler.spawn(async {})));
    scheduler.idle().await;
    assert_eq!(
        events.next().await.unwrap(),
        format!("lost {}", 6000 - 4096)
    );
    let rest = tokio::task::coop::unconstrained(events.take(4096).count());
    assert_eq!(rest.now_or_never(), Some(4096));
}

#[tokio::test(start_paused = true)]
async fn each_run_has_a_span_with_its_name_and_lateness() {
    let (printed, _guard) = Printed::capture();
    let scheduler = Scheduler::new(1);
    scheduler.spawn(sleep(secs(3)));
    let job = scheduler
        .job(Schedule::every(secs(2)))
        .name("re\nport")
        .times(1)
        .spawn(|| async {
            tokio::task::yield_now().await;
            tracing::info!("working");
            Err::<(), _>("bad\ninput")
        });
    job.finished().await;
    let span = r#"job{name="re\nport" run=1 attempt=1 late=1s}"#;
    let text = printed.text();
    assert_eq!(
        Vec::from_iter(text.lines().map(|line| line.contains(span))),
        [true; 2],
        "{text}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_span_of_a_job_with_no_name_is_for_debugging() {
    for (level, has_span) in [(tracing::Level::INFO, false), (tracing::Level::DEBUG, true)] {
        let subscriber = tracing_subscriber::fmt().with_writer(std::io::sink);
        let (_printed, _second) = Printed::capture();
        let _guard = tracing::subscriber::set_default(subscriber.with_max_level(level).finish());
        let job = Scheduler::new(1).spawn(async { tracing::Span::current().metadata() });
        assert_eq!(
            job.await.unwrap().map(|span| span.name()),
            has_span.then_some("job")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_shown_with_its_sources() {
    #[derive(Debug)]
    struct Outer(std::fmt::Error);
    impl std::fmt::Display for Outer {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("no report")
        }
    }
    impl std::error::Error for Outer {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }

    let scheduler = Scheduler::new(1);
    let job = scheduler.job(Schedule::every(secs(1))).times(1);
    let job = job.spawn(|| async { Err::<(), _>(Outer(std::fmt::Error)) });
    job.finished().await;
    let expected = format!("failed: no report: {}", std::fmt::Error);
    assert_eq!(job.status().last_error, Some(expected));
}

#[tokio::test(start_paused = true)]
async fn attempts_at_one_run_share_a_key_and_other_runs_do_not() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    for _ in 0..2 {
        let job = scheduler
            .job(Schedule::every(secs(10)))
            .times(2)
            .retry(Retry::fixed(secs(1)).attempts(2));
        let job = job.spawn_with(log.clone(), |log, run| async move {
            log.push(run.idempotency_key());
            Err::<(), _>("again")
        });
        job.finished().await;
    }
    let mut keys = log.values();
    assert!(keys.chunks(2).all(|attempts| attempts[0] == attempts[1]));
    keys.sort_unstable();
    keys.dedup();
    assert_eq!(keys.len(), 4);
}
