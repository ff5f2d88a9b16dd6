//! Workloads that time one interface in a given [`Setting`], in rounds of `jobs` calls.

use std::sync::Arc;
use std::time::Duration;

use harness::{Cpu, Outcome, Params, Sample};
use tokio::time::Instant;

use super::{HOUR, distant, scatter};
use crate::contender::Contender;
use crate::job::{self, LARGE, SMALL};
use crate::runtime::{Flavour, pace, settle, until};

/// Small sizes are repeated until they add up to this many calls.
const MIN_CALLS: usize = 200_000;

/// Caps the rounds of workloads in which each round waits for a timer.
const MAX_TIMED_ROUNDS: usize = 250;

#[derive(Clone, Copy)]
pub struct Setting {
    pub jobs: usize,
    pub flavour: Flavour,
    pub limit: Option<usize>,
    pub large_futures: bool,
    /// Whether the calls come from a plain thread, not from a task.
    pub outside: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Interface {
    /// Spawn for now, then await the handles.
    Spawn,
    /// Spawn for 1 ms later, then await the handles.
    After,
    /// Move waiting jobs to other distant deadlines.
    Reset,
    /// Spawn for much later, then abort.
    Abort,
    /// Shut down with jobs waiting.
    Shutdown,
}

/// Yields `cost` per job: elapsed time for a shutdown, and CPU for the others.
pub fn calls<C: Contender>(params: Params, interface: Interface, setting: Setting) -> Outcome {
    let jobs = params.size(setting.jobs);
    let mut rounds = params.size(MIN_CALLS).div_ceil(jobs);
    if matches!(interface, Interface::After | Interface::Shutdown) {
        rounds = rounds.min(MAX_TIMED_ROUNDS);
    }
    let cost = match setting.large_futures {
        true => setting.flavour.run(
            Rounds::<LARGE> {
                setting,
                jobs,
                rounds,
            }
            .run::<C>(interface),
        ),
        false => setting.flavour.run(
            Rounds::<SMALL> {
                setting,
                jobs,
                rounds,
            }
            .run::<C>(interface),
        ),
    };
    Ok(Sample::of("cost", cost))
}

#[derive(Clone, Copy)]
struct Rounds<const BYTES: usize> {
    setting: Setting,
    jobs: usize,
    rounds: usize,
}

impl<const BYTES: usize> Rounds<BYTES> {
    async fn run<C: Contender>(self, interface: Interface) -> f64 {
        let job = job::sized::<BYTES>;
        match interface {
            Interface::Spawn => self.join(move |c: &C| c.spawn(job())).await,
            Interface::After => {
                self.join(move |c: &C| c.spawn_after(Duration::from_millis(1), job()))
                    .await
            }
            Interface::Reset => self.reset::<C>().await,
            Interface::Abort => self.abort::<C>().await,
            Interface::Shutdown => self.shutdown::<C>().await,
        }
    }

    async fn join<C: Contender>(self, spawn: impl Fn(&C) -> C::Handle + Send + 'static) -> f64 {
        let contender = C::new(self.setting.limit);
        let calls = async move {
            let mut handles = Vec::with_capacity(self.jobs);
            for _ in 0..self.rounds {
                for index in 0..self.jobs {
                    handles.push(spawn(&contender));
                    pace(index).await;
                }
                for handle in handles.drain(..) {
                    assert!(C::join(handle).await, "the job runs");
                }
            }
            contender
        };
        let (cpu, _contender) = self.time::<C, _>(calls).await;
        job::assert_counts(self.jobs * self.rounds, 0);
        cpu
    }

    async fn reset<C: Contender>(self) -> f64 {
        let contender = Arc::new(C::new(self.setting.limit));
        let mut handles = self.fill(&*contender).await;
        let (caller, now) = (Arc::clone(&contender), Instant::now());
        let calls = async move {
            for round in 1..=self.rounds {
                for (handle, index) in handles.iter_mut().zip(round * self.jobs..) {
                    caller.reset(handle, distant(now, index), job::sized::<BYTES>);
                    pace(index).await;
                }
            }
            handles
        };
        let (cpu, mut handles) = self.time::<C, _>(calls).await;
        job::assert_counts(0, self.jobs);

        // Shows that a reset really moves a job.
        for handle in &mut handles {
            contender.reset(handle, now, job::sized::<BYTES>);
        }
        until(|| job::finished() == self.jobs).await;
        cpu
    }

    async fn abort<C: Contender>(self) -> f64 {
        let contender = C::new(self.setting.limit);
        let calls = async move {
            let mut handles = Vec::with_capacity(self.jobs);
            for round in 0..self.rounds {
                let indices = round * self.jobs..(round + 1) * self.jobs;
                for index in indices.clone() {
                    let delay = HOUR + scatter(index, HOUR);
                    handles.push(contender.spawn_after(delay, job::sized::<BYTES>()));
                    pace(index).await;
                }
                for (handle, index) in handles.drain(..).zip(indices) {
                    contender.abort(handle);
                    pace(index).await;
                }
            }
            contender
        };
        let (cpu, _contender) = self.time::<C, _>(calls).await;
        job::assert_counts(0, 0);
        cpu
    }

    /// Uses elapsed time, because the CPU clock is too coarse for one shutdown of ten jobs.
    async fn shutdown<C: Contender>(self) -> f64 {
        let mut elapsed = Duration::ZERO;
        for _ in 0..self.rounds {
            let contender = C::new(self.setting.limit);
            let handles = self.fill(&contender).await;
            let began = Instant::now();
            contender.shutdown(handles).await;
            elapsed += began.elapsed();
            job::assert_counts(0, 0);
        }
        elapsed.as_nanos() as f64 / (self.jobs * self.rounds) as f64
    }

    /// Schedules distant jobs, and gives the contender time to take them in.
    async fn fill<C: Contender>(self, contender: &C) -> Vec<C::Handle> {
        let now = Instant::now();
        let handles = (0..self.jobs)
            .map(|index| contender.spawn_at(distant(now, index), job::sized::<BYTES>()))
            .collect();
        if self.rounds < MAX_TIMED_ROUNDS {
            settle().await;
        } else {
            // Enough for so few jobs, and settling in each of so many rounds would take seconds.
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        handles
    }

    /// Runs `calls` where the setting says. Returns the CPU per call, and their output.
    async fn time<C: Contender, T: Send + 'static>(
        self,
        calls: impl Future<Output = T> + Send + 'static,
    ) -> (f64, T) {
        let cpu = Cpu::start();
        let output = if self.setting.outside {
            let runtime = tokio::runtime::Handle::current();
            let (sender, receiver) = tokio::sync::oneshot::channel();
            std::thread::spawn(move || {
                let _context = C::NEEDS_CONTEXT.then(|| runtime.enter());
                let _ = sender.send(futures::executor::block_on(calls));
            });
            receiver.await.expect("the calling thread does not panic")
        } else {
            calls.await
        };
        settle().await;
        (cpu.per(self.jobs * self.rounds), output)
    }
}
