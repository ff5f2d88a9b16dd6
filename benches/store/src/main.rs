//! Measures stored jobs beside apalis, awa and graphile_worker.
//!
//! ```text
//! scripts/with-postgres cargo run --release --manifest-path benches/store/Cargo.toml -- all
//! ```
//!
//! The `sqlite` suite needs no server. docs/performance.md gives the method.

mod wheel;

use harness::Case;
use harness::Unit::{Bytes, Nanos};
use peers::site::Engine;
use peers::{BACKLOG, Workload, on};

use wheel::{Crowd, Wheel};

fn main() -> std::process::ExitCode {
    let mut all = cases("sqlite", Engine::Sqlite);
    all.extend(cases("postgres", Engine::Postgres));
    let snapshot = shared_case(
        "snapshot/load".into(),
        Workload::UnderSnapshot,
        Engine::Postgres,
    );
    all.push(
        snapshot
            .row(
                "first",
                Nanos,
                "under a held snapshot, time per job in the first 10 s",
            )
            .row("last", Nanos, "the same, in the last 10 s of 60")
            .target(2.0),
    );
    harness::main(&all)
}

fn shared_case(id: String, workload: Workload, engine: Engine) -> Case {
    let case = Case::new(id).entrant("tickwheel", workload.of::<Wheel>(engine));
    workload.add_peers(case, engine)
}

fn cases(suite: &str, engine: Engine) -> Vec<Case> {
    let shared = [
        (Workload::Drain, "drain", "drain 50k due jobs", 2.0),
        (
            Workload::DrainSleeping,
            "sleep",
            "drain 50k that sleep 10 ms",
            1.5,
        ),
        (Workload::Add, "add-one", "add jobs one by one", 1.0),
        (
            Workload::AddFromTasks,
            "add-tasks",
            "add from 64 tasks",
            2.0,
        ),
        (Workload::AddInBulk, "add-bulk", "add 50k in one call", 2.0),
    ];
    let shared = shared.map(|(workload, name, label, target)| {
        let case = shared_case(format!("{suite}/{name}"), workload, engine);
        case.row("time", Nanos, format!("{label}, time per job"))
            .target(target)
    });
    let beside = |crowd, count| {
        on(engine, async move |site, p| {
            wheel::beside(site, p, crowd, count).await
        })
    };
    let own = [
        Case::new(format!("{suite}/groups"))
            .variants_of("tickwheel")
            .entrant(
                "1k-limited-groups",
                on(engine, async |site, p| {
                    wheel::drain_groups(site, p.size(BACKLOG)).await
                }),
            )
            .entrant("no-groups", Workload::Drain.of::<Wheel>(engine))
            .row("time", Nanos, "drain 50k due jobs, time per job")
            .target(2.0),
        Case::new(format!("{suite}/lateness"))
            .entrant("tickwheel", on(engine, wheel::lateness))
            .row("p50", Nanos, "50 runs a second, median lateness")
            .row("p99", Nanos, "50 runs a second, p99 lateness"),
        Case::new(format!("{suite}/future"))
            .variants_of("tickwheel")
            .entrant("1M-future-jobs", beside(Crowd::Future, 1_000_000))
            .entrant("1k-future-jobs", beside(Crowd::Future, 1000))
            .row("claim", Nanos, "one job at a time, from claim to claim")
            .target(1.5)
            .row("memory", Bytes, "the worker's heap")
            .target(1.5),
        Case::new(format!("{suite}/full-group"))
            .variants_of("tickwheel")
            .entrant("1M-waiting", beside(Crowd::Blocked, 1_000_000))
            .entrant("none-waiting", beside(Crowd::Blocked, 0))
            .row("claim", Nanos, "beside a full group, from claim to claim")
            .target(1.5),
    ];
    shared.into_iter().chain(own).collect()
}
