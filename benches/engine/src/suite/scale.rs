//! Ten million jobs against one million, and the memory that a spike leaves behind.

use std::time::Duration;

use harness::Unit::{Bytes, Nanos};
use harness::{Case, Outcome, Params};

use super::MILLION;
use crate::contender::Wheel;
use crate::job::Quick;
use crate::workload::firing::life;
use crate::workload::holding::{Ending, churn, hold, spike};

pub fn cases() -> Vec<Case> {
    vec![
        tenfold("scale/hold", |p, jobs| hold::<Wheel>(p, jobs, 1))
            .row("cpu", Nanos, "hold, CPU per job")
            .target(1.5)
            .row("memory", Bytes, "hold, memory per job")
            .target(1.5),
        tenfold("scale/churn", |p, jobs| churn::<Wheel>(p, jobs, jobs, 1))
            .row("cpu", Nanos, "churn with that many alive, CPU per pair")
            .target(1.5),
        // The span grows with the jobs, so that both sizes fall due at the same rate.
        tenfold("scale/life", |p, jobs| {
            life::<Wheel, Quick>(p, jobs, Duration::from_micros(2) * p.size(jobs) as u32)
        })
        .row("cpu", Nanos, "life at 500k jobs/s, CPU per job")
        .target(1.5),
        against_peers!("scale/spike-run", |p, C| spike::<C>(
            p,
            MILLION,
            Ending::Run
        ))
        .row("kept", Bytes, "live heap after 1M jobs have run")
        .row(
            "regrowth",
            Bytes,
            "resident growth in a second spike, after running",
        ),
        against_peers!("scale/spike-abort", |p, C| spike::<C>(
            p,
            MILLION,
            Ending::Abort
        ))
        .row("kept", Bytes, "live heap after 1M jobs were aborted")
        .row(
            "regrowth",
            Bytes,
            "resident growth in a second spike, after aborting",
        ),
    ]
}

fn tenfold(id: &str, workload: fn(Params, usize) -> Outcome) -> Case {
    Case::new(id)
        .variants_of("tickwheel")
        .entrant("10M", move |p| workload(p, 10 * MILLION))
        .entrant("1M", move |p| workload(p, MILLION))
}
