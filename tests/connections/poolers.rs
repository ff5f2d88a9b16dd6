//! PgBouncer with its default settings, in both modes.

use futures::future::join_all;
use tickwheel::store::Store;
use tickwheel::store::sqlx::postgres::PgConnectOptions;
use tickwheel::store::sqlx::{self, ConnectOptions, Executor, Row};
use tickwheel::{Limits, Schedule};

use crate::setting;
use crate::support::*;

pub fn by_way_of(site: &Site, pooler: &str) -> String {
    let (user, rest) = site.url.rsplit_once('@').unwrap();
    let database = rest.split_once('/').unwrap().1;
    format!("{user}@{}/{database}", setting(pooler))
}

/// What sqlx needs to pass PgBouncer.
fn options(url: &str) -> PgConnectOptions {
    let options: PgConnectOptions = url.parse().unwrap();
    options.extra_float_digits(None).statement_cache_capacity(0)
}

/// Two workers and many editors, so that their statements meet on the server's connections.
async fn exercise(first: &Store, second: &Store) {
    let probe = Probe::new();
    let workers = [probe.start(first).await, probe.start(second).await];
    let limits = Limits::new().concurrency(2).rate(1000, ms(1000));
    first.set_limits("tenant/*", limits).await.unwrap();
    let edit = async |n: usize| {
        let (store, name) = ([first, second][n % 2], format!("job/{n}"));
        let later = job(&name, Schedule::after(HOUR));
        store.upsert(later).await.unwrap();
        let now = match n % 4 {
            0 => due(&name).group("tenant/7"),
            _ => due(&name),
        };
        store.upsert(now).await.unwrap();
        assert_eq!(finished(store, &name).await.len(), 1);
        assert!(store.remove(&name).await.unwrap());
    };
    join_all((0..40).map(edit)).await;
    assert_eq!(probe.total(), 40);
    let many = (0..300).map(|n| job(&n.to_string(), Schedule::after(HOUR)));
    first.declare("many", many).await.unwrap();
    assert_eq!(second.select().remove().await.unwrap(), 300);
    join_all(workers.iter().map(|worker| worker.shutdown())).await;
}

/// Looks at both of the server's connections, by keeping the first busy.
async fn assert_nothing_is_left(url: &str) {
    let mut held = Vec::new();
    for _ in 0..2 {
        let mut connection = options(url).connect().await.unwrap();
        let left = "BEGIN; SELECT concat_ws(' ',
            (SELECT string_agg(statement, ' ') FROM pg_prepared_statements),
            (SELECT string_agg(channel, ' ') FROM pg_listening_channels() AS channel),
            (SELECT string_agg(mode, ' ') FROM pg_locks
             WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
            (SELECT string_agg(name, ' ') FROM pg_settings WHERE source = 'session'
             AND name NOT IN ('client_encoding', 'DateStyle', 'TimeZone', 'application_name'))
        )";
        let left = connection.fetch_one(left).await.unwrap();
        assert_eq!(left.get::<&str, _>(0), "");
        held.push(connection);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs servers: run scripts/check-connections"]
async fn a_plain_url_works_in_both_modes_and_leaves_nothing() {
    for pooler in ["TICKWHEEL_SESSION_POOLER", "TICKWHEEL_TRANSACTION_POOLER"] {
        let site = Site::postgres().await;
        let url = by_way_of(&site, pooler);
        let (first, second) = tokio::try_join!(Store::open(&url), Store::open(&url)).unwrap();
        exercise(&first, &second).await;
        drop((first, second));
        assert_nothing_is_left(&url).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs servers: run scripts/check-connections"]
async fn the_applications_pool_works_in_transaction_mode() {
    let site = Site::postgres().await;
    let url = by_way_of(&site, "TICKWHEEL_TRANSACTION_POOLER");
    // The store must not rely on the application to turn the cache off.
    let pool = sqlx::PgPool::connect_lazy_with(options(&url).statement_cache_capacity(100));
    let store = Store::from_postgres(pool.clone()).await.unwrap();
    exercise(&store, &store).await;
    let mut tx = pool.begin().await.unwrap();
    let mut jobs = store.within(&mut tx);
    jobs.upsert(due("a")).await.unwrap();
    jobs.declare("set", [due("a"), due("b")]).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(store.list(None, 9).await.unwrap().len(), 2);
    assert_nothing_is_left(&url).await;
}

#[tokio::test]
#[ignore = "needs servers: run scripts/check-connections"]
async fn a_setting_that_the_pooler_refuses_is_named() {
    let site = Site::postgres().await;
    let url = by_way_of(&site, "TICKWHEEL_TRANSACTION_POOLER");
    let pool = sqlx::PgPool::connect_lazy(&url).unwrap();
    let error = Store::from_postgres(pool).await.unwrap_err();
    assert!(error.to_string().contains("extra_float_digits"), "{error}");
}
