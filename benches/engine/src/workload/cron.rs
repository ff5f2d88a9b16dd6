//! Workloads about cron jobs, on the system's clock.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use harness::{Cpu, Memory, Outcome, Params, Sample};
use tokio::time::sleep;

use crate::contender::cron::CronContender;
use crate::job::{self, Token};
use crate::lateness::Lateness;
use crate::runtime::{Flavour, pace, settle};

const JOBS: usize = 100_000;
const IDLE_SECONDS: usize = 2;
const RUN_SECONDS: usize = 5;

#[derive(Clone, Copy)]
pub enum Expressions {
    Same,
    Distinct,
}

/// Adds daily jobs that are hours from due.
///
/// Yields `cpu` and `memory` per job, and `idle`, the CPU per second of waiting afterwards.
pub fn add<C: CronContender>(params: Params, expressions: Expressions) -> Outcome {
    Flavour::MultiThread.run(async move {
        let jobs = params.size(JOBS);
        let hour = unix_time().as_secs() as usize / 3600;
        let texts: Vec<_> = (0..jobs)
            .map(|index| match expressions {
                Expressions::Same => daily(hour, 0),
                Expressions::Distinct => daily(hour, index),
            })
            .collect();
        let contender = C::create(0).await;
        settle().await;

        let (memory, cpu) = (Memory::resident(), Cpu::start());
        let mut handles = Vec::with_capacity(jobs);
        for (index, text) in texts.iter().enumerate() {
            handles.push(
                contender
                    .add(text, Token::new(), || Token::new().finish())
                    .await,
            );
            pace(index).await;
        }
        settle().await;
        let sample = Sample::of("cpu", cpu.per(jobs)).and("memory", memory.per(jobs));

        contender.start().await;
        let idle = Cpu::start();
        sleep(Duration::from_secs(IDLE_SECONDS as u64)).await;
        let sample = sample.and("idle", idle.per(IDLE_SECONDS));

        job::assert_counts(0, jobs);
        Ok(sample)
    })
}

/// Returns one of 144,000 expressions, none of which is due within an hour of `hour`.
fn daily(hour: usize, index: usize) -> String {
    let (second, minute) = (index % 60, index / 60 % 60);
    let hour = (hour + 2 + index / 3600 % 20) % 24;
    let weekdays = if index < 72_000 { "*" } else { "MON-FRI" };
    format!("{second} {minute} {hour} * * {weekdays}")
}

/// Runs each job once in `period` seconds, an equal share of them in every second.
///
/// Yields `cpu` per run and the lateness, over a window that opens once the contender has caught
/// up with what fell due while jobs were added. Lateness is known only modulo `period`.
pub fn run<C: CronContender>(params: Params, period: usize) -> Outcome {
    static WINDOW_OPEN: AtomicBool = AtomicBool::new(false);

    Flavour::MultiThread.run(async move {
        let per_second = params.size(JOBS).div_ceil(period);
        let jobs = per_second * period;
        let lateness = Lateness::leak(per_second * RUN_SECONDS * 2);
        let contender = C::create(jobs).await;
        let mut handles = Vec::with_capacity(jobs);
        for index in 0..jobs {
            let second = index % period;
            let text = match period {
                60 => format!("{second} * * * * *"),
                _ => format!("{second}-59/{period} * * * * *"),
            };
            let action = move || {
                if WINDOW_OPEN.load(Relaxed) {
                    lateness.record(since_slot(second as u64, period as u64));
                }
            };
            handles.push(contender.add(&text, Token::new(), action).await);
            pace(index).await;
        }
        contender.start().await;

        // The window opens just before a whole second, so that it splits no punctual batch.
        let into_second = Duration::from_nanos(unix_time().subsec_nanos().into());
        sleep(Duration::from_millis(3950) - into_second).await;
        let cpu = Cpu::start();
        WINDOW_OPEN.store(true, Relaxed);
        sleep(Duration::from_secs(RUN_SECONDS as u64)).await;
        WINDOW_OPEN.store(false, Relaxed);
        let runs = lateness.count();
        let cpu = cpu.per(runs);

        // A late contender may carry a batch across either edge of the window.
        let expected = per_second * RUN_SECONDS;
        assert!(
            runs.abs_diff(expected) <= per_second * 3 / 2,
            "{runs} runs, not about {expected}"
        );
        job::assert_counts(0, jobs);
        Ok(lateness.summary().and("cpu", cpu))
    })
}

fn since_slot(second: u64, period: u64) -> Duration {
    let now = unix_time();
    Duration::new((now.as_secs() - second) % period, now.subsec_nanos())
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .expect("the clock is past 1970")
}
