//! URLs, the application's own pool, and versions of the schema.

use futures::future::join_all;
use serde_json::json;
use tickwheel::jiff::Timestamp;
use tickwheel::store::{Store, sqlx};
use tickwheel::{Cron, Dialect, Missed, Outcome, Retry, Schedule, State};

use crate::support::*;

on_both!(
    several_processes_open_a_new_database_at_once,
    a_newer_schema_is_refused_untouched,
    the_applications_pool_is_left_as_it_was,
    version_1_opens_whole,
);

async fn several_processes_open_a_new_database_at_once(site: Site) {
    let open = |n: u32| {
        let site = site.clone();
        tokio::spawn(async move { site.open().await.upsert(due(&n.to_string())).await })
    };
    for result in join_all((0..8).map(open)).await {
        result.unwrap().unwrap();
    }
    let store = Store::open(format!("\u{feff} {}\r\n", site.url))
        .await
        .unwrap();
    assert_eq!(store.list(None, 99).await.unwrap().len(), 8);
}

pub async fn a_newer_schema_is_refused_untouched(site: Site) {
    site.sql(site.version_1()).await;
    site.sql("UPDATE tickwheel.version SET version = 99").await;
    let file = || std::fs::read(site.folder().join("jobs.db")).ok();
    let before = file();
    let error = Store::open(&site.url).await.unwrap_err();
    assert!(
        error.is_newer_schema() && error.to_string().contains("99"),
        "{error}"
    );
    assert!(file() == before);
    assert_eq!(
        site.number("SELECT version FROM tickwheel.version").await,
        99
    );
}

async fn the_applications_pool_is_left_as_it_was(site: Site) {
    macro_rules! check {
        ($from:ident, $set:expr, $show:expr) => {{
            site.sql("CREATE TABLE jobs (mine text)").await;
            let pool = sqlx::pool::PoolOptions::new().max_connections(1);
            let pool = pool.connect_lazy(&site.url).unwrap();
            let store = Store::$from(pool.clone());
            sqlx::raw_sql($set).execute(&pool).await.unwrap();
            let store = store.await.unwrap();
            Probe::new().start(&store).await;
            let_workers_look(&store).await;
            let is_off: bool = sqlx::query_scalar($show).fetch_one(&pool).await.unwrap();
            assert!(is_off);
            assert_eq!(site.number("SELECT count(*) FROM jobs").await, 0);
        }};
    }
    #[cfg(feature = "sqlite")]
    if site.is_sqlite() {
        let show = "SELECT synchronous = 0 FROM pragma_synchronous";
        check!(from_sqlite, "PRAGMA synchronous = OFF", show);
    }
    #[cfg(feature = "postgres")]
    if !site.is_sqlite() {
        let show = "SELECT current_setting('synchronous_commit') = 'off'";
        check!(from_postgres, "SET synchronous_commit = off", show);
    }
}

/// The fixtures never change. Every later release must pass this test as it stands.
async fn version_1_opens_whole(site: Site) {
    site.sql(site.version_1()).await;
    let store = site.open().await;
    let at = |text: &str| format!("{text}Z").parse::<Timestamp>().unwrap();
    let (past, future) = (at("2025-01-01T00:00"), at("2100-01-01T00:00"));
    let summary = async || {
        let jobs = store.list(None, 99).await.unwrap().into_iter();
        Vec::from_iter(jobs.map(|job| (job.name, job.state, job.next_run, job.runs)))
    };
    let expected = [
        ("celery", State::Idle, Some(at("2100-08-13T04:00")), 0),
        ("crashed", State::Queued, Some(past), 1),
        ("delay", State::Idle, Some(future), 0),
        ("disabled", State::Paused, None, 0),
        ("done", State::Finished, None, 1),
        ("options", State::Idle, Some(at("2100-01-01T08:30")), 0),
        ("overdue", State::Queued, Some(past), 0),
        ("seconds", State::Idle, Some(at("2100-01-01T10:00:05")), 0),
    ];
    let expected = expected.map(|(name, state, next, runs)| (name.to_owned(), state, next, runs));
    assert_eq!(summary().await, expected);
    assert_eq!(
        status(&store, "options").await.args,
        json!({"customer": "Zoë"})
    );

    let history = store.runs("done", 9).await.unwrap().into_iter();
    let history = history.map(|run| (run.attempt, run.slot, run.outcome, run.value));
    let attempts = [
        (5, past, Outcome::Succeeded, Some(json!({"sent": 3}))),
        (4, past, Outcome::Aborted, None),
        (3, past, Outcome::TimedOut, None),
        (2, past, Outcome::Panicked("worse".into()), None),
        (1, past, Outcome::Failed("no luck".into()), None),
    ];
    assert_eq!(Vec::from_iter(history), attempts);

    // Declaring the same jobs again must change no row.
    let cron = |dialect, text| Cron::parse_with(dialect, text).unwrap();
    let options = job(
        "options",
        cron(Dialect::Standard, "TZ=Europe/Berlin 30 9 * * *"),
    )
    .args(json!({"customer": "Zoë"}))
    .times(7)
    .until(at("2101-01-01T00:00"))
    .jitter(ms(0))
    .missed(Missed::SkipAfter(HOUR))
    .timeout(ms(90_000))
    .retry(Retry::exponential(ms(500)).attempts(4).max_delay(HOUR));
    for job in [
        options,
        job("celery", cron(Dialect::Celery, "0 4 13 * FRI")),
        job("seconds", cron(Dialect::SecondsFirst, "5 0 10 * *")),
        job("delay", Schedule::fixed_delay(HOUR)).missed(Missed::RunAll),
        job("disabled", Schedule::every(DAY)),
    ] {
        store.upsert(job.start_at(future)).await.unwrap();
    }
    assert_eq!(
        site.number("SELECT count(*) FROM tickwheel.jobs WHERE revision <> 1")
            .await,
        0
    );

    let probe = Probe::new();
    probe.start(&store).await;
    assert_eq!(
        probe.first_run("overdue").await.slot(),
        past.try_into().unwrap()
    );
    let repeated = probe.first_run("crashed").await;
    assert_eq!((repeated.number(), repeated.attempt()), (1, 2));
    assert_eq!(
        repeated.idempotency_key(),
        "0000000000000002-1816687ec0570000-1"
    );
}

#[tokio::test]
async fn a_wrong_url_names_its_fault_and_no_password() {
    logs();
    let closed = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut urls = vec![
        ("jobs.db".to_owned(), "must start with"),
        (
            format!("mysql://me:hunter2@{closed}/app"),
            "must start with",
        ),
    ];
    if cfg!(feature = "sqlite") {
        urls.push(("sqlite://".into(), "names no file"));
        urls.push(("sqlite://no/such/folder/jobs.db".into(), "does not exist"));
        urls.push(("sqlite://jobs.db?mode=odd".into(), "mode"));
    } else {
        urls.push(("sqlite://jobs.db".into(), "`sqlite` feature"));
    }
    if cfg!(feature = "postgres") {
        urls.push((format!("postgres://me:hunter2@{closed}/app"), "refused"));
        urls.push((
            format!("postgres://me@{closed}/app?sslpassword=hunter2"),
            "refused",
        ));
        for password in ["a?hunter2=b", "a?hunter2&b", "a?hunter2=b&c=d"] {
            urls.push((format!("postgres://me:{password}@{closed}/app"), "%3F"));
        }
        for mark in ['/', '?', '#'] {
            urls.push((
                format!("postgres://localhost:1{mark}hunter2@{closed}/app"),
                "%2F",
            ));
        }
    } else {
        urls.push((
            format!("postgres://me:hunter2@{closed}"),
            "`postgres` feature",
        ));
    }
    for (url, reason) in urls {
        let error = Store::open(&url).await.unwrap_err();
        assert!(error.to_string().contains(reason), "{url}: {error}");
        assert!(
            !format!("{error} {error:?} {}", logs()).contains("hunter2"),
            "{url}"
        );
    }
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn sqlite_works_in_memory() {
    let store = Store::open("sqlite::memory:").await.unwrap();
    Probe::new().start(&store).await;
    store.upsert(due("a")).await.unwrap();
    assert_eq!(finished(&store, "a").await.len(), 1);
    assert_eq!(format!("{store:?}"), r#"Store { database: "SQLite", .. }"#);
}

#[cfg(all(feature = "sqlite", feature = "serde"))]
#[tokio::test]
async fn statuses_and_records_serialize() {
    let site = Site::sqlite();
    site.sql(site.version_1()).await;
    let store = site.open().await;
    let delay = json!(status(&store, "delay").await);
    assert_eq!(
        (&delay["state"], &delay["next_run"]),
        (&json!("idle"), &json!("2100-01-01T00:00:00Z"))
    );
    assert_eq!(
        json!(store.runs("done", 3).await.unwrap())[2]["outcome"],
        "timed_out"
    );
}
