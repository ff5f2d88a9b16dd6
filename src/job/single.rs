//! One attempt, for a caller that decides for itself when runs begin and what follows them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::Run;
use super::attempt::{self, AttemptOwner, Start};
use super::context::{RunId, RunSource};
use super::output::AttemptResult;
use crate::observe::Label;
use crate::runtime::{
    Alarm, AlarmId, BoxedTask, CellId, FiredBy, Membership, SchedulerChange, Shard, StopMode,
};
use crate::schedule::Attempts;
use crate::sync::Mutex;
use crate::time::{Deadline, Now, Time};
use crate::unwind::{drop_contained, shield};

/// What the attempt is, for its `Run`, its events and its place in the queue.
pub(crate) struct AttemptInfo {
    pub(crate) name: Arc<str>,
    pub(crate) handler: Arc<str>,
    pub(crate) group: Option<Arc<str>>,
    pub(crate) priority: i16,
    /// With the slot and the number, this makes the idempotency key.
    pub(crate) job: u64,
    pub(crate) slot: Deadline,
    pub(crate) number: u64,
    pub(crate) attempt: u32,
    /// When it came due, on the steady clock. That is also its place in the queue.
    pub(crate) due: Time,
    pub(crate) timeout: Option<Duration>,
    pub(crate) metadata: BTreeMap<String, String>,
}

type MakeTask = Box<dyn FnOnce(Arc<SingleAttempt>, Start) -> BoxedTask + Send>;
type OnEnd = Box<dyn FnOnce(Option<AttemptResult>) + Send>;

struct SingleAttempt {
    shard: Arc<Shard>,
    membership: Membership,
    info: AttemptInfo,
    state: Mutex<SingleState>,
}

struct SingleState {
    stage: Stage,
    /// `None` if the scheduler has refused it, and after its end.
    alarm: Option<AlarmId>,
    on_end: Option<OnEnd>,
    is_stopping: bool,
    changed: Option<Arc<Notify>>,
}

enum Stage {
    Queued(MakeTask),
    Running(CellId),
    Ended,
}

/// Stops an attempt. Dropping it does nothing.
#[derive(Clone)]
pub(crate) struct AttemptHandle(Arc<SingleAttempt>);

impl AttemptHandle {
    /// Queues the attempt. `on_end` is called once, with no lock held, and gets `None` if the
    /// attempt never started.
    pub(crate) fn spawn<Fut>(
        shard: &Arc<Shard>,
        membership: Membership,
        info: AttemptInfo,
        start: impl FnOnce(Run) -> Fut + Send + 'static,
        on_end: impl FnOnce(Option<AttemptResult>) + Send + 'static,
    ) -> AttemptHandle
    where
        Fut: Future<Output = AttemptResult> + Send + 'static,
    {
        let make = |owner: &Arc<SingleAttempt>, run| start(Run::new(owner.clone(), run));
        let now = shard.shared.runtime().now();
        let due = Deadline::steady(info.due.min(now));
        let single = Arc::new(SingleAttempt {
            shard: Arc::clone(shard),
            membership,
            info,
            state: Mutex::new(SingleState {
                stage: Stage::Queued(Box::new(|owner, start| {
                    attempt::task(owner, start, false, make)
                })),
                alarm: None,
                on_end: Some(Box::new(on_end)),
                is_stopping: false,
                changed: None,
            }),
        });
        let mut state = single.state.lock();
        state.alarm = shard.add_alarm(
            single.clone(),
            FiredBy::Runner,
            shard.shared.next_sequence(),
        );
        let alarm = state
            .alarm
            .inspect(|&alarm| shard.set_alarm(alarm, due, now));
        drop(state);
        if alarm.is_none() {
            single.withdraw();
        }
        AttemptHandle(single)
    }

    /// Keeps the attempt from starting. `false` if it has started or ended.
    pub(crate) fn withdraw(&self) -> bool {
        self.0.withdraw()
    }

    /// Withdraws the attempt, or else tells it through `Run::stopping`.
    pub(crate) fn stop(&self) {
        self.0.stop(StopMode::Cancel);
    }

    /// Withdraws the attempt, or else drops it at its next `.await`.
    pub(crate) fn abort(&self) {
        self.0.stop(StopMode::Abort);
    }
}

impl SingleAttempt {
    fn withdraw(&self) -> bool {
        let mut state = self.state.lock();
        if !matches!(state.stage, Stage::Queued(_)) {
            return false;
        }
        self.shard.count_cancelled(self.membership());
        let (unstarted, on_end) = self.finish(&mut state);
        drop(state);
        drop_contained(unstarted);
        on_end.into_iter().for_each(|on_end| on_end(None));
        true
    }

    /// Returns whether that kept it from starting.
    fn stop(&self, mode: StopMode) -> bool {
        if self.withdraw() {
            return true;
        }
        let mut state = self.state.lock();
        state.is_stopping = true;
        if let (&Stage::Running(cell), StopMode::Abort) = (&state.stage, mode) {
            self.shard.abort_attempt(cell);
        }
        let changed = state.changed.clone();
        drop(state);
        changed.inspect(|changed| shield(|| changed.notify_waiters()));
        false
    }

    fn finish(&self, state: &mut SingleState) -> (Stage, Option<OnEnd>) {
        if let Some(alarm) = state.alarm.take() {
            self.shard.remove_alarm(alarm);
        }
        let stage = std::mem::replace(&mut state.stage, Stage::Ended);
        (stage, state.on_end.take())
    }
}

impl Alarm for SingleAttempt {
    fn start(self: Arc<Self>, cell: CellId, now: Time) -> Option<BoxedTask> {
        let mut state = self.state.lock();
        let Stage::Queued(make_task) = std::mem::replace(&mut state.stage, Stage::Ended) else {
            self.shard.end_attempt(self.membership(), None, None);
            return None;
        };
        state.stage = Stage::Running(cell);
        drop(state);
        let info = &self.info;
        let run = RunId {
            slot: info.slot,
            number: info.number,
            attempts: Attempts {
                ended: info.attempt.saturating_sub(1),
                ..Attempts::default()
            },
            key_id: None,
        };
        let times_out = info.timeout.map_or(Time::NEVER, |timeout| now + timeout);
        Some(make_task(self, Start { run, times_out }))
    }

    fn notify(self: Arc<Self>, change: SchedulerChange) -> bool {
        matches!(change, SchedulerChange::Closing) && self.stop(StopMode::Cancel)
    }

    fn membership(&self) -> Option<&Membership> {
        Some(&self.membership)
    }
}

impl AttemptOwner for SingleAttempt {
    fn on_end(self: &Arc<Self>, _: &RunId, result: AttemptResult) {
        (self.shard).end_attempt(self.membership(), Some(&result.outcome), None);
        let (_, on_end) = self.finish(&mut self.state.lock());
        if let Some(on_end) = on_end {
            on_end(Some(result));
        }
    }
}

impl RunSource for SingleAttempt {
    fn label(&self) -> Label<'_> {
        Label {
            name: Some(&self.info.name),
            group: self.info.group.as_ref(),
            handler: Some(&self.info.handler),
            ..Label::ONE_SHOT
        }
    }

    fn key_id(&self) -> u64 {
        self.info.job
    }

    fn metadata(&self) -> Option<&BTreeMap<String, String>> {
        Some(&self.info.metadata)
    }

    fn now(&self) -> Now {
        self.shard.shared.now()
    }

    fn is_stopping(&self) -> bool {
        self.state.lock().is_stopping
    }

    fn changed(&self) -> Arc<Notify> {
        Arc::clone(self.state.lock().changed.get_or_insert_default())
    }
}
