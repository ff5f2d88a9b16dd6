//! Workloads about jobs that wait.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::future::join_all;
use harness::{Cpu, Memory, Outcome, Params, Sample};
use tokio::time::{Instant, sleep_until};

use super::distant;
use crate::contender::{Contender, LIMIT};
use crate::job::{self, Job, Quick};
use crate::runtime::{Flavour, Lead, pace, settle, until};

/// Schedules `jobs` distant jobs from `callers` tasks. Yields `cpu` and `memory` per job.
pub fn hold<C: Contender>(params: Params, jobs: usize, callers: usize) -> Outcome {
    Flavour::MultiThread.run(async move {
        let share = params.size(jobs) / callers;
        let jobs = share * callers;
        let contender = Arc::new(C::new(LIMIT));
        settle().await;

        let (memory, cpu) = (Memory::resident(), Cpu::start());
        let _handles = fill_from_tasks(&contender, share, callers).await;
        settle().await;
        let sample = Sample::of("cpu", cpu.per(jobs)).and("memory", memory.per(jobs));

        job::assert_counts(0, jobs);
        Ok(sample)
    })
}

/// Keeps `alive` jobs waiting, while `callers` tasks each abort their oldest and schedule another.
/// Yields `cpu` per pair of calls.
pub fn churn<C: Contender>(params: Params, alive: usize, pairs: usize, callers: usize) -> Outcome {
    Flavour::MultiThread.run(async move {
        let (alive, pairs) = (params.size(alive) / callers, params.size(pairs) / callers);
        let contender = Arc::new(C::new(LIMIT));
        let filled = fill_from_tasks(&contender, alive, callers).await;
        settle().await;

        let cpu = Cpu::start();
        let _handles = on_tasks(filled.into_iter().enumerate().map(|(caller, handles)| {
            let contender = Arc::clone(&contender);
            let mut handles = VecDeque::from(handles);
            let first = alive * callers + pairs * caller;
            let now = Instant::now();
            async move {
                for index in first..first + pairs {
                    contender.abort(handles.pop_front().expect("some jobs are alive"));
                    handles.push_back(contender.spawn_at(distant(now, index), Quick::make()));
                    pace(index).await;
                }
                handles
            }
        }))
        .await;
        settle().await;
        let sample = Sample::of("cpu", cpu.per(pairs * callers));

        job::assert_counts(0, alive * callers);
        Ok(sample)
    })
}

/// How the jobs of a spike go away.
#[derive(Clone, Copy)]
pub enum Ending {
    Run,
    Abort,
}

/// Schedules a spike of jobs, ends them, and schedules another.
///
/// Yields `kept`, the live heap between the spikes, and `regrowth`, the resident set at the second
/// peak over that at the first.
pub fn spike<C: Contender>(params: Params, jobs: usize, ending: Ending) -> Outcome {
    // Not a spawned task: one that changed workers would draw on another of the allocator's arenas.
    Flavour::MultiThread.build().block_on(async {
        let jobs = params.size(jobs);
        let contender = C::new(LIMIT);
        settle().await;

        let heap = Memory::heap();
        let (first_peak, runs) = match ending {
            Ending::Run => {
                let lead = Lead::begin(params);
                let _handles = fill(&contender, jobs, |_| lead.end).await;
                lead.settle().await?;
                let peak = Memory::resident();
                sleep_until(lead.end).await;
                until(|| job::finished() >= jobs).await;
                (peak, jobs)
            }
            Ending::Abort => {
                let now = Instant::now();
                let handles = fill(&contender, jobs, |index| distant(now, index)).await;
                settle().await;
                let peak = Memory::resident();
                handles
                    .into_iter()
                    .for_each(|handle| contender.abort(handle));
                (peak, 0)
            }
        };
        settle().await;
        let kept = heap.growth();
        job::assert_counts(runs, 0);

        let now = Instant::now();
        let _handles = fill(&contender, jobs, |index| distant(now, index)).await;
        settle().await;
        job::assert_counts(runs, jobs);
        Ok(Sample::of("kept", kept).and("regrowth", first_peak.growth()))
    })
}

async fn fill<C: Contender>(
    contender: &C,
    jobs: usize,
    deadline: impl Fn(usize) -> Instant,
) -> Vec<C::Handle> {
    let mut handles = Vec::with_capacity(jobs);
    for index in 0..jobs {
        handles.push(contender.spawn_at(deadline(index), Quick::make()));
        pace(index).await;
    }
    handles
}

async fn fill_from_tasks<C: Contender>(
    contender: &Arc<C>,
    share: usize,
    callers: usize,
) -> Vec<Vec<C::Handle>> {
    let now = Instant::now();
    on_tasks((0..callers).map(|caller| {
        let contender = Arc::clone(contender);
        async move {
            fill(&*contender, share, |index| {
                distant(now, caller * share + index)
            })
            .await
        }
    }))
    .await
}

/// Spawns the futures at once, and returns a future of their outputs.
fn on_tasks<F>(futures: impl Iterator<Item = F>) -> impl Future<Output = Vec<F::Output>>
where
    F: Future<Output: Send> + Send + 'static,
{
    let tasks = join_all(futures.map(tokio::spawn));
    async {
        tasks
            .await
            .into_iter()
            .map(|task| task.expect("the caller does not panic"))
            .collect()
    }
}
