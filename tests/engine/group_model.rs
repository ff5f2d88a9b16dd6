//! Random limits, priorities, pauses, aborts, retries and snoozes, against the two rules of groups:
//! no limit is ever exceeded, and no job waits while it could start.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tickwheel::{AbortHandle, Group, Limits, Retry, Schedule, Scheduler, Snooze};
use tokio::time::Instant;

use crate::support::*;

const GROUPS: usize = 4;

/// What the test knows of one group, from its own calls and from inside the jobs.
#[derive(Default)]
struct Model {
    own: Option<Limits>,
    limits: Limits,
    is_paused: bool,
    running: usize,
    /// Since the rate was last changed.
    starts: Vec<Instant>,
    /// The last start or change of rate.
    last: Option<Instant>,
}

struct World {
    limit: usize,
    groups: [Model; GROUPS],
    faults: Vec<&'static str>,
}

type Shared = Arc<Mutex<World>>;

async fn attempt(world: Shared, index: usize, length: Duration) {
    {
        let World {
            limit,
            groups,
            faults,
        } = &mut *world.lock().unwrap();
        let total: usize = groups.iter().map(|group| group.running).sum();
        let (group, now) = (&mut groups[index], Instant::now());
        let is_over_rate = group.limits.max_rate().is_some_and(|(count, per)| {
            group
                .starts
                .iter()
                .filter(|&&start| now - start <= per)
                .count()
                >= count as usize
        });
        let rules = [
            (total >= *limit, "over the scheduler's limit"),
            (
                group
                    .limits
                    .max_concurrency()
                    .is_some_and(|most| group.running >= most),
                "over the group's limit",
            ),
            (is_over_rate, "over the rate"),
            (group.is_paused, "started while paused"),
        ];
        faults.extend(rules.iter().filter(|rule| rule.0).map(|rule| rule.1));
        group.running += 1;
        group.starts.push(now);
        group.last = Some(now);
    }
    let _running = OnDrop(|| world.lock().unwrap().groups[index].running -= 1);
    sleep(length).await;
}

fn any_limits(rng: &mut Rng) -> Limits {
    let mut limits = Limits::new();
    if rng.bool() {
        limits = limits.concurrency(rng.usize(1..4));
    }
    if rng.u8(..3) == 0 {
        limits = limits.rate(rng.u32(1..30), ms(rng.u64(50..400)));
    }
    limits
}

fn check_that_nothing_waits_in_vain(world: &World, groups: &[Group], seed: u64) {
    let total: usize = world.groups.iter().map(|group| group.running).sum();
    for (model, group) in world.groups.iter().zip(groups) {
        let stats = group.stats();
        assert_eq!(stats.running, model.running, "seed {seed}");
        let is_full = model
            .limits
            .max_concurrency()
            .is_some_and(|most| model.running >= most);
        // 90% of the rate, and the millisecond that Tokio rounds up to.
        let is_throttled = (model.limits.max_rate().zip(model.last))
            .is_some_and(|((count, per), last)| last.elapsed() <= per * 10 / 9 / count + ms(1));
        let may_wait = total >= world.limit || is_full || is_throttled || model.is_paused;
        assert!(stats.queued == 0 || may_wait, "seed {seed}: {stats:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_limit_is_exceeded_and_no_job_waits_while_it_could_start() {
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let limit = rng.usize(1..12);
        let scheduler = Scheduler::new(limit);
        let groups = Vec::from_iter((0..GROUPS).map(|index| scheduler.group(format!("g/{index}"))));
        let world = Arc::new(Mutex::new(World {
            limit,
            groups: Default::default(),
            faults: Vec::new(),
        }));
        let (mut pattern, mut handles) = (Limits::new(), Vec::<AbortHandle>::new());
        for _ in 0..400 {
            let (index, length) = (rng.usize(..GROUPS), ms(rng.u64(..40)));
            let (group, due) = (
                groups[index].priority(rng.i16(-1..2)),
                Instant::now() + ms(rng.u64(..30)),
            );
            match rng.u8(..100) {
                0..45 => handles.push(
                    group
                        .spawn_at(due, attempt(world.clone(), index, length))
                        .abort_handle(),
                ),
                45..65 => {
                    let mut rng = rng.fork();
                    let job = group.job(Schedule::once(due)).retry(Retry::fixed(length));
                    job.spawn_with(world.clone(), move |world, _| {
                        let dice = rng.u8(..4);
                        async move {
                            attempt(world, index, length).await;
                            match dice {
                                0 => Err::<(), Box<dyn std::error::Error + Send + Sync>>(
                                    "down".into(),
                                ),
                                1 => Err(Snooze::new(length).into()),
                                _ => Ok(()),
                            }
                        }
                    });
                }
                65..80 => {
                    _ = rng
                        .choice(handles.iter().rev().take(20))
                        .map(AbortHandle::abort)
                }
                80..82 => group.abort_all(),
                82..90 => {
                    let is_paused = rng.u8(..3) == 0;
                    world.lock().unwrap().groups[index].is_paused = is_paused;
                    if is_paused {
                        group.pause()
                    } else {
                        group.resume()
                    }
                }
                dice => {
                    let (limits, models) =
                        (any_limits(&mut rng), &mut world.lock().unwrap().groups);
                    match dice % 3 {
                        0 => (pattern, ()) = (limits, scheduler.set_limits("g/*", limits)),
                        1 => {
                            (models[index].own, ()) =
                                (Some(limits), scheduler.set_limits(group.name(), limits))
                        }
                        _ => {
                            (models[index].own, ()) = (None, scheduler.remove_limits(group.name()))
                        }
                    }
                    for model in models {
                        let old =
                            std::mem::replace(&mut model.limits, model.own.unwrap_or(pattern));
                        if old.max_rate() != model.limits.max_rate() {
                            (model.starts, model.last) = (Vec::new(), Some(Instant::now()));
                        }
                    }
                }
            }
            sleep(ms(rng.u64(..12))).await;
            settle().await;
            check_that_nothing_waits_in_vain(&world.lock().unwrap(), &groups, seed);
        }
        assert_eq!(world.lock().unwrap().faults, [""; 0], "seed {seed}");
        world
            .lock()
            .unwrap()
            .groups
            .iter_mut()
            .for_each(|group| group.is_paused = false);
        scheduler.drain().await;
        let stats = scheduler.stats();
        assert_eq!(
            (stats.waiting, stats.queued, stats.running),
            (0, 0, 0),
            "seed {seed}"
        );
        assert!(
            stats.succeeded > 0 && stats.failed > 0 && stats.snoozed > 0,
            "seed {seed}"
        );
        assert_eq!(world.lock().unwrap().faults, [""; 0], "seed {seed}");
    }
}
