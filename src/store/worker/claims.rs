//! The jobs that a worker holds, from their claim until their result is written.

use std::collections::{HashMap, HashSet, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::Instant;

use super::attempt::{Attempt, Stage};
use super::handler::{Call, Kept, storable};
use super::{POLL, Setup};
use crate::Outcome;
use crate::job::{AttemptHandle, AttemptInfo, AttemptResult};
use crate::store::row::Row;
use crate::store::timing::Timing;

/// A claim that has not started by then is handed back, for a worker that has room. This also
/// bounds how long an edit to its job goes unnoticed.
const START_WITHIN: Duration = Duration::from_millis(500);

/// An attempt that ends this soon after its claim shows that one more could be claimed ahead.
const PROMPT: Duration = Duration::from_millis(100);

/// The most bytes of results in one turn, and of long arguments.
pub(super) const TURN_BYTES: usize = 16 << 20;

/// A job as it was claimed.
pub(super) struct Lease {
    pub(super) row: Row,
    pub(super) timing: Timing,
    /// `run_now` asked for the run.
    pub(super) claim: crate::store::row::Claim,
}

/// A claim that is yet to be started.
pub(super) struct Grant {
    pub(super) lease: Lease,
    pub(super) identity: AttemptInfo,
    pub(super) call: Call,
    pub(super) late: Duration,
}

struct Active {
    lease: Lease,
    attempt: Attempt,
    job: AttemptHandle,
    claimed: Instant,
}

/// A claim whose result is yet to be written.
pub(super) struct Ended {
    pub(super) lease: Lease,
    /// `None` if it never started.
    pub(super) result: Option<RunResult>,
    good_until: Instant,
}

pub(super) struct RunResult {
    pub(super) started: Instant,
    pub(super) ended: Instant,
    pub(super) outcome: Outcome,
    pub(super) value: Option<Kept>,
    /// It was stopped because its lease could not be renewed.
    pub(super) has_lapsed: bool,
}

/// Yields a claim's name when its job has ended.
type Ending = Pin<Box<dyn Future<Output = (Arc<str>, Option<AttemptResult>)> + Send + Sync>>;

#[derive(Default)]
pub(super) struct Claims {
    active: HashMap<Arc<str>, Active>,
    ending: FuturesUnordered<Ending>,
    ended: VecDeque<Ended>,
    /// Attempts that have ended promptly since the last survey.
    prompt: usize,
}

/// What the claims mean for the next turn.
#[derive(Default)]
pub(super) struct Survey {
    /// Claims that wait for a permit.
    pub(super) waiting: usize,
    pub(super) prompt: usize,
    /// When the first lease stops being good.
    pub(super) good_until: Option<Instant>,
    pub(super) has_suspect: bool,
}

impl Claims {
    pub(super) fn len(&self) -> usize {
        self.active.len() + self.ended.len()
    }

    pub(super) fn start(&mut self, grant: Grant, good_until: Instant, setup: &Setup) {
        let name: Arc<str> = grant.lease.row.name.as_str().into();
        let attempt = Attempt::new(good_until);
        let info = AttemptInfo {
            late: grant.late,
            timeout: grant.lease.timing.policy.timeout,
            ..grant.identity
        };
        let (own, call, worker) = (attempt.clone(), grant.call, setup.id);
        let (sender, ended) = tokio::sync::oneshot::channel();
        let job = setup.scheduler.spawn_attempt(
            info,
            move |run| super::INSIDE.scope(worker, own.run(call, run)),
            |result| _ = sender.send(result),
        );
        let active = Active {
            lease: grant.lease,
            attempt,
            job,
            claimed: Instant::now(),
        };
        self.active.insert(Arc::clone(&name), active);
        self.ending
            .push(Box::pin(async move { (name, ended.await.ok().flatten()) }));
    }

    /// Waits until an attempt has ended. Cancel safe.
    pub(super) async fn next_end(&mut self) {
        match self.ending.next().await {
            Some((name, result)) => self.note_end(&name, result),
            None => std::future::pending().await,
        }
    }

    /// Waits until there are `count` results to write. Cancel safe.
    pub(super) async fn gather(&mut self, count: usize) {
        while self.ended.len() < count.min(self.len()) {
            self.next_end().await;
        }
    }

    fn note_end(&mut self, name: &str, end: Option<AttemptResult>) {
        let Some(active) = self.active.remove(name) else {
            return;
        };
        let mut result = None;
        if let Stage::Ended { started, ended } = active.attempt.stage() {
            self.prompt += usize::from(ended <= active.claimed + PROMPT);
            let value = active.attempt.take_value();
            let outcome = match end.map(|end| end.outcome) {
                Some(Outcome::Failed(error)) => Outcome::Failed(storable(&error).into()),
                Some(Outcome::Panicked(panic)) => Outcome::Panicked(storable(&panic).into()),
                Some(outcome) => outcome,
                None if value.is_some() => Outcome::Succeeded,
                None => Outcome::Aborted,
            };
            result = Some(RunResult {
                started,
                ended,
                outcome,
                value,
                has_lapsed: active.attempt.has_lapsed(),
            });
        }
        self.ended.push_back(Ended {
            lease: active.lease,
            result,
            good_until: active.attempt.good_until(),
        });
    }

    /// Withdraws the claims that have waited too long, and notes the ends so far.
    pub(super) fn survey(&mut self, now: Instant) -> Survey {
        while self.next_end().now_or_never().is_some() {}
        let mut survey = Survey {
            prompt: std::mem::take(&mut self.prompt),
            ..Survey::default()
        };
        for active in self.active.values() {
            if now >= active.claimed + START_WITHIN && active.attempt.withdraw() {
                active.job.abort();
            }
            survey.waiting += usize::from(active.attempt.stage() == Stage::Waiting);
            survey.has_suspect |= active.lease.row.is_suspect();
        }
        let active = self
            .active
            .values()
            .map(|active| active.attempt.good_until());
        survey.good_until = active
            .chain(self.ended.iter().map(|ended| ended.good_until))
            .min();
        survey
    }

    pub(super) fn is_active(&self, name: &str) -> bool {
        self.active.contains_key(name)
    }

    /// The name and the id of each job that has been held for a while. Short runs cost no look.
    pub(super) fn lasting(&self, now: Instant) -> Vec<(&str, i64)> {
        let lasting = (self.active.iter()).filter(|(_, active)| now >= active.claimed + POLL);
        Vec::from_iter(lasting.map(|(name, active)| (&**name, active.lease.row.id)))
    }

    pub(super) fn unwritten(&self) -> usize {
        self.ended.len()
    }

    /// The oldest results, as many as one turn can write.
    pub(super) fn results(&self) -> impl Iterator<Item = &Ended> {
        let mut bytes = 0;
        self.ended.iter().take_while(move |ended| {
            let value = ended
                .result
                .as_ref()
                .and_then(|result| result.value.as_ref());
            bytes += value.map_or(0, |value| value.as_ref().map_or(0, String::len));
            bytes <= TURN_BYTES
        })
    }

    pub(super) fn forget_results(&mut self, count: usize) {
        self.ended.drain(..count);
    }

    /// The name and the lease of each claim, but for the first `written` results.
    pub(super) fn leases(&self, written: usize) -> Vec<(&str, i64)> {
        let ended = self.ended.iter().skip(written).map(|ended| &ended.lease);
        let leases = self
            .active
            .values()
            .map(|active| &active.lease)
            .chain(ended);
        let leases = leases.filter_map(|Lease { row, .. }| Some((&*row.name, row.progress.lease?)));
        leases.collect()
    }

    /// Extends the leases that were `renewed`, and stops the runs of all others.
    pub(super) fn renew(&mut self, renewed: &HashSet<String>, good_until: Instant) {
        for (name, active) in &mut self.active {
            // Even a lost one is extended, or it would ask for a renewal in every turn.
            if !renewed.contains(&**name) && active.lease.row.progress.lease.take().is_some() {
                tracing::warn!(name = &**name, "stopping a stored run, whose lease is lost");
                active.attempt.withdraw();
                active.job.abort();
            }
            active.attempt.extend(good_until);
        }
        for ended in &mut self.ended {
            ended.good_until = good_until;
        }
    }

    /// Asks the job's run to stop, or withdraws it if it has not started.
    pub(super) fn ask_to_stop(&self, name: &str) {
        self.active.get(name).inspect(|active| active.ask_to_stop());
    }

    pub(super) fn ask_all_to_stop(&self) {
        self.active.values().for_each(Active::ask_to_stop);
    }

    /// Drops the results that another worker is free to overtake, and counts them.
    pub(super) fn give_up_expired(&mut self, now: Instant) -> usize {
        let before = self.ended.len();
        self.ended.retain(|ended| now < ended.good_until);
        before - self.ended.len()
    }
}

impl Active {
    fn ask_to_stop(&self) {
        self.attempt.withdraw();
        self.job.stop();
    }
}
