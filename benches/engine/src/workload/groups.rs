//! Workloads about groups with limits of their own.

use std::future::pending;
use std::time::Duration;

use harness::{Cpu, Outcome, Params, Sample};
use tickwheel::Limits;

use super::firing::{Probes, finish};
use super::scatter;
use crate::contender::{Contender, Grouped, LIMIT, Wheel};
use crate::job::{Job, Quick};
use crate::runtime::{Flavour, Lead, pace, settle};

const GROUPS: usize = 10_000;

/// Runs 500,000 jobs that fall due over `span`, each in one of 10,000 groups with a limit of two.
/// Yields `cpu` per job, scheduling included.
pub fn limited<C: Grouped, J: Job>(params: Params, span: Duration) -> Outcome {
    Flavour::MultiThread.run(async move {
        let (jobs, contender) = (params.size(500_000), C::new(LIMIT));
        let (cpu, lead) = (Cpu::start(), Lead::begin(params));
        let groups = contender.groups(params.size(GROUPS), 2);
        for index in 0..jobs {
            let due = lead.end + scatter(index, span);
            contender.spawn_in(&groups[index % groups.len()], due, J::make());
            pace(index).await;
        }
        lead.settle().await?;
        finish(jobs, lead.end + span).await;
        Ok(Sample::of("cpu", cpu.per(jobs)))
    })
}

/// Yields the lateness of 1,000 jobs a second in one group, while `waiting` jobs wait for another.
pub fn beside_a_full_group(params: Params, waiting: usize) -> Outcome {
    Flavour::MultiThread.run(async move {
        let scheduler = Wheel::new(LIMIT).0;
        scheduler.set_limits("full", Limits::new().concurrency(1));
        let (full, other) = (scheduler.group("full"), scheduler.group("other"));
        for index in 0..=params.size(waiting) {
            drop(full.spawn(pending::<()>()));
            pace(index).await;
        }
        settle().await;
        let spawn = |due, probe| drop(other.spawn_at(due, probe));
        Probes::schedule(params, 1_000, spawn).await?.finish().await
    })
}

/// Runs 1M jobs that have no group, beside `groups` groups that each have a job waiting for its
/// limit. Yields `cpu` per job.
pub fn ungrouped(params: Params, groups: usize) -> Outcome {
    Flavour::MultiThread.run(async move {
        let (jobs, wheel) = (params.size(1_000_000), Wheel::new(None));
        let groups = wheel.groups(params.size(groups), 1);
        for group in groups.iter().chain(&groups) {
            drop(group.spawn(pending::<()>()));
        }
        settle().await;
        let (cpu, lead) = (Cpu::start(), Lead::begin(params));
        for index in 0..jobs {
            drop(wheel.spawn_at(lead.end, Quick::make()));
            pace(index).await;
        }
        lead.settle().await?;
        finish(jobs, lead.end).await;
        Ok(Sample::of("cpu", cpu.per(jobs)))
    })
}
