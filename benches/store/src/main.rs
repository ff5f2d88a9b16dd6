//! Measures stored jobs beside apalis and graphile_worker.
//!
//! ```text
//! scripts/with-postgres cargo run --release --manifest-path benches/store/Cargo.toml -- all
//! ```
//!
//! The `sqlite` suite needs no server. docs/performance.md gives the method.

mod apalis;
mod graphile;
mod site;
mod wheel;

use harness::Unit::{Bytes, Nanos};
use harness::{Case, Outcome, Params, Sample};

use apalis::Schema;
use site::{Engine, Site};

/// The jobs in a backlog.
const BACKLOG: usize = 50_000;

/// As many as an entrant whose cost is quadratic can drain in seconds.
const SMALL_BACKLOG: usize = 5000;

fn main() -> std::process::ExitCode {
    let graphile = Case::new("postgres/graphile")
        .entrant("tickwheel", drain(Engine::Postgres, BACKLOG))
        .entrant("graphile_worker", on(Engine::Postgres, graphile::drain))
        .row("time", Nanos, "drain 50k due jobs, time per job");
    let as_shipped = Case::new("sqlite/as-shipped")
        .entrant("tickwheel", drain(Engine::Sqlite, SMALL_BACKLOG))
        .entrant(
            "apalis-100",
            on(Engine::Sqlite, async |site, p| {
                apalis::drain(site, p.size(SMALL_BACKLOG), 100, Schema::Shipped).await
            }),
        )
        .entrant(
            "apalis-5000",
            on(Engine::Sqlite, async |site, p| {
                apalis::drain(site, p.size(SMALL_BACKLOG), 5000, Schema::Shipped).await
            }),
        )
        .row("time", Nanos, "drain 5k due jobs, time per job")
        .target(2.0);
    let mut all = vec![as_shipped];
    all.extend(cases("sqlite", Engine::Sqlite));
    all.extend(cases("postgres", Engine::Postgres));
    all.push(graphile);
    harness::main(&all)
}

fn cases(suite: &str, engine: Engine) -> [Case; 4] {
    let apalis = |batch| {
        on(engine, async move |site, p| {
            apalis::drain(site, p.size(BACKLOG), batch, Schema::Tuned).await
        })
    };
    let beside = |future| {
        on(engine, async move |site, p| {
            wheel::beside(site, p, future).await
        })
    };
    [
        Case::new(format!("{suite}/drain"))
            .entrant("tickwheel", drain(engine, BACKLOG))
            .entrant("apalis-1000", apalis(1000))
            .entrant("apalis-5000", apalis(5000))
            .entrant("apalis-20000", apalis(20_000))
            .row("time", Nanos, "drain 50k due jobs, time per job")
            .target(2.0),
        Case::new(format!("{suite}/add"))
            .entrant("tickwheel", on(engine, wheel::add))
            .entrant("apalis", on(engine, apalis::add))
            .row("time", Nanos, "add jobs one by one, time per job"),
        Case::new(format!("{suite}/lateness"))
            .entrant("tickwheel", on(engine, wheel::lateness))
            .row("p50", Nanos, "50 runs a second, median lateness")
            .row("p99", Nanos, "50 runs a second, p99 lateness"),
        Case::new(format!("{suite}/million"))
            .variants_of("tickwheel")
            .entrant("1M-future-jobs", beside(1_000_000))
            .entrant("1k-future-jobs", beside(1000))
            .row("claim", Nanos, "one job at a time, from claim to claim")
            .target(1.5)
            .row("memory", Bytes, "the worker's heap")
            .target(1.5),
    ]
}

fn drain(engine: Engine, jobs: usize) -> impl Fn(Params) -> Outcome {
    on(engine, async move |site, p| {
        wheel::drain(site, p.size(jobs)).await
    })
}

/// An entrant that runs `workload` on a fresh database.
fn on(
    engine: Engine,
    workload: impl AsyncFn(&Site, Params) -> Sample + 'static,
) -> impl Fn(Params) -> Outcome {
    move |params| {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let site = Site::new(engine).await;
            let sample = workload(&site, params).await;
            site.remove().await;
            Ok(sample)
        })
    }
}
