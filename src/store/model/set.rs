//! Leaving a declared set, and coming back to one.

use super::Job;
use crate::store::micros::Micros;

impl Job {
    /// Stops the job, as it has left its set. Like a finished one-shot, it is pruned in time.
    pub(crate) fn retire(&mut self, now: Micros) {
        // Its slots stop as a disabled job's do, but `enabled` stays the operator's to decide.
        let enabled = self.progress.enabled;
        self.set_enabled(false, now);
        (self.progress.enabled, self.progress.retired, self.set) = (enabled, true, None);
        self.finish_if_retired(now);
    }

    /// Lets a retired job carry on. The slots that it has missed meanwhile are not replayed.
    pub(crate) fn reinstate(&mut self, now: Micros) {
        let enabled = std::mem::replace(&mut self.progress.enabled, false);
        self.progress.retired = false;
        // A run in flight goes on at once. If there is none, the plan sets the time again below.
        (self.progress.due_at, self.progress.finished_at) = (Some(now), None);
        self.set_enabled(enabled, now);
    }

    /// Keeps a retired job from becoming due, whatever else has just happened to it.
    pub(super) fn finish_if_retired(&mut self, now: Micros) {
        if self.progress.retired {
            (self.progress.due_at, self.progress.finished_at) = (None, Some(now));
        }
    }
}
