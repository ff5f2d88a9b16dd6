//! Spans, calendars and delays on a scheduler, on paused time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tickwheel::jiff::{Timestamp, ZonedDateTime};
use tickwheel::{JobBuilder, Missed, Schedule, ScheduleHandle, Scheduler, WallClock};
use tokio::time::sleep;

const DAY: Duration = Duration::from_secs(86_400);

/// A scheduler in a zone, and the slots of its runs.
struct Scene {
    scheduler: Scheduler,
    clock: WallClock,
    start: ZonedDateTime,
    slots: Arc<Mutex<Vec<Timestamp>>>,
}

impl Scene {
    fn at(start: &str) -> Scene {
        let start: ZonedDateTime = start.parse().unwrap();
        let clock = WallClock::starting_at(&start);
        let builder = Scheduler::builder().time_zone(start.time_zone().clone());
        Scene {
            scheduler: builder.wall_clock(clock.clone()).build(),
            clock,
            start,
            slots: Arc::default(),
        }
    }

    fn spawn(&self, text: &str, options: fn(JobBuilder<'_>) -> JobBuilder<'_>) -> ScheduleHandle {
        let job = options(self.scheduler.job(text.parse::<Schedule>().unwrap()));
        job.spawn_with(self.slots.clone(), |slots, run| async move {
            slots.lock().unwrap().push(run.slot().try_into().unwrap());
        })
    }

    async fn jump(&self, length: Duration) {
        self.clock.set(self.clock.now() + length);
        sleep(Duration::from_millis(1500)).await;
    }

    fn slots(&self, format: &str) -> String {
        let slots = self.slots.lock().unwrap().clone().into_iter();
        let local = slots.map(|slot| slot.to_zoned_datetime(self.start.time_zone().clone()));
        Vec::from_iter(local.map(|slot| slot.strftime(format).to_string())).join(" ")
    }
}

#[tokio::test(start_paused = true)]
async fn a_calendar_follows_the_schedulers_zone_and_the_options() {
    let scene = Scene::at("2027-06-04T05:00[Pacific/Auckland]");
    let job = scene.spawn("0 6 * * * on MON-FRI roll forward", |job| {
        job.times(2).jitter(DAY / 100)
    });
    assert_eq!(
        job.status().schedule.time_zone(),
        Some(scene.start.time_zone())
    );
    job.finished().await;
    assert_eq!(scene.slots("%a/%R"), "Fri/06:00 Mon/06:00");
}

#[tokio::test(start_paused = true)]
async fn a_span_has_no_slots_before_its_job_and_follows_the_missed_policy() {
    const MONTHLY: &str = "every 1mo from 2020-01-31T09:00[Europe/Berlin]";
    let scene = Scene::at("2027-01-15[Europe/Berlin]");
    scene.spawn(MONTHLY, |job| job.missed(Missed::RunAll));
    scene.jump(DAY * 80).await;
    assert_eq!(scene.slots("%F"), "2027-01-31 2027-02-28 2027-03-31");

    let scene = Scene::at("2027-01-15[Europe/Berlin]");
    let job = scene.spawn(MONTHLY, |job| job);
    scene.jump(DAY * 80).await;
    assert_eq!(
        (&*scene.slots("%F"), job.status().skipped),
        ("2027-03-31", 2)
    );
}

#[tokio::test(start_paused = true)]
async fn missed_cron_slots_are_counted_exactly() {
    for (text, days) in [
        ("*/7 * * * *", 400),
        ("5,50 */20 2,9-11 L,3 * *", 3000),
        ("0-59/5 1-3 * * SUN", 800),
        ("30 2 * * *", 800),
        ("0 0 12 * FEB-APR ? 2028,2030", 3000),
    ] {
        let scene = Scene::at("2027-01-15T10:11:12[Europe/Berlin]");
        let job = scene.spawn(text, |job| job);
        scene.jump(DAY * days).await;

        let end = &scene.start + DAY * days;
        let due = job.status().schedule.upcoming(&scene.start);
        let due = Vec::from_iter(due.take_while(|slot| *slot <= end));
        assert_eq!(job.status().skipped, due.len() as u64 - 1, "{text}");
        assert_eq!(
            *scene.slots.lock().unwrap(),
            [due.last().unwrap().timestamp()]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn after_counts_from_the_spawn_or_the_reschedule() {
    let scene = Scene::at("2027-01-01[UTC]");
    let minutes = |count: u64| Duration::from_secs(60 * count);
    let first = scene.spawn("after 10m", |job| job);
    let moved = scene.spawn("after 10m", |job| job);
    sleep(minutes(7)).await;
    moved.reschedule(Schedule::after(minutes(10)));
    tokio::join!(first.finished(), moved.finished());
    assert_eq!(scene.slots("%R"), "00:10 00:17");
}
