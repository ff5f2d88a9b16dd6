//! One source of random operations.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use tickwheel::{JobHandle, Missed, Overlap, Retry, Schedule, Scheduler};
use tokio::time::Instant;

use crate::ledger::{Fate, Ledger, NAMES, Planned};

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
        _ => {}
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
            90_000..99_980 => self.steer_named(),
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
        let own = Arc::clone(&fate);
        let job = async move {
            let _held = (own.start(), capture);
            behave(dice).await;
        };
        let handle = self.scheduler.spawn_at(deadline, job);
        let may_fail = matches!(dice, 0 | 999);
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
        let job = job.timeout(delay / 4).retry(Retry::fixed(delay));
        let (capture, mut rng) = (self.ledger.capture(self.rng.u8(..) == 0), self.rng.fork());
        job.spawn_with(Arc::clone(&self.ledger), move |ledger, _| {
            let _captured = &capture;
            let (running, dice) = (ledger.start(Some(name)), rng.u16(..40));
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
