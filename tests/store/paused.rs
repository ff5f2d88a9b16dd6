//! Stored jobs on paused time.

use std::time::Duration;

use tickwheel::jiff::Timestamp;
use tickwheel::store::{HandlerError, Store};
use tickwheel::{Outcome, Retry, Run, Schedule, Scheduler};
use tokio::time::{Instant, sleep};

use crate::support::*;

on_both!(
    a_month_of_a_daily_job_with_retries,
    a_debounce_and_a_throttle,
    finished_returns_at_the_very_time,
    a_step_of_the_clock_is_followed,
    an_edit_through_another_store_is_noticed,
    a_jump_during_a_call_is_no_timeout,
);

const MINUTE: Duration = Duration::from_secs(60);

fn at(text: &str) -> Timestamp {
    format!("{text}Z").parse().unwrap()
}

async fn start(store: &Store) -> (Scheduler, Probe) {
    let (scheduler, probe) = (Scheduler::new(4), Probe::new());
    probe.on(store, &scheduler).start().await.unwrap();
    (scheduler, probe)
}

#[cfg(feature = "sqlite")]
#[tokio::test(start_paused = true)]
async fn sqlite_needs_no_set_up_for_a_trial_reminder() {
    let site = Site::sqlite();
    for url in ["sqlite::memory:", &site.url] {
        let store = Store::open(url).await.unwrap();
        let (scheduler, probe) = start(&store).await;
        let reminder = job("trial", Schedule::after(14 * DAY));
        store.upsert(reminder).await.unwrap();
        sleep(14 * DAY - ms(2)).await;
        scheduler.idle().await;
        assert_eq!(probe.total(), 0);
        sleep(ms(3)).await;
        scheduler.idle().await;
        assert_eq!(store.runs("trial", 9).await.unwrap().len(), 1);
    }
}

async fn a_month_of_a_daily_job_with_retries(site: Site) {
    paused(site, async |store, _| {
        let scheduler = Scheduler::new(4);
        let third_time = |(), run: Run| async move {
            (run.attempt() == 3)
                .then_some(())
                .ok_or(HandlerError::from("no"))
        };
        let worker = store.worker(&scheduler).handler("work", third_time);
        worker.start().await.unwrap();
        let daily = job("a", Schedule::cron("0 4 * * *").unwrap());
        let daily = daily.retry(Retry::exponential(MINUTE).attempts(3));
        store.declare("set", [daily]).await.unwrap();
        sleep(31 * DAY).await;
        let history = store.runs("a", 999).await.unwrap();
        assert_eq!(history.len(), 93);
        for (day, attempts) in (0..).zip(history.rchunks(3)) {
            let slot = at("2040-01-01T04:00") + day * DAY;
            assert_eq!((attempts[2].slot, attempts[2].started_at), (slot, slot));
            assert_eq!(attempts[0].outcome, Outcome::Succeeded);
            assert!(attempts[0].started_at <= slot + 4 * MINUTE);
        }
    })
    .await;
}

async fn a_debounce_and_a_throttle(site: Site) {
    paused(site, async |store, _| {
        let (scheduler, probe) = start(&store).await;
        let soon = |name| job(name, Schedule::after(5 * MINUTE));
        for _ in 0..10 {
            store.upsert(soon("debounce")).await.unwrap();
            store.insert(soon("once")).await.unwrap();
            sleep(2 * MINUTE).await;
        }
        sleep(HOUR).await;
        for (name, time) in [("debounce", "00:23"), ("once", "00:05")] {
            let starts = store.runs(name, 9).await.unwrap().into_iter();
            let starts = Vec::from_iter(starts.map(|run| run.started_at));
            assert_eq!(starts, [at(&format!("2040-01-01T{time}"))]);
        }
        // No time passes here, and still each upsert makes a run.
        for runs in 1..=3 {
            let at_once = job("now", Schedule::after(Duration::ZERO));
            store.upsert(at_once).await.unwrap();
            scheduler.idle().await;
            assert_eq!(probe.runs("now").len(), runs);
        }
    })
    .await;
}

async fn finished_returns_at_the_very_time(site: Site) {
    paused(site, async |store, _| {
        let slow = |(), _| async {
            sleep(10 * MINUTE).await;
            Ok("done")
        };
        let worker = store.worker(&Scheduler::new(1)).handler("work", slow);
        worker.start().await.unwrap();
        let began = Instant::now();
        store.upsert(job("a", Schedule::after(DAY))).await.unwrap();
        let record = store.finished("a").await.unwrap().unwrap();
        assert_eq!(record.value.unwrap(), "done");
        assert_eq!(began.elapsed().as_secs(), (DAY + 10 * MINUTE).as_secs());
    })
    .await;
}

async fn a_step_of_the_clock_is_followed(site: Site) {
    paused(site, async |store, clock| {
        let (scheduler, probe) = start(&store).await;
        let midnights = job("a", Schedule::cron("@midnight").unwrap());
        store.upsert(midnights).await.unwrap();
        scheduler.idle().await;
        clock.set(at("2040-01-04T08:00"));
        scheduler.idle().await;
        assert_eq!((probe.total(), status(&store, "a").await.skipped), (1, 2));
    })
    .await;
}

async fn an_edit_through_another_store_is_noticed(site: Site) {
    let url = site.url.clone();
    paused(site, async move |store, clock| {
        let (_scheduler, probe) = start(&store).await;
        sleep(100 * DAY).await;
        let other = Store::builder().wall_clock(clock).open(url).await.unwrap();
        other.upsert(job("a", Schedule::after(HOUR))).await.unwrap();
        sleep(HOUR + ms(1000)).await;
        assert_eq!(probe.total(), 1);
    })
    .await;
}

async fn a_jump_during_a_call_is_no_timeout(site: Site) {
    paused(site, async |store, _| {
        let jump = async {
            for _ in 0..50 {
                tokio::time::advance(DAY).await;
            }
        };
        let calls = async { tokio::try_join!(store.upsert(due("a")), store.get("b")) };
        assert_eq!(tokio::join!(calls, jump).0.unwrap(), ((), None));
    })
    .await;
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn time_can_be_paused_after_the_worker_has_started() {
    let store = Store::open("sqlite::memory:").await.unwrap();
    let (_scheduler, probe) = start(&store).await;
    let reminder = job("trial", Schedule::after(14 * DAY));
    store.upsert(reminder).await.unwrap();
    tokio::time::pause();
    sleep(14 * DAY + MINUTE).await;
    assert_eq!(probe.total(), 1);
}
