//! Stores that share a database, and opening one without setting it up.

use tickwheel::store::Store;

use crate::support::*;

on_both!(
    namespaces_share_no_job_or_handler,
    a_namespace_that_is_no_plain_identifier_is_refused,
    opening_without_migrating_changes_nothing,
);

async fn open(site: &Site, namespace: &str) -> Store {
    let builder = Store::builder().namespace(namespace);
    builder.open(&site.url).await.unwrap()
}

async fn namespaces_share_no_job_or_handler(site: Site) {
    // One is a keyword of SQL, and one holds the default.
    let mut stores = vec![site.open().await];
    for name in ["Billing", "order", "tickwheel_2", &"n".repeat(63)] {
        stores.push(open(&site, name).await);
    }
    for store in &stores {
        assert!(store.insert(due("cleanup").group("g")).await.unwrap());
    }
    for store in &stores {
        let waiting = status(store, "cleanup").await;
        assert!(waiting.runs == 0 && waiting.problem.is_some());
        let probe = Probe::new();
        probe.start(store).await;
        assert_eq!(finished(store, "cleanup").await.len(), 1);
        let_workers_look(store).await;
        assert_eq!(probe.total(), 2);
    }
    assert!(
        open(&site, "billing")
            .await
            .remove("cleanup")
            .await
            .unwrap()
    );
    let jobs = if site.is_sqlite() { "_jobs" } else { ".jobs" };
    for (namespace, expected) in [("billing", 0), ("tickwheel_2", 1), ("tickwheel", 1)] {
        let count = format!("SELECT count(*) FROM {namespace}{jobs}");
        assert_eq!(site.number(&count).await, expected);
    }
}

async fn a_namespace_that_is_no_plain_identifier_is_refused(site: Site) {
    let long = "n".repeat(64);
    for name in [
        "", "2b", "a-b", "a.b", "a b", "a\"; --", "é", "pg_a", "sqlite", &long,
    ] {
        let error = Store::builder().namespace(name).open(&site.url).await;
        let error = error.unwrap_err();
        assert!(
            error.is_invalid() && error.to_string().contains("namespace"),
            "{error}"
        );
    }
    assert!(!site.folder().join("jobs.db").exists());
}

async fn opening_without_migrating_changes_nothing(site: Site) {
    let refusal = async || {
        let error = Store::builder().migrate(false).open(&site.url).await;
        let error = error.unwrap_err();
        assert!(error.is_not_set_up(), "{error}");
        error.to_string()
    };
    refusal().await;
    assert!(!site.folder().join("jobs.db").exists());
    site.sql("CREATE TABLE mine (id text)").await;
    assert!(refusal().await.contains("no job store"));
    site.sql(site.version_1()).await;
    assert!(refusal().await.contains("version 1"));
    let version = site.number("SELECT version FROM tickwheel.version").await;
    assert_eq!(version, 1);

    site.open().await;
    let store = Store::builder().migrate(false).open(&site.url).await;
    assert_eq!(store.unwrap().list(None, 99).await.unwrap().len(), 8);
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs a server: run scripts/with-postgres"]
async fn postgres_notifies_on_the_namespaces_own_channel() {
    let site = Site::postgres().await;
    let listener = tickwheel::store::sqlx::postgres::PgListener::connect(&site.url).await;
    let mut listener = listener.unwrap();
    listener.listen_all(["tickwheel", "order"]).await.unwrap();
    open(&site, "order").await.upsert(due("a")).await.unwrap();
    assert_eq!(listener.recv().await.unwrap().channel(), "order");
}
