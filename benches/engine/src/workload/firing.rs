//! Workloads about one-shot jobs that fall due. All are scheduled before the first is due, and
//! their handles are dropped.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use harness::{Cpu, LeadTooShort, Outcome, Params, Sample};
use tokio::time::{Instant, sleep_until};

use super::scatter;
use crate::contender::{Contender, LIMIT};
use crate::job::{self, Job, Quick, Token};
use crate::lateness::Lateness;
use crate::runtime::{Flavour, Lead, pace, settle, until};

/// Runs `jobs` jobs that fall due over `span`. Yields `cpu` per job, scheduling included.
pub fn life<C: Contender, J: Job>(params: Params, jobs: usize, span: Duration) -> Outcome {
    Flavour::MultiThread.run(async move {
        let jobs = params.size(jobs);
        let contender = C::new(LIMIT);
        let cpu = Cpu::start();
        let start = schedule(params, jobs, span, |due| {
            drop(contender.spawn_at(due, J::make()))
        })
        .await?;
        finish(jobs, start + span).await;
        Ok(Sample::of("cpu", cpu.per(jobs)))
    })
}

/// Runs `jobs` jobs that share a deadline. Yields `time` from then until the last has ended.
pub fn burst<C: Contender>(params: Params, jobs: usize) -> Outcome {
    Flavour::MultiThread.run(async move {
        let jobs = params.size(jobs);
        let contender = C::new(LIMIT);
        let start = schedule(params, jobs, Duration::ZERO, |due| {
            drop(contender.spawn_at(due, Quick::make()))
        })
        .await?;
        let end = finish(jobs, start).await;
        Ok(Sample::of("time", (end - start).as_nanos() as f64))
    })
}

/// The time over which lateness is sampled.
const LATENESS_SECONDS: usize = 2;

/// Runs `rate` jobs a second. Yields their lateness, and `cpu` per job without the scheduling.
pub fn lateness<C: Contender>(params: Params, rate: usize, limit: Option<usize>) -> Outcome {
    Flavour::MultiThread.run(async move {
        let contender = C::new(limit);
        Probes::schedule(params, rate, |due, probe| {
            drop(contender.spawn_at(due, probe))
        })
        .await?
        .finish()
        .await
    })
}

/// A job that records how late it starts.
pub struct Probe {
    due: Instant,
    lateness: &'static Lateness,
    token: Option<Token>,
}

impl Future for Probe {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        if let Some(late) = Instant::now().checked_duration_since(self.due) {
            self.lateness.record(late);
        }
        self.token.take().expect("it is polled once").finish();
        Poll::Ready(())
    }
}

/// A series of probes.
pub struct Probes {
    jobs: usize,
    end: Instant,
    lateness: &'static Lateness,
}

impl Probes {
    pub async fn schedule(
        params: Params,
        rate: usize,
        spawn_at: impl Fn(Instant, Probe),
    ) -> Result<Self, LeadTooShort> {
        let jobs = params.size(rate * LATENESS_SECONDS);
        let span = Duration::from_secs(LATENESS_SECONDS as u64);
        let lateness = Lateness::leak(jobs);
        let probe = |due| Probe {
            due,
            lateness,
            token: Some(Token::new()),
        };
        let start = schedule(params, jobs, span, |due| spawn_at(due, probe(due))).await?;
        Ok(Self {
            jobs,
            end: start + span,
            lateness,
        })
    }

    /// Waits for the last of them to have run.
    pub async fn wait(&self) {
        sleep_until(self.end).await;
        until(|| job::finished() >= self.jobs).await;
    }

    pub async fn finish(self) -> Outcome {
        let cpu = Cpu::start();
        finish(self.jobs, self.end).await;
        let cpu = cpu.per(self.jobs);
        assert_eq!(
            self.lateness.count(),
            self.jobs,
            "jobs that did not start early"
        );
        Ok(self.lateness.summary().and("cpu", cpu))
    }
}

/// Scatters jobs over `span`, in no order, and returns the instant at which it starts.
async fn schedule(
    params: Params,
    jobs: usize,
    span: Duration,
    spawn_at: impl Fn(Instant),
) -> Result<Instant, LeadTooShort> {
    let lead = Lead::begin(params);
    for index in 0..jobs {
        spawn_at(lead.end + scatter(index, span));
        pace(index).await;
    }
    lead.settle().await?;
    Ok(lead.end)
}

/// Waits for the jobs and for what follows them, and returns when the last was seen to end.
pub async fn finish(jobs: usize, last_deadline: Instant) -> Instant {
    sleep_until(last_deadline).await;
    until(|| job::finished() >= jobs).await;
    let end = Instant::now();
    settle().await;
    job::assert_counts(jobs, 0);
    end
}
