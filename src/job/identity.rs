//! What tells one run from all others.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use super::Job;
use super::attempt::Terms;
use crate::time::Deadline;

/// Which attempt at which stored run a job stands for. Its `Run`, events and logs show this in
/// place of its own counts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Identity {
    pub(crate) job: u64,
    pub(crate) slot: Deadline,
    pub(crate) number: u64,
    pub(crate) attempt: u32,
}

impl Job {
    /// The terms as users see them.
    #[inline]
    pub(super) fn shown(&self, terms: Terms) -> Terms {
        self.stored().map_or(terms, |stored| Terms {
            slot: stored.slot,
            number: stored.number,
            attempt: stored.attempt,
            ..terms
        })
    }

    #[inline]
    fn stored(&self) -> Option<&Identity> {
        self.name.as_ref()?.stored.as_deref()
    }

    /// Keys outlive the process, so this format must not change.
    pub(super) fn key(&self, slot: Deadline, number: u64) -> String {
        static PROCESS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let in_memory = || PROCESS.hash_one((std::ptr::from_ref(self), self.sequence));
        let job = self.stored().map_or_else(in_memory, |stored| stored.job);
        format!("{job:016x}-{:016x}-{number}", slot.time.nanos() as u64)
    }

    /// How the latest attempt to fail did so.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn last_failure(&self) -> Option<crate::Outcome> {
        self.record.lock().rare.as_ref()?.last_failure.clone()
    }
}
