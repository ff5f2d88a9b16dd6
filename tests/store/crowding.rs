//! An application that keeps the store's connections busy.

use futures::future::join_all;
use tickwheel::store::{Store, StoredJob};
use tickwheel::{Outcome, Schedule, Scheduler};

use crate::support::*;

on_both!(a_flood_of_edits_costs_no_lease,);

async fn first_outcome(store: &Store) -> Outcome {
    until(async || !store.runs("a", 1).await.unwrap().is_empty()).await;
    store.runs("a", 99).await.unwrap().pop().unwrap().outcome
}

async fn a_flood_of_edits_costs_no_lease(site: Site) {
    // The flood would slow the other tests' workers.
    let _alone = site.take_server().await;
    let (store, probe) = (site.open().await, Probe::new());
    store.upsert(due("a").args(true)).await.unwrap();
    let worker = probe.on(&store, &Scheduler::new(4)).lease(LEASE);
    worker.start().await.unwrap();
    probe.first_run("a").await;
    let upsert =
        |n: u32| store.upsert(StoredJob::new(n.to_string(), "other", Schedule::every(DAY)));
    let _ = tokio::time::timeout(LEASE * 3 / 2, join_all((0..20_000).map(upsert))).await;
    probe.open_gate();
    assert_eq!(first_outcome(&store).await, Outcome::Succeeded);
}

#[cfg(feature = "postgres")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a server: run scripts/with-postgres"]
async fn postgres_keeps_the_lease_of_a_handler_that_holds_the_whole_pool() {
    let site = Site::postgres().await;
    let pool = tickwheel::store::sqlx::postgres::PgPoolOptions::new().max_connections(1);
    let pool = pool.connect_lazy(&site.url).unwrap();
    let store = Store::from_postgres(pool.clone()).await.unwrap();
    store.upsert(due("a")).await.unwrap();
    let worker = store.worker(&Scheduler::new(4)).lease(LEASE);
    let worker = worker.handler("work", move |(), _| {
        let pool = pool.clone();
        async move {
            let _connection = pool.acquire().await?;
            tokio::time::sleep(LEASE * 3 / 2).await;
            Ok(())
        }
    });
    worker.start().await.unwrap();
    assert_eq!(first_outcome(&site.open().await).await, Outcome::Succeeded);
}
