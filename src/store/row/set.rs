//! Leaving a declared set, and coming back to one.

use super::Row;
use crate::store::micros::Micros;

impl Row {
    /// Stops the job, as it has left its set. Like a finished one-shot, it is pruned in time.
    pub(in crate::store) fn retire(&mut self, now: Micros) {
        // Its slots stop as a disabled job's do, but `enabled` stays the operator's to decide.
        let enabled = self.enabled;
        self.set_enabled(false, now);
        (self.enabled, self.retired, self.set) = (enabled, true, None);
        self.rest_if_retired(now);
    }

    /// Lets a retired job carry on. The slots that it has missed meanwhile are not replayed.
    pub(in crate::store) fn reinstate(&mut self, now: Micros) {
        let enabled = std::mem::replace(&mut self.enabled, false);
        self.retired = false;
        // This stands for a run in flight. Otherwise the plan decides.
        (self.progress.due_at, self.progress.finished_at) = (Some(now), None);
        self.set_enabled(enabled, now);
    }

    /// Keeps a retired job from becoming due, whatever else has just happened to it.
    pub(super) fn rest_if_retired(&mut self, now: Micros) {
        if self.retired {
            (self.progress.due_at, self.progress.finished_at) = (None, Some(now));
        }
    }
}
