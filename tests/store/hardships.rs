//! What a worker has to live through: silence, locks, big rows, bad code and a wrong clock.

use std::time::Duration;

use tickwheel::{Outcome, Run, Schedule, Scheduler, State};
use tokio::time::sleep;

use crate::support::*;

on_both!(
    a_step_of_the_clock_takes_no_run_from_a_worker,
    panics_in_decoding_and_dropping_arguments_harm_no_worker,
    health_shows_an_outage_and_the_end,
    an_abort_reaches_another_worker_even_after_a_remove,
    a_run_that_obeys_a_shutdown_is_handed_back,
    idle_waits_for_due_jobs_and_their_results,
    long_arguments_can_be_read_with_plain_sql,
);

async fn a_step_of_the_clock_takes_no_run_from_a_worker(site: Site) {
    paused(site, async |store, clock| {
        let timeline = Timeline::default();
        for _ in 0..2 {
            timeline.start(&store, &Scheduler::new(4), &["work"]).await;
        }
        let long = job("a", Schedule::after(Duration::ZERO)).args(100_000);
        store.upsert(long).await.unwrap();
        for step in [ms(31_000), DAY] {
            sleep(ms(20_050)).await;
            clock.set(clock.now() + step);
        }
        sleep(ms(100_000)).await;
        assert_eq!(
            (finished(&store, "a").await.len(), timeline.all().len()),
            (1, 1)
        );
    })
    .await;
}

async fn panics_in_decoding_and_dropping_arguments_harm_no_worker(site: Site) {
    #[derive(serde::Deserialize)]
    #[serde(from = "String")]
    struct Touchy(String);
    impl From<String> for Touchy {
        fn from(text: String) -> Touchy {
            assert_ne!(text, "decode");
            Touchy(text)
        }
    }
    impl Drop for Touchy {
        fn drop(&mut self) {
            assert_ne!(self.0, "drop");
        }
    }
    let store = site.open().await;
    // Its slot is skipped, so that the worker itself drops the arguments.
    let stale =
        job("skipped", Schedule::once(now() - HOUR)).missed(tickwheel::Missed::SkipAfter(ms(10)));
    let jobs = [
        stale.args("drop"),
        due("decode").args("decode"),
        due("drop").args("drop"),
    ];
    store.upsert_many(jobs).await.unwrap();
    let worker = store.worker(&Scheduler::new(1));
    let worker = worker.handler("work", |args: Touchy, _| async move {
        drop(args);
        Ok(())
    });
    let worker = worker.start().await.unwrap();
    assert!(matches!(
        finished(&store, "drop").await[0].outcome,
        Outcome::Panicked(_)
    ));
    assert_eq!(finished(&store, "skipped").await, []);
    store.upsert(due("fine").args("fine")).await.unwrap();
    assert_eq!(
        finished(&store, "fine").await[0].outcome,
        Outcome::Succeeded
    );
    assert!(
        status(&store, "decode")
            .await
            .problem
            .unwrap()
            .contains("panicked")
    );
    assert!(worker.health().is_healthy());
}

async fn health_shows_an_outage_and_the_end(site: Site) {
    let ((store, flaky), probe) = (Flaky::open(&site).await, Probe::new());
    let worker = probe.start(&store).await;
    store.upsert(due("a").args(true)).await.unwrap();
    until(async || probe.total() == 1 && worker.health().claims == 1).await;
    assert!(worker.health().is_healthy());

    flaky.set_down(true);
    probe.open_gate();
    until(async || worker.health().error.is_some()).await;
    assert!(worker.health().is_running && !worker.health().is_healthy());
    flaky.set_down(false);
    until(async || worker.health().is_healthy()).await;
    worker.shutdown().await;
    let health = worker.health();
    assert_eq!(
        (health.is_running, health.error, health.claims),
        (false, None, 0)
    );
}

async fn an_abort_reaches_another_worker_even_after_a_remove(site: Site) {
    let (store, scheduler, probe) = (site.open().await, Scheduler::new(4), Probe::new());
    probe
        .on(&site.open().await, &scheduler)
        .start()
        .await
        .unwrap();
    store
        .upsert_many([due("kept").args(true), due("removed").args(true)])
        .await
        .unwrap();
    until(async || probe.total() == 2).await;
    store.remove("removed").await.unwrap();
    probe.first_run("removed").await.stopping().await;
    assert!(store.abort("kept").await.unwrap() && store.abort("removed").await.unwrap());
    until(async || site.number("SELECT count(lease) FROM tickwheel.jobs").await == 0).await;
    assert_eq!(finished(&store, "kept").await[0].outcome, Outcome::Aborted);
    assert_eq!((scheduler.stats().aborted, probe.total()), (2, 2));
}

async fn a_run_that_obeys_a_shutdown_is_handed_back(site: Site) {
    let store = site.open().await;
    store.upsert(due("a")).await.unwrap();
    let scheduler = Scheduler::new(1);
    let worker = store
        .worker(&scheduler)
        .lease(HOUR)
        .handler("work", |(), run: Run| async move {
            run.stopping().await;
            Err::<(), _>("stopped".into())
        });
    let worker = worker.start().await.unwrap();
    until(async || scheduler.stats().running == 1).await;
    worker.shutdown().await;
    let job = status(&store, "a").await;
    assert_eq!((job.state, job.failures), (State::Queued, 0));
    Probe::new().start(&store).await;
    let last = finished(&store, "a").await.pop().unwrap();
    assert_eq!((last.number, last.outcome), (1, Outcome::Succeeded));
}

async fn idle_waits_for_due_jobs_and_their_results(site: Site) {
    let (store, scheduler) = (site.open().await, Scheduler::new(2));
    Probe::new()
        .on(&site.open().await, &scheduler)
        .start()
        .await
        .unwrap();
    let due = (0..40).map(|n| due(&format!("{n}")).priority(n % 2));
    store
        .upsert_many(due.chain([job("later", Schedule::every(DAY))]))
        .await
        .unwrap();
    scheduler.idle().await;
    assert_eq!(
        store.select().state(State::Finished).count().await.unwrap(),
        40
    );
}

async fn long_arguments_can_be_read_with_plain_sql(site: Site) {
    let (store, daily) = (site.open().await, job("a", Schedule::every(DAY)));
    for length in [5000, 10, 9000, 7000] {
        store
            .upsert(daily.clone().args("x".repeat(length)))
            .await
            .unwrap();
        store.run_now("a").await.unwrap();
        let sql = "SELECT CAST(length(args) AS bigint) FROM tickwheel.jobs";
        assert_eq!(site.number(sql).await, length as i64 + 2);
    }
    store.remove("a").await.unwrap();
    assert_eq!(
        site.number("SELECT count(*) FROM tickwheel.definitions")
            .await,
        0
    );
}

#[cfg(feature = "sqlite")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sqlite_drains_big_rows_with_a_small_log_and_lets_others_write() {
    let (site, jobs) = (Site::sqlite(), size(96, 6000));
    let (store, args) = (site.open().await, "x".repeat((1 << 20) - 2));
    store.upsert(due("0").args(&args)).await.unwrap();
    // Copying with SQL is far quicker than making the JSON in a debug build.
    for n in 1..jobs {
        store.upsert(due(&format!("{n}"))).await.unwrap();
        site.sql(&format!(
            "UPDATE tickwheel.definitions
             SET args = (SELECT args FROM tickwheel.definitions WHERE name = '0') WHERE name = '{n}'"
        ))
        .await;
    }
    site.sql("PRAGMA wal_checkpoint(TRUNCATE)").await;

    // All of them end together.
    let together = std::sync::Arc::new(tokio::sync::Barrier::new(jobs));
    let worker = store.worker(&Scheduler::new(jobs));
    let worker = worker.handler("work", move |_: serde::de::IgnoredAny, _| {
        let together = together.clone();
        async move { Ok(together.wait().await.is_leader()) }
    });
    worker.start().await.unwrap();
    let (other, log) = (site.open().await, site.folder().join("jobs.db-wal"));
    while store.select().state(State::Finished).count().await.unwrap() < jobs as u64 {
        other
            .upsert(job("other", Schedule::after(DAY)))
            .await
            .unwrap();
        sleep(ms(50)).await;
    }
    // The file never shrinks, so this is its peak.
    assert!(std::fs::metadata(log).unwrap().len() < 32 << 20);
    assert_eq!(
        site.number("SELECT count(*) FROM tickwheel.runs").await,
        jobs as i64
    );
}

#[cfg(feature = "postgres")]
mod postgres {
    use std::time::Instant;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs a server: run scripts/with-postgres"]
    async fn a_busy_worker_comes_back_from_silent_failovers_with_no_run_repeated() {
        let site = Site::postgres().await;
        let (store, relay, probe) = (site.open().await, Relay::start(&site).await, Probe::new());
        let busy = (0..20).map(|n| job(&format!("{n}"), Schedule::every(ms(20))));
        store
            .upsert_many(busy.chain([due("long").args(true)]))
            .await
            .unwrap();
        let worker = probe
            .start(&tickwheel::store::Store::open(&relay.url).await.unwrap())
            .await;
        let runs_on = async || {
            // Claims that were made before may yet start.
            let target = probe.total() + 60;
            until(async || probe.total() > target).await;
        };
        for _ in 0..size(3, 20) {
            runs_on().await;
            relay.silence();
            let silenced = Instant::now();
            runs_on().await;
            assert!(silenced.elapsed() < ms(10_000), "a third of the lease");
        }
        probe.open_gate();
        worker.shutdown().await;
        let repeats =
            "SELECT count(*) FROM tickwheel.runs WHERE attempt > 1 OR outcome <> 'succeeded'";
        assert_eq!(site.number(repeats).await, 0);
        assert_eq!(
            site.number("SELECT count(*) FROM tickwheel.runs").await,
            probe.total() as i64
        );
        assert_eq!(
            site.number("SELECT count(lease) FROM tickwheel.jobs").await,
            0
        );
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs a server: run scripts/with-postgres"]
    async fn a_locked_row_delays_only_its_own_job() {
        let site = Site::postgres().await;
        let (store, probe) = (site.open().await, Probe::new());
        // Enough for their results to be written as a large batch.
        store
            .upsert_many((0..400).map(|n| due(&format!("{n}")).args(true)))
            .await
            .unwrap();
        store
            .upsert(job("grouped", Schedule::after(DAY)).group("g"))
            .await
            .unwrap();
        let worker = probe
            .on(&store, &Scheduler::new(500))
            .start()
            .await
            .unwrap();
        until(async || probe.total() == 400).await;
        store.pause_group("g").await.unwrap();
        store.run_now("grouped").await.unwrap();

        let others_go_on = async {
            probe.open_gate();
            store.resume_group("g").await.unwrap();
            store.upsert(due("next").group("g")).await.unwrap();
            let done = store.select().state(State::Finished);
            until(async || done.count().await.unwrap() == 400).await;
            assert_eq!(status(&store, "200").await.state, State::Running);
            assert!(probe.runs("grouped").is_empty() && worker.health().is_healthy());
        };
        site.lock_job("200", site.lock_job("grouped", others_go_on))
            .await;
        assert_eq!(finished(&store, "200").await.len(), 1);
        probe.first_run("grouped").await;
        assert_eq!(probe.total(), 402);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs a server: run scripts/with-postgres"]
    async fn a_locked_row_costs_no_run_its_lease() {
        let site = Site::postgres().await;
        let (store, probe) = (site.open().await, Probe::new());
        store
            .upsert_many(["locked", "other"].map(|name| due(name).args(true)))
            .await
            .unwrap();
        probe
            .on(&store, &Scheduler::new(4))
            .lease(LEASE)
            .start()
            .await
            .unwrap();
        until(async || probe.total() == 2).await;
        site.lock_job("locked", sleep(2 * LEASE)).await;
        probe.open_gate();
        assert_eq!(finished(&store, "other").await.len(), 1);
        assert_eq!(
            (finished(&store, "locked").await.len(), probe.total()),
            (1, 2)
        );
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs a server: run scripts/with-postgres"]
    async fn a_runtime_with_no_io_driver_fails_the_start() {
        let site = Site::postgres().await;
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_time().build().unwrap();
        let scheduler = runtime.spawn(async { Scheduler::new(1) }).await.unwrap();
        let error = Probe::new()
            .on(&site.open().await, &scheduler)
            .start()
            .await
            .unwrap_err();
        runtime.shutdown_background();
        assert!(error.to_string().contains("enable_io"), "{error}");
    }
}
