//! What the `metrics` feature reports. The recorder is the process's, so this is one test.

#![cfg(feature = "metrics")]

use std::time::{Duration, Instant};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tickwheel::{Permanent, Schedule, Scheduler, Snooze};

const HOUR: Duration = Duration::from_secs(3600);

struct Metrics(PrometheusHandle);

impl Metrics {
    fn get(&self, series: &str) -> Option<f64> {
        let (text, prefix) = (self.0.render(), format!("tickwheel_{series} "));
        let value = text.lines().find_map(|line| line.strip_prefix(&prefix))?;
        Some(value.parse().unwrap())
    }

    async fn reach(&self, series: &str, value: f64) {
        let give_up = Instant::now() + Duration::from_secs(60);
        while self.get(series) != Some(value) {
            assert!(
                Instant::now() < give_up,
                "no {series} {value} in:\n{}",
                self.0.render()
            );
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn reach_attempts(&self, handler: &str, outcome: &str, count: f64) {
        let series = format!(r#"attempts_total{{handler="{handler}",outcome="{outcome}"}}"#);
        self.reach(&series, count).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn jobs_report_to_a_recorder_that_is_installed_late() {
    let scheduler = Scheduler::new(64);
    scheduler.spawn(async {}).await.unwrap();
    let metrics = Metrics(PrometheusBuilder::new().install_recorder().unwrap());

    times_are_measured(&scheduler, &metrics).await;
    nothing_is_lost_under_load(&scheduler, &metrics).await;
    outcomes_and_skips_are_counted(&scheduler, &metrics).await;
    gauges_sum_over_schedulers(&scheduler, &metrics).await;
    #[cfg(feature = "sqlite")]
    stored_jobs_are_labelled_by_handler(&scheduler, &metrics).await;
    assert!(!metrics.0.render().contains("secret"));
}

async fn times_are_measured(scheduler: &Scheduler, metrics: &Metrics) {
    let job = scheduler.job(Schedule::once(std::time::SystemTime::now() - HOUR));
    let job = job.spawn(|| tokio::time::sleep(Duration::from_millis(100)));
    job.finished().await;
    let sum = |name| metrics.get(&format!(r#"attempt_{name}_seconds_sum{{handler=""}}"#));
    assert!((0.1..60.0).contains(&sum("duration").unwrap()));
    assert!((3599.0..3660.0).contains(&sum("lateness").unwrap()));
}

async fn nothing_is_lost_under_load(scheduler: &Scheduler, metrics: &Metrics) {
    let jobs = Vec::from_iter((0..20_000).map(|_| scheduler.spawn(tokio::task::yield_now())));
    for job in jobs {
        job.await.unwrap();
    }
    metrics.reach_attempts("", "succeeded", 20_001.0).await;
    metrics
        .reach(r#"attempt_duration_seconds_count{handler=""}"#, 20_001.0)
        .await;
}

async fn outcomes_and_skips_are_counted(scheduler: &Scheduler, metrics: &Metrics) {
    let now = || {
        scheduler
            .job(Schedule::after(Duration::ZERO))
            .group("secret")
    };
    now().spawn(|| async { Err::<(), _>(Permanent::new("secret")) });
    now().spawn(|| async { panic!("on purpose") });
    now()
        .timeout(Duration::ZERO)
        .spawn(std::future::pending::<()>);
    let snoozing = now()
        .name("secret")
        .spawn(|| async { Err::<(), _>(Snooze::new(HOUR)) });
    for outcome in ["failed", "panicked", "timed_out", "snoozed"] {
        metrics.reach_attempts("", outcome, 1.0).await;
    }
    snoozing.cancel();

    let start = std::time::SystemTime::now() - 3 * HOUR;
    let late = scheduler.job(Schedule::every(HOUR)).start_at(start);
    late.times(1).spawn(|| async {}).finished().await;
    metrics
        .reach(r#"skipped_slots_total{handler=""}"#, 3.0)
        .await;
}

async fn gauges_sum_over_schedulers(scheduler: &Scheduler, metrics: &Metrics) {
    let other = Scheduler::new(1);
    let later = scheduler.spawn_after(HOUR, async {});
    other.spawn_after(HOUR, async {});
    for _ in 0..4 {
        other.spawn(std::future::pending::<()>());
    }
    for (state, jobs) in [("waiting", 2.0), ("queued", 3.0), ("running", 1.0)] {
        metrics
            .reach(&format!(r#"jobs{{state="{state}"}}"#), jobs)
            .await;
    }
    later.abort();
    other.shutdown_timeout(Duration::ZERO).await;
    metrics.reach(r#"jobs{state="waiting"}"#, 0.0).await;
    metrics.reach_attempts("", "aborted", 1.0).await;
}

#[cfg(feature = "sqlite")]
async fn stored_jobs_are_labelled_by_handler(scheduler: &Scheduler, metrics: &Metrics) {
    use tickwheel::store::{Store, StoredJob};

    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}", folder.path().join("jobs.db").display());
    let store = Store::open(&url).await.unwrap();
    let start = std::time::SystemTime::now() - 2 * HOUR;
    let jobs = [
        StoredJob::new("secret/1", "mail", Schedule::every(HOUR)).start_at(start),
        StoredJob::new("secret/2", "orphan", Schedule::once(start)),
    ];
    store.upsert_many(jobs).await.unwrap();
    let fail = async |(): (), _| Err::<(), _>("secret");
    let worker = store
        .worker(scheduler)
        .handler_fn("mail", fail)
        .start()
        .await
        .unwrap();

    metrics.reach_attempts("mail", "failed", 1.0).await;
    metrics
        .reach(r#"skipped_slots_total{handler="mail"}"#, 2.0)
        .await;
    metrics.reach(r#"workers{health="healthy"}"#, 1.0).await;
    metrics
        .reach(r#"stored_jobs{handler="orphan",state="due"}"#, 1.0)
        .await;
    let wait = r#"stored_oldest_wait_seconds{handler="orphan"}"#;
    assert!((7200.0..7300.0).contains(&metrics.get(wait).unwrap()));

    store.remove("secret/2").await.unwrap();
    metrics.reach(wait, 0.0).await;
    metrics
        .reach(r#"stored_jobs{handler="mail",state="failed"}"#, 1.0)
        .await;

    let pool = tickwheel::store::sqlx::SqlitePool::connect(&url)
        .await
        .unwrap();
    let breaks = tickwheel::store::sqlx::raw_sql("DROP TABLE tickwheel_queue");
    breaks.execute(&pool).await.unwrap();
    metrics.reach(r#"workers{health="unhealthy"}"#, 1.0).await;
    worker.shutdown().await;
    metrics.reach(r#"workers{health="unhealthy"}"#, 0.0).await;
}
