//! Holding, aborting and running jobs that finish at once, and how late they start.

use std::time::Duration;

use harness::Case;
use harness::Unit::{Bytes, Nanos};

use super::{MILLION, periodic};
use crate::contender::LIMIT;
use crate::job::Quick;
use crate::workload::firing::{burst, lateness, life};
use crate::workload::holding::{churn, hold};
use crate::workload::recurring::Load;

const SPAN: Duration = Duration::from_secs(2);

pub fn cases() -> Vec<Case> {
    vec![
        against_peers!("core/hold", |p, C| hold::<C>(p, MILLION, 1))
            .row(
                "cpu",
                Nanos,
                "hold: schedule 1M jobs, 1 to 60 min out, CPU per job",
            )
            .target(2.0)
            .row("memory", Bytes, "hold: memory per job")
            .target(2.2),
        against_peers!("core/hold-two", |p, C| hold::<C>(p, MILLION, 2))
            .row("cpu", Nanos, "hold from two tasks at once")
            .target(2.0),
        against_peers!("core/churn", |p, C| churn::<C>(p, 100_000, MILLION, 1))
            .row(
                "cpu",
                Nanos,
                "churn: schedule and abort, 100k alive, CPU per pair",
            )
            .target(2.0),
        against_peers!("core/churn-two", |p, C| churn::<C>(p, 100_000, MILLION, 2))
            .row("cpu", Nanos, "churn from two tasks at once")
            .target(2.0),
        against_peers!("core/life", |p, C| life::<C, Quick>(p, MILLION, SPAN))
            .row(
                "cpu",
                Nanos,
                "life: schedule and run 1M jobs due over 2 s, CPU per job",
            )
            .target(4.0),
        against_peers!("core/burst", |p, C| burst::<C>(p, MILLION))
            .row(
                "time",
                Nanos,
                "burst: 1M jobs due at one instant, time to finish",
            )
            .target(8.0),
        periodic::<Quick>("core/every-mixed", Load::MIXED)
            .row("steady", Nanos, "every: mixed periods, CPU per run")
            .target(2.5),
        periodic::<Quick>("core/every", Load::STANDARD)
            .row("steady", Nanos, "every: one period, CPU per run")
            .target(2.5)
            .row(
                "cpu",
                Nanos,
                "the same, with adding the jobs and their first round",
            )
            .target(2.5),
        against_peers!("core/lateness", |p, C| lateness::<C>(p, 1_000, LIMIT))
            .row("p50", Nanos, "lateness at 1k jobs/s, p50")
            .target(1.0)
            .row("p99", Nanos, "lateness at 1k jobs/s, p99")
            .target(1.0)
            .row("cpu", Nanos, "CPU per run at 1k jobs/s"),
        against_peers!(
            "core/lateness-precise",
            |p, C| lateness::<C>(p, 1_000, LIMIT),
            "tickwheel": PreciseWheel, "tasks": Tasks, "queue": Queue
        )
        .row(
            "p50",
            Nanos,
            "lateness at 1k jobs/s with precise timing, p50",
        )
        .target(30.0)
        .row(
            "p99",
            Nanos,
            "lateness at 1k jobs/s with precise timing, p99",
        )
        .row("cpu", Nanos, "CPU per run at 1k jobs/s with precise timing"),
        against_peers!("core/lateness-loaded", |p, C| lateness::<C>(
            p,
            470_000,
            Some(2048)
        ))
        .row("p50", Nanos, "lateness at 470k jobs/s, limit 2,048, p50")
        .row("p99", Nanos, "lateness at 470k jobs/s, limit 2,048, p99")
        .target(5.0),
    ]
}
