//! What names, policies, listeners and listing cost.

use harness::Case;
use harness::Unit::{Count, Nanos};

use super::MILLION;
use crate::contender::Wheel;
use crate::job::{Job, Quick, Sleepy};
use crate::workload::control::{beside_listing, by_name, with_listener, with_policies};
use crate::workload::recurring::{Load, every};

pub fn cases() -> Vec<Case> {
    vec![
        policies::<Quick>("control/policies", "name, timeout and retries, CPU per run"),
        policies::<Sleepy>(
            "control/policies-sleep",
            "the same, where each run sleeps 1 ms",
        ),
        Case::new("control/listener")
            .variants_of("tickwheel")
            .entrant("listener", with_listener)
            .entrant("plain", |p| every::<Wheel, Quick>(p, Load::STANDARD))
            .row("steady", Nanos, "one event listener, CPU per run")
            .row("events", Count, "events received per run"),
        Case::new("control/names")
            .variants_of("tickwheel")
            .entrant("1M-names", |p| by_name(p, MILLION))
            .entrant("1k-names", |p| by_name(p, 1_000))
            .row("get", Nanos, "get by name, CPU per call")
            .row("replace", Nanos, "replace by name, CPU per call")
            .row("remove", Nanos, "remove by name, CPU per call"),
        Case::new("control/listing")
            .variants_of("tickwheel")
            .entrant("listing", |p| beside_listing(p, MILLION, true))
            .entrant("quiet", |p| beside_listing(p, MILLION, false))
            .row(
                "p50",
                Nanos,
                "lateness while 1M jobs are listed in a loop, p50",
            )
            .row("p99", Nanos, "lateness while listing, p99")
            .row("max", Nanos, "lateness while listing, worst")
            .row("listing", Nanos, "time to list 1M jobs"),
    ]
}

fn policies<J: Job>(id: &str, label: &str) -> Case {
    Case::new(id)
        .variants_of("tickwheel")
        .entrant("policies", with_policies::<J>)
        .entrant("plain", |p| every::<Wheel, J>(p, Load::STANDARD))
        .row("steady", Nanos, label)
        .target(1.5)
}
