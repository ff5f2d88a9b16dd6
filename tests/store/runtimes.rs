//! Runtimes and schedulers as applications and their tests set them up.

use tickwheel::jiff::tz::TimeZone;
use tickwheel::{Outcome, Schedule, Scheduler};
use tokio::runtime::Builder;

use crate::support::*;

on_both!(
    a_scheduler_with_no_limit_runs_job_after_job,
    a_test_on_paused_time_can_use_the_store,
    a_scheduler_in_another_zone_warns_of_a_cron_in_utc,
);

async fn a_scheduler_with_no_limit_runs_job_after_job(site: Site) {
    let (store, scheduler) = (site.open().await, Scheduler::builder().build());
    Probe::new().on(&store, &scheduler).start().await.unwrap();
    let often = job("a", Schedule::every(ms(10))).times(5);
    store.upsert(often).await.unwrap();
    assert_eq!(finished(&store, "a").await.len(), 5);
}

async fn a_test_on_paused_time_can_use_the_store(site: Site) {
    let test = async move {
        let store = site.open().await;
        let worker = store.worker(&Scheduler::new(4));
        // Many leases long.
        let worker = worker.handler("work", |(), _| async {
            tokio::time::sleep(ms(120_000)).await;
            Ok(())
        });
        let worker = worker.start().await.unwrap();
        store.upsert(due("a")).await.unwrap();
        tokio::time::sleep(ms(125_000)).await;
        let history = store.runs("a", 9).await.unwrap().into_iter();
        let outcomes = Vec::from_iter(history.map(|run| run.outcome));
        assert_eq!(outcomes, [Outcome::Succeeded]);
        worker.shutdown().await;
    };
    let paused = || {
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_all().start_paused(true).build().unwrap();
        runtime.block_on(test);
    };
    tokio::task::spawn_blocking(paused).await.unwrap();
}

async fn a_scheduler_in_another_zone_warns_of_a_cron_in_utc(site: Site) {
    logs();
    let (store, berlin) = (site.open().await, TimeZone::get("Europe/Berlin").unwrap());
    let scheduler = Scheduler::builder().time_zone(berlin).build();
    Probe::new().on(&store, &scheduler).start().await.unwrap();
    let mut warnings = Vec::new();
    for zone in ["TZ=Etc/UTC ", "TZ=Asia/Tokyo ", "", ""] {
        let name = format!("zoned-{:x}", fastrand::u64(..));
        let cron = Schedule::cron(&format!("{zone}* * * * * *")).unwrap();
        store.upsert(job(&name, cron).times(1)).await.unwrap();
        finished(&store, &name).await;
        warnings.push(logs().matches(&name).count());
    }
    assert_eq!(warnings, [0, 0, 1, 0]);
}
