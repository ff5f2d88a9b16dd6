//! Measures how long a test on paused time takes, beside plain Tokio sleeps.
//!
//! ```text
//! cargo run --release --manifest-path benches/virtual-time/Cargo.toml
//! ```

use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use harness::{Case, Outcome, Params, Sample, Unit};
use tickwheel::{Scheduler, WallClock};
use tokio::time::{Instant, interval_at, sleep};

const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const ONE_SHOTS: usize = 100_000;

static RUNS: AtomicUsize = AtomicUsize::new(0);

fn main() -> ExitCode {
    harness::main(&[
        Case::new("virtual-time/cron")
            .entrant("tickwheel", |p| periodic(p, DAY, 365, daily_cron))
            .entrant("tasks", |p| periodic(p, DAY, 365, || interval_task(DAY)))
            .row("time", Unit::Nanos, "a virtual year of a daily cron job"),
        Case::new("virtual-time/interval")
            .entrant("tickwheel", |p| {
                periodic(p, SECOND, 86_400, || {
                    drop(scheduler().spawn_every(SECOND, job))
                })
            })
            .entrant("tasks", |p| {
                periodic(p, SECOND, 86_400, || interval_task(SECOND))
            })
            .row("time", Unit::Nanos, "a virtual day of a 1 s interval"),
        Case::new("virtual-time/one-shots")
            .entrant("tickwheel", |p| {
                one_shots(p, scheduler, |scheduler, delay| {
                    drop(scheduler.spawn_after(delay, job()))
                })
            })
            .entrant("tasks", |p| {
                one_shots(p, || (), |(), delay| sleep_task(delay))
            })
            .row("time", Unit::Nanos, "100k one-shots over a virtual day"),
    ])
}

async fn job() {
    RUNS.fetch_add(1, Relaxed);
}

fn scheduler() -> Scheduler {
    Scheduler::builder().build()
}

fn daily_cron() {
    // A second past midnight, so that the first slot is almost a day away, like the peer's.
    let clock = WallClock::starting_at(SystemTime::UNIX_EPOCH + DAY * 20_000 + SECOND);
    let scheduler = Scheduler::builder().wall_clock(clock).build();
    drop(
        scheduler
            .spawn_cron("0 0 * * *", job)
            .expect("the expression is valid"),
    );
}

fn interval_task(period: Duration) {
    let mut interval = interval_at(Instant::now() + period, period);
    tokio::spawn(async move {
        loop {
            interval.tick().await;
            job().await;
        }
    });
}

fn sleep_task(delay: Duration) {
    tokio::spawn(async move {
        sleep(delay).await;
        job().await;
    });
}

fn periodic(params: Params, period: Duration, runs: usize, start: impl FnOnce()) -> Outcome {
    let runs = params.size(runs);
    pass(period * runs as u32 + period / 2, runs, start)
}

fn one_shots<S>(params: Params, build: fn() -> S, spawn: fn(&S, Duration)) -> Outcome {
    /// A prime, so that the jobs are spread evenly but submitted out of order.
    const STRIDE: usize = 7919;

    let jobs = params.size(ONE_SHOTS);
    let gap = DAY / jobs as u32;
    pass(DAY + SECOND, jobs, || {
        let scheduler = build();
        for index in 0..jobs {
            spawn(&scheduler, gap * (index * STRIDE % jobs + 1) as u32);
        }
    })
}

/// Yields the real `time` that it takes to call `start` and let `span` pass.
fn pass(span: Duration, runs: usize, start: impl FnOnce()) -> Outcome {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder
        .enable_all()
        .start_paused(true)
        .build()
        .expect("the runtime starts");
    let began = std::time::Instant::now();
    runtime.block_on(async {
        start();
        sleep(span).await;
    });
    let elapsed = began.elapsed();
    assert_eq!(RUNS.load(Relaxed), runs, "runs in {span:?}");
    Ok(Sample::of("time", elapsed.as_nanos() as f64))
}
