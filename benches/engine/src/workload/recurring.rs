//! Workloads about jobs that run at a fixed rate.

use std::time::Duration;

use harness::{Cpu, Outcome, Params, Sample};
use tokio::time::{Instant, sleep_until};

use super::scatter;
use crate::contender::{LIMIT, Periodic};
use crate::job::{self, Job};
use crate::runtime::{Flavour, pace, until};

#[derive(Clone, Copy)]
pub struct Load {
    pub jobs: usize,
    pub period: Duration,
    /// Each job's period is shorter than `period` by a random time below this.
    pub spread: Duration,
    pub rounds: u32,
    pub limit: Option<usize>,
    pub flavour: Flavour,
}

impl Load {
    /// 100,000 jobs, each twice a second.
    pub const STANDARD: Self = Self {
        jobs: 100_000,
        period: Duration::from_millis(500),
        spread: Duration::ZERO,
        rounds: 5,
        limit: LIMIT,
        flavour: Flavour::MultiThread,
    };

    /// 70,000 jobs with periods of 250 to 500 ms, which soon come due in no order.
    pub const MIXED: Self = Self {
        jobs: 70_000,
        spread: Duration::from_millis(250),
        limit: Some(2048),
        ..Self::STANDARD
    };

    pub fn period_of(self, index: usize) -> Duration {
        self.period - scatter(index, self.spread)
    }

    /// Adds the jobs through `add`, and waits for their rounds.
    ///
    /// Yields `cpu` per run from the first call, and `steady`, which leaves out the adding and
    /// the first round.
    pub async fn measure<H>(self, params: Params, mut add: impl FnMut(usize) -> H) -> Sample {
        let jobs = params.size(self.jobs);
        let (began, cpu) = (Instant::now(), Cpu::start());
        let mut handles = Vec::with_capacity(jobs);
        for index in 0..jobs {
            handles.push(add(index));
            pace(index).await;
        }
        let added = Instant::now();
        let after_round = async |round: u32| {
            sleep_until(added + self.period * round).await;
            until(|| job::finished() >= jobs * round as usize).await;
            job::finished()
        };

        let early_runs = after_round(1).await;
        let steady = Cpu::start();
        let runs = after_round(self.rounds).await;
        let sample = Sample::of("cpu", cpu.per(runs)).and("steady", steady.per(runs - early_runs));

        let slots = began.elapsed().div_duration_f64(self.period - self.spread) as usize;
        assert!(
            runs <= jobs * slots,
            "{runs} runs are too many for {slots} slots"
        );
        sample
    }
}

/// Puts `load` on a contender. See [`Load::measure`] for what it yields.
pub fn every<C: Periodic, J: Job>(params: Params, load: Load) -> Outcome {
    load.flavour.run(async move {
        let contender = C::new(load.limit);
        Ok(load
            .measure(params, |index| {
                contender.spawn_every(load.period_of(index), J::make)
            })
            .await)
    })
}
