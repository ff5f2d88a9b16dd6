//! The jobs that a worker holds, from their claim until their result is written.
//!
//! The claim loop adds them, the scheduler reports their ends, and the complete loop takes those
//! and then lets the claims go.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

use super::attempt::Runnable;
use super::{MAX_BATCH, MAX_BATCH_AND_BYTES};
use crate::job::AttemptHandle;
use crate::schedule::Exit;
use crate::store::batch_len;
use crate::store::model::{Claim, Ending, Job, Timing, Undo};
use crate::sync::Mutex;

/// The most claims held at once, which bounds a worker on a scheduler with no limit.
const MAX_HELD: usize = 10_000;

/// A job's key and the id of the claim on it. A job can be claimed again before the worker has
/// learnt that its last result was written, so the key alone would not do.
pub(super) type ClaimKey = (i64, i64);

/// A job as it was claimed, with the claim's run begun.
pub(super) struct Claimed {
    pub(super) job: Job,
    /// It has been taken out of the job, which is written without it.
    pub(super) claim: Claim,
    /// `None` if it cannot be read.
    pub(super) timing: Option<Timing>,
    pub(super) undo: Undo,
}

impl Claimed {
    pub(super) fn key(&self) -> ClaimKey {
        (self.job.key, self.claim.id)
    }
}

/// How a claim has ended.
pub(super) enum End {
    Attempted(Ending, Exit),
    /// It had nothing to run, or was given up before its attempt started.
    Unstarted,
    /// The job may be what kills workers, and this worker has one such job already.
    PutOff,
    /// This worker cannot read the job, for this reason.
    Unreadable(String),
}

/// What a job that is held has become through an edit.
pub(super) struct EditSeen {
    /// It differs from the claimed job's id if that job was removed, and a new one has its name.
    pub(super) job_id: i64,
    pub(super) is_removed: bool,
    pub(super) is_aborting: bool,
}

struct Held {
    job_id: i64,
    has_crashed_often: bool,
    state: HeldState,
}

enum HeldState {
    /// It waits for the start that its group's rate allows.
    Delayed(Box<Runnable>),
    /// The scheduler has it, or has had it.
    Spawned(AttemptHandle),
    /// It never went to the scheduler, and waits only for its end to be written.
    Ended,
}

#[derive(Default)]
pub(super) struct Claims {
    /// Whoever holds this lock may take that of `ended`, but never the other way round.
    held: Mutex<HashMap<ClaimKey, Held>>,
    ended: Mutex<VecDeque<(Box<Claimed>, End)>>,
    /// How many attempts wait for a permit.
    waiting: AtomicUsize,
    /// How many attempts have ended soon after they were spawned, since the claim loop last asked.
    prompt_ends: AtomicUsize,
    frequent_crashers: AtomicUsize,
    /// The claim loop has ended, so no claim will be added.
    is_closed: AtomicBool,

    /// For the complete loop: there is something to write, or the claims are closed.
    pub(super) has_ends: Notify,
    /// For the claim loop: the scheduler may have room.
    pub(super) has_room: Arc<Notify>,
    /// For the claim loop: results were written, which may have made jobs due.
    pub(super) has_written: Notify,
    has_added: Notify,
}

impl Claims {
    pub(super) fn is_empty(&self) -> bool {
        self.held.lock().is_empty()
    }

    pub(super) async fn wait_for_any(&self) {
        while self.is_empty() {
            self.has_added.notified().await;
        }
    }

    pub(super) fn keys(&self) -> HashSet<ClaimKey> {
        self.held.lock().keys().copied().collect()
    }

    /// How many more may be added. None if results pile up, since the database is then behind.
    pub(super) fn capacity(&self) -> usize {
        if self.ended.lock().len() > 2 * MAX_BATCH {
            return 0;
        }
        MAX_HELD.saturating_sub(self.held.lock().len())
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.load(SeqCst)
    }

    pub(super) fn prompt_ends(&self) -> usize {
        self.prompt_ends.load(SeqCst)
    }

    pub(super) fn forget_prompt_ends(&self) {
        self.prompt_ends.store(0, SeqCst);
    }

    /// Whether it holds a run that has crashed often, and so may be what kills workers.
    pub(super) fn has_frequent_crasher(&self) -> bool {
        self.frequent_crashers.load(SeqCst) > 0
    }

    /// Holds a claim, and gives it to the scheduler unless it `is_delayed`.
    pub(super) fn add(&self, runnable: Runnable, is_delayed: bool) {
        let (key, job) = (runnable.claimed.key(), &runnable.claimed.job);
        let (job_id, has_crashed_often) = (job.id, job.has_crashed_often());
        self.frequent_crashers
            .fetch_add(has_crashed_often.into(), SeqCst);
        // The lock is held until the claim is in the map, since its attempt may end at once.
        let mut all = self.held.lock();
        let state = match is_delayed {
            true => HeldState::Delayed(Box::new(runnable)),
            false => self.spawn(runnable),
        };
        let held = Held {
            job_id,
            has_crashed_often,
            state,
        };
        all.insert(key, held);
        self.has_added.notify_one();
    }

    /// Holds a claim that makes no attempt, until its end is written.
    pub(super) fn add_ended(&self, claimed: Box<Claimed>, end: End, is_prompt: bool) {
        let held = Held {
            job_id: claimed.job.id,
            has_crashed_often: false,
            state: HeldState::Ended,
        };
        self.held.lock().insert(claimed.key(), held);
        self.on_end(claimed, end, is_prompt);
    }

    fn spawn(&self, runnable: Runnable) -> HeldState {
        self.waiting.fetch_add(1, SeqCst);
        HeldState::Spawned(runnable.spawn())
    }

    /// Gives a delayed claim to the scheduler, unless it has been withdrawn.
    pub(super) fn spawn_delayed(&self, key: ClaimKey) {
        if let Some(held) = self.held.lock().get_mut(&key) {
            held.state = match std::mem::replace(&mut held.state, HeldState::Ended) {
                HeldState::Delayed(runnable) => self.spawn(*runnable),
                other => other,
            };
        }
    }

    /// An attempt has its permit, or will never ask for it again.
    pub(super) fn on_wait_over(&self) {
        if self.waiting.fetch_sub(1, SeqCst) == 1 {
            self.has_room.notify_one();
        }
    }

    pub(super) fn on_end(&self, claimed: Box<Claimed>, end: End, is_prompt: bool) {
        self.prompt_ends.fetch_add(is_prompt.into(), SeqCst);
        self.ended.lock().push_back((claimed, end));
        self.has_ends.notify_one();
        self.has_room.notify_one();
    }

    /// Takes a batch of the claims that have ended.
    pub(super) fn take_ended(&self) -> Vec<(Box<Claimed>, End)> {
        let mut ended = self.ended.lock();
        let sizes = ended.iter().map(|(_, end)| match end {
            End::Attempted(ending, _) => ending.value.as_ref().map_or(0, String::len),
            _ => 0,
        });
        let count = batch_len(sizes, MAX_BATCH_AND_BYTES);
        ended.drain(..count).collect()
    }

    /// Lets go of claims whose ends are written, or never will be.
    pub(super) fn release(&self, keys: &[ClaimKey]) {
        let mut held = self.held.lock();
        let released = Vec::from_iter(keys.iter().filter_map(|key| held.remove(key)));
        drop(held);
        let frequent_crashers = released.iter().filter(|it| it.has_crashed_often).count();
        self.frequent_crashers.fetch_sub(frequent_crashers, SeqCst);
        self.has_written.notify_one();
        self.has_room.notify_one();
    }

    /// Hands back those of the claims that have not started. Returns whether there were any.
    pub(super) fn withdraw(&self, keys: &[ClaimKey]) -> bool {
        let handles = self.take_handles(Some(keys));
        handles.iter().filter(|handle| handle.withdraw()).count() > 0
    }

    /// Hands back the claims that have not started, and tells the others through `Run::stopping`.
    pub(super) fn stop_all(&self) {
        self.take_handles(None).iter().for_each(AttemptHandle::stop);
    }

    /// Hands back the claims that have not started, and drops the others at their next `.await`.
    pub(super) fn abort_all(&self) {
        let handles = self.take_handles(None);
        handles.iter().for_each(AttemptHandle::abort);
    }

    pub(super) fn follow_edit(&self, key: ClaimKey, edit: EditSeen) {
        let job_id = self.held.lock().get(&key).map(|held| held.job_id);
        for handle in self.take_handles(Some(&[key])) {
            if edit.is_aborting {
                handle.abort();
            } else if edit.is_removed || job_id != Some(edit.job_id) {
                handle.stop();
            } else {
                // If it has not started, it is claimed anew as it is now.
                handle.withdraw();
            }
        }
    }

    /// The handles of those of the claims, or of all, that the scheduler has. The delayed ones
    /// among them are handed back. The caller uses the handles with no lock held, since that can
    /// drop a job's arguments and so run the user's code.
    fn take_handles(&self, keys: Option<&[ClaimKey]>) -> Vec<AttemptHandle> {
        let (mut held, mut handles, mut delayed) = (self.held.lock(), Vec::new(), Vec::new());
        let mut visit = |held: &mut Held| match std::mem::replace(&mut held.state, HeldState::Ended)
        {
            HeldState::Delayed(runnable) => delayed.push(runnable),
            HeldState::Spawned(handle) => {
                handles.push(handle.clone());
                held.state = HeldState::Spawned(handle);
            }
            HeldState::Ended => {}
        };
        match keys {
            Some(keys) => keys
                .iter()
                .for_each(|key| _ = held.get_mut(key).map(&mut visit)),
            None => held.values_mut().for_each(visit),
        }
        drop(held);
        for runnable in delayed {
            self.on_end(runnable.claimed, End::Unstarted, false);
        }
        handles
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.has_ends.notify_one();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Aborts and forgets all claims, at the worker's end.
    pub(super) fn abandon(&self) {
        self.abort_all();
        let held = std::mem::take(&mut *self.held.lock());
        drop(held);
    }
}
