//! 100,000 cron jobs, beside the cron schedulers from other crates.

use harness::Case;
use harness::Unit::{Bytes, Nanos};

use crate::workload::cron::{Expressions, add, run};

macro_rules! against_cron_peers {
    ($id:expr, |$params:ident, $C:ident| $run:expr) => {
        cfg_select! {
            feature = "cron-peers" => against_peers!(
                $id,
                |$params, $C| $run,
                "tickwheel": Wheel, "tokio-cron-scheduler": TokioCron, "delay_timer": DelayTimer
            ),
            _ => against_peers!($id, |$params, $C| $run, "tickwheel": Wheel),
        }
    };
}

pub fn cases() -> Vec<Case> {
    vec![
        against_cron_peers!("cron/add-same", |p, C| add::<C>(p, Expressions::Same))
            .row(
                "cpu",
                Nanos,
                "add 100k cron jobs with one expression, CPU per job",
            )
            .target(2.0)
            .row("memory", Bytes, "one expression, memory per job")
            .target(2.0),
        against_cron_peers!("cron/add-distinct", |p, C| add::<C>(
            p,
            Expressions::Distinct
        ))
        .row(
            "cpu",
            Nanos,
            "add 100k cron jobs with different expressions, CPU per job",
        )
        .target(2.0)
        .row("memory", Bytes, "different expressions, memory per job")
        .target(2.0)
        .row("idle", Nanos, "100k cron jobs waiting, CPU per second")
        .target(2.0),
        against_cron_peers!("cron/run", |p, C| run::<C>(p, 60))
            .row(
                "cpu",
                Nanos,
                "100k cron jobs, each once a minute, CPU per run",
            )
            .target(2.0)
            .row("p50", Nanos, "each once a minute, median lateness")
            .target(50.0),
        against_cron_peers!("cron/run-busy", |p, C| run::<C>(p, 10))
            .row("cpu", Nanos, "100k cron jobs, each every 10 s, CPU per run")
            .target(2.0)
            .row("p50", Nanos, "each every 10 s, median lateness")
            .target(50.0),
    ]
}
