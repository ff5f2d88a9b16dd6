//! One source of random operations.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use tickwheel::{Deadline, JobHandle, Limits, Missed, Overlap, Retry, Schedule, Scheduler};
use tokio::time::Instant;

use crate::ledger::{Fate, GROUP_LIMIT, GROUPS, Ledger, NAMES, Planned};

/// How many one-shots a caller keeps a handle to.
const WINDOW: usize = 2000;

pub struct Caller {
    scheduler: Scheduler,
    ledger: Arc<Ledger>,
    rng: Rng,
    jobs: VecDeque<Held>,
}

struct Held {
    handle: JobHandle<()>,
    fate: Arc<Fate>,
    /// It has been given a reason to end in an error.
    may_fail: bool,
}

/// What a job does once it has started.
async fn behave(dice: u16) {
    match dice {
        0 => std::panic::panic_any(Planned),
        1..4 => tokio::time::sleep(Duration::from_millis(2)).await,
        4..100 => tokio::task::yield_now().await,
        100..130 => {
            // A wake from another task, which races the end of this poll.
            let (sender, receiver) = tokio::sync::oneshot::channel();
            tokio::spawn(async { sender.send(()) });
            receiver.await.unwrap();
        }
        130 => std::thread::sleep(Duration::from_micros(500)),
        131 => tokio::task::block_in_place(|| std::thread::sleep(Duration::from_micros(500))),
        _ => {}
    }
}

fn in_group(
    scheduler: &Scheduler,
    group: Option<usize>,
    priority: i16,
    deadline: Deadline,
    job: impl Future<Output = ()> + Send + 'static,
) -> JobHandle<()> {
    match group {
        Some(group) => scheduler
            .group(group.to_string())
            .priority(priority)
            .spawn_at(deadline, job),
        None => scheduler.spawn_at(deadline, job),
    }
}

impl Caller {
    pub fn new(scheduler: &Scheduler, ledger: &Arc<Ledger>, seed: u64) -> Caller {
        Caller {
            scheduler: scheduler.clone(),
            ledger: Arc::clone(ledger),
            rng: Rng::with_seed(seed),
            jobs: VecDeque::new(),
        }
    }

    pub async fn run(mut self) {
        while !self.ledger.is_over.load(SeqCst) {
            (0..100).for_each(|_| self.operate());
            self.ledger.operations.fetch_add(100, SeqCst);
            while self.jobs.len() > WINDOW {
                let held = self.jobs.pop_front().unwrap();
                if self.rng.u8(..4) > 0 {
                    self.settle(held).await;
                }
            }
            tokio::task::yield_now().await;
        }
        while let Some(held) = self.jobs.pop_front() {
            self.settle(held).await;
        }
    }

    async fn settle(&self, held: Held) {
        let result = held.handle.await;
        let is_explained = match &result {
            Ok(()) => held.fate.starts.load(SeqCst) == 1,
            Err(error) => held.may_fail || error.is_shutdown(),
        };
        self.ledger
            .check(is_explained, "a result that does not fit the job");
    }

    fn delay(&mut self) -> Duration {
        Duration::from_micros(self.rng.u64(..4) * self.rng.u64(..1500))
    }

    fn operate(&mut self) {
        match self.rng.u32(..100_000) {
            0..50_000 => self.schedule(),
            50_000..88_000 if !self.jobs.is_empty() => self.steer_one_shot(),
            88_000..90_000 => self.replace(),
            90_000..90_050 => self.steer_group(),
            90_050..99_980 => self.steer_named(),
            99_980..99_990 => self
                .ledger
                .step_clock(Duration::from_millis(self.rng.u64(..120))),
            _ => {
                self.scheduler.pause();
                self.ledger
                    .check(self.scheduler.jobs().len() <= 2 * NAMES, "jobs pile up");
                self.scheduler.resume();
            }
        }
    }

    fn schedule(&mut self) {
        let (delay, dice) = (self.delay(), self.rng.u16(..1000));
        let (due, deadline) = self.ledger.due_in(delay, self.rng.u8(..8) == 0);
        let (fate, capture) = (self.ledger.fate(due), self.ledger.capture(dice == 999));
        let (own, ledger) = (Arc::clone(&fate), Arc::clone(&self.ledger));
        let group = Some(self.rng.usize(..4 * GROUPS)).filter(|&group| group < GROUPS);
        let parent_of = (200..220).contains(&dice).then(|| self.scheduler.clone());
        let job = async move {
            let (running, _capture) = (own.start(group), capture);
            behave(dice).await;
            if let Some(scheduler) = parent_of {
                // The child may run on this job's permit and share, so only one of them counts.
                drop(running);
                let child = async move {
                    let _running = ledger.start(None, group);
                    tokio::task::yield_now().await;
                };
                _ = in_group(&scheduler, group, 0, Instant::now().into(), child).await;
            }
        };
        let handle = in_group(&self.scheduler, group, self.rng.i16(-1..2), deadline, job);
        // Any job of a group can be aborted with it.
        let may_fail = matches!(dice, 0 | 999) || group.is_some();
        self.jobs.push_back(Held {
            handle,
            fate,
            may_fail,
        });
    }

    fn steer_one_shot(&mut self) {
        let delay = self.delay();
        let index = self.rng.usize(..self.jobs.len());
        let Held {
            handle,
            fate,
            may_fail,
        } = &mut self.jobs[index];
        let dice = self.rng.u8(..8);
        *may_fail |= dice < 4;
        match dice {
            0 => handle.abort(),
            1 => handle.abort_handle().abort(),
            2 => _ = fate.cancel_wins.fetch_add(handle.cancel().into(), SeqCst),
            3 => {
                _ = fate
                    .cancel_wins
                    .fetch_add(handle.abort_handle().cancel().into(), SeqCst)
            }
            _ => {
                let (due, deadline) = self.ledger.due_in(delay, dice == 4);
                fate.due.lock().unwrap()[1] = due;
                if handle.reset(deadline) {
                    fate.due.lock().unwrap()[0] = due;
                }
            }
        }
    }

    fn steer_group(&mut self) {
        let group = self.scheduler.group(self.rng.usize(..GROUPS).to_string());
        let limits = Limits::new().concurrency(self.rng.usize(1..=GROUP_LIMIT));
        match self.rng.u8(..8) {
            0 => group.abort_all(),
            1 | 2 => _ = [group.pause(), group.resume()],
            3 | 4 => self.scheduler.remove_limits(group.name()),
            5 => (self.scheduler)
                .set_limits(group.name(), limits.rate(1000, Duration::from_millis(20))),
            _ => self.scheduler.set_limits(group.name(), limits),
        }
    }

    fn any_schedule(&mut self) -> Schedule {
        let period = self.delay() + Duration::from_micros(200);
        match self.rng.u8(..4) {
            0 => Schedule::every(period),
            1 => Schedule::fixed_delay(period),
            2 => Schedule::once(Instant::now()),
            _ => Schedule::from_wall_fn(move |after| Some(after + period)),
        }
    }

    fn replace(&mut self) {
        let (name, schedule, delay) = (self.rng.usize(..NAMES), self.any_schedule(), self.delay());
        let overlap = self
            .rng
            .choice([Overlap::Wait, Overlap::Skip, Overlap::Replace]);
        let missed = self
            .rng
            .choice([Missed::RunOnce, Missed::RunAll, Missed::SkipAfter(delay)]);
        let job = self
            .scheduler
            .job(schedule)
            .name(name.to_string())
            .immediately();
        let job = job.overlap(overlap.unwrap()).missed(missed.unwrap());
        let mut job = job.timeout(delay / 4).retry(Retry::fixed(delay));
        let group = Some(name).filter(|&name| name < GROUPS);
        if group.is_some() {
            job = job.group(name.to_string());
        }
        let (capture, mut rng) = (self.ledger.capture(self.rng.u8(..) == 0), self.rng.fork());
        job.spawn_with(Arc::clone(&self.ledger), move |ledger, _| {
            let _captured = &capture;
            let (running, dice) = (ledger.start(Some(name), group), rng.u16(..40));
            async move {
                let _running = running;
                behave(dice).await;
                if dice < 30 { Ok(()) } else { Err("planned") }
            }
        });
    }

    fn steer_named(&mut self) {
        let name = self.rng.usize(..NAMES).to_string();
        let Some(job) = self.scheduler.get(&name) else {
            return;
        };
        match self.rng.u8(..16) {
            0 => job.abort(),
            1 => _ = self.scheduler.remove(&name),
            2 | 3 => job.pause(),
            4 | 5 => job.run_now(),
            6 | 7 => job.reschedule(self.any_schedule()),
            8 | 9 => _ = job.status(),
            _ => job.resume(),
        }
    }
}
