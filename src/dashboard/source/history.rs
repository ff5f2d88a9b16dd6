//! The attempts of in-memory jobs, gathered from a scheduler's events in bounded memory.

use std::collections::{BTreeMap, HashMap, VecDeque};

use jiff::Timestamp;

use crate::dashboard::chart::step_number;
use crate::dashboard::model::{Attempt, Step};
use crate::dashboard::query::Range;

const MAX_JOBS: usize = 1_000;
const ATTEMPTS_OF_A_JOB: usize = 20;

#[derive(Default)]
pub(super) struct History {
    /// By the job's id, newest first.
    attempts: HashMap<u64, VecDeque<Attempt>>,
    /// For each of `Range::ALL`, by the step's number.
    steps: [BTreeMap<i64, Step>; Range::ALL.len()],
}

impl History {
    pub(super) fn count(&mut self, step: &Step, now: Timestamp) {
        for (range, steps) in Range::ALL.into_iter().zip(&mut self.steps) {
            let number = step_number(range, now);
            steps.entry(number).or_default().add(step);
            if steps.len() > Range::STEPS {
                // After a step back of the clock, the stale steps are the later ones.
                steps.retain(|step, _| (0..Range::STEPS as i64).contains(&(number - step)));
            }
        }
    }

    pub(super) fn record(&mut self, job: u64, attempt: Attempt) {
        if self.attempts.len() >= MAX_JOBS && !self.attempts.contains_key(&job) {
            self.forget_older_half();
        }
        let attempts = self.attempts.entry(job).or_default();
        attempts.truncate(ATTEMPTS_OF_A_JOB - 1);
        attempts.push_front(attempt);
    }

    fn forget_older_half(&mut self) {
        let mut ends = Vec::from_iter(self.attempts.values().map(|all| all[0].ended_at));
        let (_, &mut median, _) = ends.select_nth_unstable(MAX_JOBS / 2);
        self.attempts.retain(|_, all| all[0].ended_at > median);
    }

    pub(super) fn of_job(&self, job: u64) -> Vec<Attempt> {
        Vec::from_iter(self.attempts.get(&job).into_iter().flatten().cloned())
    }

    pub(super) fn recent(&self, limit: usize) -> Vec<Attempt> {
        let mut all = Vec::from_iter(
            self.attempts
                .values()
                .flat_map(|all| all.iter().take(limit)),
        );
        all.sort_unstable_by_key(|attempt| std::cmp::Reverse(attempt.ended_at));
        all.into_iter().take(limit).cloned().collect()
    }

    pub(super) fn steps(&self, range: Range, now: Timestamp) -> Vec<Step> {
        let (steps, last) = (&self.steps[range as usize], step_number(range, now));
        let numbers = last + 1 - Range::STEPS as i64..=last;
        Vec::from_iter(numbers.map(|number| steps.get(&number).copied().unwrap_or_default()))
    }
}
