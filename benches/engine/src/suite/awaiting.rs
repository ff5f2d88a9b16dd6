//! The headline figures: jobs that await, as nearly all real jobs do.

use std::time::Duration;

use harness::Case;
use harness::Unit::Nanos;

use super::{MILLION, periodic};
use crate::job::Sleepy;
use crate::runtime::with_info_subscriber;
use crate::workload::awaiting::{
    WokenBy, channel_round_trips, compute, socket_round_trips, wake_to_poll,
};
use crate::workload::firing::life;
use crate::workload::recurring::{Load, every};

const SPAN: Duration = Duration::from_secs(2);

pub fn cases() -> Vec<Case> {
    vec![
        periodic::<Sleepy>("await/every-mixed", Load::MIXED)
            .row(
                "steady",
                Nanos,
                "every: mixed periods, each run sleeps 1 ms, CPU per run",
            )
            .target(2.0),
        periodic::<Sleepy>("await/every", Load::STANDARD)
            .row("steady", Nanos, "every: one period, each run sleeps 1 ms")
            .target(2.0),
        against_peers!("await/life", |p, C| life::<C, Sleepy>(p, MILLION, SPAN))
            .row("cpu", Nanos, "life: each job sleeps 1 ms, CPU per job")
            .target(2.0),
        against_peers!(
            "await/every-info",
            |p, C| with_info_subscriber(|| every::<C, Sleepy>(p, Load::MIXED)),
            "tickwheel": Wheel, "tasks": Tasks
        )
        .row("steady", Nanos, "every, mixed, with an `INFO` subscriber")
        .target(1.5),
        against_peers!("await/life-info", |p, C| with_info_subscriber(|| life::<
            C,
            Sleepy,
        >(
            p, MILLION, SPAN
        )))
        .row("cpu", Nanos, "life, with an `INFO` subscriber")
        .target(1.5),
        against_peers!("await/channel", |p, C| channel_round_trips::<C>(p))
            .row(
                "cpu",
                Nanos,
                "three round trips over a channel, CPU per job",
            )
            .target(1.3)
            .row("time", Nanos, "the same, time per job")
            .target(1.0),
        against_peers!("await/socket", |p, C| socket_round_trips::<C>(p))
            .row(
                "cpu",
                Nanos,
                "three round trips over a loopback socket, CPU per job",
            )
            .target(1.3)
            .row("time", Nanos, "the same, time per job")
            .target(1.0),
        against_peers!("await/compute", |p, C| compute::<C>(p))
            .row(
                "time",
                Nanos,
                "200 µs of work before and after a sleep, time per job",
            )
            .target(1.0 / 1.1),
        woken("await/wake-by-task", WokenBy::Task, "a task"),
        woken("await/wake-by-thread", WokenBy::Thread, "a thread"),
    ]
}

fn woken(id: &str, by: WokenBy, who: &str) -> Case {
    against_peers!(id, |p, C| wake_to_poll::<C>(p, by), "tickwheel": Wheel, "tasks": Tasks)
        .row(
            "p50",
            Nanos,
            format!("from a wake by {who} to the poll, p50"),
        )
        .target(1.0 / 1.2)
        .row(
            "p99",
            Nanos,
            format!("from a wake by {who} to the poll, p99"),
        )
        .target(1.0 / 1.2)
}
