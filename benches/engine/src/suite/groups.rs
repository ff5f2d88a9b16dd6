//! What groups and their limits cost.

use std::time::Duration;

use harness::Case;
use harness::Unit::Nanos;

use super::MILLION;
use crate::job::{Job, Quick, Sleepy};
use crate::workload::groups::{beside_a_full_group, limited, ungrouped};

const SPAN: Duration = Duration::from_secs(2);

pub fn cases() -> Vec<Case> {
    vec![
        against_semaphores::<Sleepy>("groups/sleep", SPAN, "each job sleeps 1 ms, CPU per job"),
        against_semaphores::<Sleepy>(
            "groups/backlog",
            Duration::ZERO,
            "the same, all due at once",
        ),
        against_semaphores::<Quick>("groups/quick", SPAN, "each job finishes at once"),
        Case::new("groups/full")
            .variants_of("tickwheel")
            .entrant("with", |p| beside_a_full_group(p, MILLION))
            .entrant("without", |p| beside_a_full_group(p, 0))
            .row(
                "p50",
                Nanos,
                "lateness beside 1M jobs that wait for a full group, p50",
            )
            .target(1.1)
            .row("p99", Nanos, "the same, p99")
            .target(1.1),
        Case::new("groups/ungrouped")
            .variants_of("tickwheel")
            .entrant("with", |p| ungrouped(p, 10_000))
            .entrant("without", |p| ungrouped(p, 0))
            .row(
                "cpu",
                Nanos,
                "jobs with no group beside 10,000 full groups, CPU per job",
            )
            .target(1.03),
    ]
}

fn against_semaphores<J: Job>(id: &str, span: Duration, label: &str) -> Case {
    against_peers!(id, |p, C| limited::<C, J>(p, span), "tickwheel": Wheel, "tasks": Tasks)
        .row(
            "cpu",
            Nanos,
            format!("10,000 groups with a limit of 2: {label}"),
        )
        .target(2.0)
}
