//! Random limits, priorities, pauses, aborts, retries and snoozes on two workers. No limit is ever
//! exceeded, and no job waits while it could start.

use std::time::Duration;

use tickwheel::jiff::Timestamp;
use tickwheel::store::{Store, StoredJob};
use tickwheel::{Limits, Retry, Schedule, Scheduler, State};
use tokio::time::{Instant, sleep};

use crate::support::*;

on_both!(no_limit_is_exceeded_and_no_job_waits_in_vain);

const GROUPS: [&str; 3] = ["a", "b", "c"];

/// A group's settings, and how many starts it had made when they were last changed.
#[derive(Clone, Copy, Debug, Default)]
struct Model {
    limits: Limits,
    is_paused: bool,
    starts_before: usize,
}

async fn no_limit_is_exceeded_and_no_job_waits_in_vain(site: Site) {
    let first = std::env::var("TICKWHEEL_SEED").map_or(1, |seed| seed.parse().unwrap());
    for seed in first..first + size(1, 20) as u64 {
        let url = site.url.clone();
        paused(site.clone(), async move |_, clock| {
            let store = Store::builder()
                .namespace(format!("seed{seed}"))
                .wall_clock(clock.clone());
            let (store, timeline) = (store.open(url).await.unwrap(), Timeline::default());
            let scheduler = Scheduler::new(1000);
            timeline.start(&store, &scheduler, &["x", "y"]).await;
            timeline
                .start(&store, &Scheduler::new(1000), &["x", "y"])
                .await;
            let (mut rng, mut models) = (fastrand::Rng::with_seed(seed), [Model::default(); 3]);
            for step in 0..120 {
                act(&store, &timeline, &mut models, step, &mut rng).await;
                sleep(ms(rng.u64(1..1500))).await;
                let now = Timestamp::try_from(clock.now()).unwrap();
                for (group, model) in GROUPS.iter().zip(&models) {
                    let context = format!("seed {seed}, step {step}, group {group}, {model:?}");
                    check(&store, &timeline, group, model, now, &context).await;
                }
            }
            assert!(
                timeline.all().len() > 50,
                "seed {seed} ran too little to tell"
            );
        })
        .await;
    }
}

async fn act(
    store: &Store,
    timeline: &Timeline,
    models: &mut [Model; 3],
    step: usize,
    rng: &mut fastrand::Rng,
) {
    let at = rng.usize(..3);
    let (group, model) = (GROUPS[at], &mut models[at]);
    match rng.u8(..10) {
        0..5 => {
            let job = |n| {
                let name = format!(
                    "{step}.{n} {}",
                    ["", "", "fails", "snoozes"][rng.usize(..4)]
                );
                let job = StoredJob::new(
                    name,
                    ["x", "y"][rng.usize(..2)],
                    Schedule::after(ms(rng.u64(..900))),
                );
                let job = job
                    .group(group)
                    .priority(rng.i16(-1..2))
                    .args(rng.u64(..3000));
                job.retry(Retry::fixed(ms(500)))
            };
            store
                .upsert_many(Vec::from_iter((0..3).map(job)))
                .await
                .unwrap();
            return;
        }
        5 => {
            for span in timeline
                .of(group)
                .iter()
                .filter(|span| span.end.is_none())
                .take(1)
            {
                store.abort(&span.name).await.unwrap();
            }
            return;
        }
        6 | 7 => {
            model.is_paused = rng.u8(..3) == 0;
            match model.is_paused {
                true => store.pause_group(group).await.unwrap(),
                false => store.resume_group(group).await.unwrap(),
            }
        }
        _ => {
            model.limits = Limits::new();
            if rng.u8(..4) > 0 {
                model.limits = model.limits.concurrency(rng.usize(1..4));
            }
            if rng.bool() {
                model.limits = model.limits.rate(rng.u32(1..5), ms(rng.u64(500..3000)));
            }
            store.set_limits(group, model.limits).await.unwrap();
        }
    }
    model.starts_before = timeline.of(group).len();
}

async fn check(
    store: &Store,
    timeline: &Timeline,
    group: &str,
    model: &Model,
    now: Timestamp,
    context: &str,
) {
    let (waiting, spans) = (
        store.select().group(group).state(State::Queued),
        timeline.of(group),
    );
    let waiting = waiting.list(None, 999).await.unwrap();
    let recent = &spans[model.starts_before..];
    assert!(!model.is_paused || recent.is_empty(), "{context}");
    let limit = model.limits.max_concurrency().unwrap_or(usize::MAX);
    assert!(
        recent.iter().all(|span| span.together <= limit),
        "{context}"
    );
    let mut gap = Duration::ZERO;
    if let Some((count, per)) = model.limits.max_rate() {
        assert!(
            recent
                .windows(count as usize + 1)
                .all(|it| it[count as usize].start - it[0].start >= per),
            "{context}"
        );
        // A new rate may begin with a wait of its own, so each step can bring one.
        gap = 2 * per / count + ms(1500);
    }

    // A worker that has found the other at a group comes back a moment later.
    let just_now = Instant::now() - ms(50);
    let running = spans
        .iter()
        .filter(|span| span.end.is_none_or(|end| end >= just_now))
        .count();
    let is_paced = spans
        .last()
        .is_some_and(|last| last.start + gap >= just_now)
        || (recent.is_empty() && !gap.is_zero());
    let is_overdue = waiting
        .iter()
        .any(|job| job.next_run.is_some_and(|due| due < now - ms(50)));
    assert!(
        !is_overdue || model.is_paused || running >= limit || is_paced,
        "{context}: {waiting:?}"
    );
}
