//! Cron jobs on a scheduler, across daylight saving and steps of the clock.

use std::time::SystemTime;

use tickwheel::jiff::tz::TimeZone;
use tickwheel::jiff::{Timestamp, ZonedDateTime};
use tickwheel::{
    Cron, JobBuilder, Missed, Overlap, Schedule, ScheduleHandle, Scheduler, WallClock,
};

use crate::support::*;

/// A scheduler in a zone, and the local times at which its jobs have started.
struct Scene {
    scheduler: Scheduler,
    clock: WallClock,
    zone: TimeZone,
    log: Log<SystemTime>,
}

impl Scene {
    fn at(time: &str) -> Scene {
        let time: ZonedDateTime = time.parse().unwrap();
        let (clock, zone) = (WallClock::starting_at(&time), time.time_zone().clone());
        let builder = Scheduler::builder()
            .wall_clock(clock.clone())
            .time_zone(zone.clone());
        Scene {
            scheduler: builder.build(),
            clock,
            zone,
            log: Log::new(),
        }
    }

    fn cron(&self, expression: &str) -> ScheduleHandle {
        self.cron_with(expression, |job| job)
    }

    fn cron_with(
        &self,
        expression: &str,
        options: impl Fn(JobBuilder<'_>) -> JobBuilder<'_>,
    ) -> ScheduleHandle {
        let job = options(self.scheduler.job(Cron::parse(expression).unwrap()));
        job.spawn_with((self.log.clone(), self.clock.clone()), |(log, clock), _| {
            log.job(clock.now())
        })
    }

    fn step(&self, seconds: i64) {
        let (now, step) = (self.clock.now(), secs(seconds.unsigned_abs()));
        self.clock
            .set(if seconds < 0 { now - step } else { now + step });
    }

    fn starts(&self, format: &str) -> String {
        let show = |time| {
            let time = Timestamp::try_from(time)
                .unwrap()
                .to_zoned_datetime(self.zone.clone());
            time.strftime(format).to_string()
        };
        Vec::from_iter(self.log.values().into_iter().map(show)).join(", ")
    }
}

#[tokio::test(start_paused = true)]
async fn a_year_of_a_daily_job_in_berlin_is_at_ten_every_day() {
    let scene = Scene::at("2027-01-01T00:00[Europe/Berlin]");
    scene.cron("0 10 * * *");
    sleep(YEAR).await;
    assert_eq!(scene.starts("%T"), ["10:00:00"; 365].join(", "));
}

#[tokio::test(start_paused = true)]
async fn the_default_clock_and_zone_need_no_set_up() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = scheduler.job(Schedule::cron("@daily").unwrap()).times(365);
    job.spawn_with(log.clone(), |log, run| log.job(run.slot()))
        .finished()
        .await;
    for slot in log.values() {
        assert_eq!(Timestamp::try_from(slot).unwrap().as_second() % 86_400, 0);
    }
    assert!((YEAR - DAY..=YEAR + ms(1)).contains(&log.start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_skipped_or_repeated_time_runs_once() {
    for (start, expression, expected) in [
        (
            "2027-03-13T12:00",
            "30 2 * * *",
            "14 03:00 -0400, 15 02:30 -0400",
        ),
        (
            "2027-11-06T12:00",
            "30 1 * * *",
            "07 01:30 -0400, 08 01:30 -0500",
        ),
        ("2027-11-07T01:10-05:00", "30 1 * * *", "08 01:30 -0500"),
    ] {
        let scene = Scene::at(&format!("{start}[America/New_York]"));
        scene.cron(expression);
        sleep(2 * DAY).await;
        assert_eq!(scene.starts("%d %R %z"), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_expressions_own_zone_wins_and_reschedule_uses_the_schedulers() {
    let scene = Scene::at("2027-06-01T00:00[Asia/Tokyo]");
    let job = scene.cron("TZ=UTC 0 1 * * *");
    sleep(DAY).await;
    job.reschedule(Schedule::cron("0 1 * * *").unwrap());
    sleep(DAY).await;
    assert_eq!(scene.starts("%R"), "10:00, 01:00");
}

#[tokio::test(start_paused = true)]
async fn after_a_step_forward_the_missed_policy_applies() {
    for (missed, runs, skipped) in [
        (Missed::RunOnce, 1, 719),
        (Missed::RunAll, 720, 0),
        (Missed::SkipAfter(secs(12)), 3, 717),
    ] {
        let scene = Scene::at("2027-06-01T00:00:01[UTC]");
        let job = scene.cron_with("*/5 * * * * *", |job| job.missed(missed));
        settle().await;
        scene.step(3600);
        scene.scheduler.idle().await;
        assert_eq!(
            (job.status().runs, job.status().skipped),
            (runs, skipped),
            "{missed:?}"
        );
        job.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn waking_ten_hours_past_a_slot_brings_one_prompt_run() {
    let scene = Scene::at("2027-06-01T23:00[UTC]");
    scene.cron("@midnight");
    settle().await;
    scene.step(11 * 3600);
    sleep(DAY).await;
    assert_eq!(scene.starts("%d %T"), "02 10:00:00, 03 00:00:00");
}

#[tokio::test(start_paused = true)]
async fn a_timer_that_is_ahead_of_the_wall_clock_waits() {
    let scene = Scene::at("2027-06-01T09:00[UTC]");
    scene.cron("0 10 * * *");
    sleep(secs(3599)).await;
    scene.step(-2);
    sleep(secs(60)).await;
    assert_eq!(
        (scene.starts("%T"), scene.log.seconds()),
        ("10:00:00".into(), vec![3602])
    );
}

#[tokio::test(start_paused = true)]
async fn a_step_back_repeats_slots_by_the_kind_of_job_and_the_size_of_the_step() {
    for (expression, step, expected) in [
        ("0,20,40 9,10 * * *", 45, "09:40, 10:00, 10:20, 10:40"),
        (
            "*/20 * * * *",
            45,
            "09:40, 10:00, 09:40, 10:00, 10:20, 10:40, 11:00",
        ),
        ("0 10 * * *", 179, "10:00"),
        ("0 8,10 * * *", 179, "10:00"),
        ("0 8,10 * * *", 180, "10:00, 08:00"),
    ] {
        let scene = Scene::at("2027-06-01T09:30[UTC]");
        scene.cron(expression);
        sleep(secs(40 * 60)).await;
        scene.step(-step * 60);
        sleep(secs(100 * 60)).await;
        assert_eq!(scene.starts("%R"), expected, "{expression}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_step_back_does_not_repeat_the_last_slot() {
    let scene = Scene::at("2027-06-01T09:59:30[UTC]");
    scene.cron("* * * * *");
    sleep(secs(35)).await;
    scene.step(-20);
    sleep(secs(100)).await;
    assert_eq!(scene.starts("%T"), "10:00:00, 10:01:00");
}

#[tokio::test(start_paused = true)]
async fn every_is_an_interval_and_ignores_steps() {
    let scene = Scene::at("2027-06-01T00:00[UTC]");
    scene.cron("@every 1m30s");
    scene.step(3600);
    scene.log.past(180).await;
    assert_eq!(scene.log.seconds(), [90, 180]);
}

#[tokio::test(start_paused = true)]
async fn the_options_of_job_control_work_with_cron() {
    let scene = Scene::at("2027-06-01T00:30[UTC]");
    let at = |time: &str| format!("2027-06-01T{time}Z").parse::<Timestamp>().unwrap();
    let job = scene.cron_with("@hourly", |job| {
        let job = job.immediately().start_at(at("03:00")).until(at("07:00"));
        job.jitter(secs(59)).overlap(Overlap::Skip).timeout(secs(1))
    });
    sleep(secs(4 * 3600)).await;
    job.pause();
    sleep(secs(3600)).await;
    job.resume();
    job.finished().await;
    assert_eq!(scene.starts("%R"), "00:30, 03:00, 04:00, 06:00, 07:00");
}

#[tokio::test(start_paused = true)]
async fn spawn_at_takes_jiff_times_and_spawn_cron_refuses_bad_text() {
    let scene = Scene::at("2027-06-01T00:00[UTC]");
    let time: ZonedDateTime = "2027-06-01T02:01[Europe/Berlin]".parse().unwrap();
    scene
        .scheduler
        .spawn_at(time.timestamp(), async {})
        .await
        .unwrap();
    scene.scheduler.spawn_at(time, async {}).await.unwrap();
    assert_eq!(scene.log.start.elapsed(), secs(60));

    let error = scene
        .scheduler
        .spawn_cron("61 * * * *", || async {})
        .unwrap_err();
    assert!(error.to_string().contains("minute") && scene.scheduler.jobs().is_empty());
}

#[tokio::test(start_paused = true)]
async fn after_a_cluster_of_missed_slots_the_latest_runs() {
    let (scene, slots) = (Scene::at("2027-06-01T08:00[UTC]"), Log::new());
    let job = scene.scheduler.job(Schedule::cron("* * 9 * * *").unwrap());
    let job = job.spawn_with(slots.clone(), |slots, run| slots.job(run.slot()));
    scene.step(12 * 3600);
    scene.scheduler.idle().await;
    assert_eq!(slots.values(), [scene.clock.now() - secs(10 * 3600 + 1)]);
    assert_eq!(job.status().skipped, 3599);
}
