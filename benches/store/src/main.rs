//! Measures stored jobs beside apalis, awa and graphile_worker.
//!
//! ```text
//! scripts/with-postgres cargo run --release --manifest-path benches/store/Cargo.toml -- all
//! ```
//!
//! The `sqlite` suite needs no server. docs/performance.md gives the method.

mod relay;
mod wheel;

use std::time::Duration;

use harness::Case;
use harness::Unit::{Bytes, Nanos};
use peers::site::Engine;
use peers::{BACKLOG, Workload, on};

use tickwheel::Limits;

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
    let five_at_once = Some(Limits::new().concurrency(5));
    let ten_a_second = Some(Limits::new().rate(10, Duration::from_secs(1)));
    all.extend([
        far_away("limited", 20, 500, five_at_once).row(
            "time",
            Nanos,
            "20 ms away, a group with a limit of 5, time per job",
        ),
        far_away("rate", 100, 300, ten_a_second).row(
            "time",
            Nanos,
            "100 ms away, a group with a rate of 10 a second, time per job",
        ),
        far_away("drain", 50, 20_000, None).row("time", Nanos, "50 ms away, a drain, time per job"),
    ]);
    harness::main(&all)
}

fn far_away(name: &str, millis: u64, jobs: usize, limits: Option<Limits>) -> Case {
    let round_trip = Duration::from_millis(millis);
    let drain = on(Engine::Postgres, async move |site, p| {
        wheel::drain_far_away(site, round_trip, p.size(jobs), limits).await
    });
    Case::new(format!("far/{name}")).entrant("tickwheel", drain)
}

fn shared_case(id: String, workload: Workload, engine: Engine) -> Case {
    let case = Case::new(id).entrant("tickwheel", workload.of::<Wheel>(engine));
    workload.add_peers(case, engine)
}

fn cases(suite: &str, engine: Engine) -> Vec<Case> {
    let shared = [
        (Workload::Drain, "drain", "drain 50k due jobs", 2.0),
        (
            Workload::DrainMixed,
            "mixed",
            "drain 50k mixed, beside 500k finished",
            2.0,
        ),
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
        (Workload::AddInBulk, "add-bulk", "add 50k in one call", 1.0),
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
    let priorities = |count| {
        on(engine, async move |site, p| {
            wheel::drain_priorities(site, p.size(4000), count).await
        })
    };
    let own = [
        Case::new(format!("{suite}/recurring"))
            .entrant(
                "tickwheel",
                on(engine, async |site, p| {
                    wheel::recurring(site, p.size(30_000)).await
                }),
            )
            .row(
                "time",
                Nanos,
                "30k recurring jobs at full load, time per run",
            ),
        Case::new(format!("{suite}/priorities"))
            .variants_of("tickwheel")
            .entrant("4k-priorities", priorities(4000))
            .entrant("one-priority", priorities(1))
            .row("time", Nanos, "drain 4k due jobs, time per job")
            .target(3.0),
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
        Case::new(format!("{suite}/size"))
            .entrant(
                "tickwheel",
                on(engine, async |site, p| {
                    wheel::size(site, p.size(10_000)).await
                }),
            )
            .row("job", Bytes, "space for a job")
            .row("attempt", Bytes, "space for an attempt"),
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
