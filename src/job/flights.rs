//! A job's runs that are in flight.
//!
//! ```text
//! Queued ──begin──▶ Running ──end──▶ gone
//!                    ▲   │ failed
//!              begin │   ▼
//!                   BackingOff ◀──▶ Held (the job is paused)
//! ```

use std::collections::VecDeque;

use crate::time::{Deadline, Time};
use crate::wheel::Id;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Leg {
    /// Its first attempt waits for a permit.
    Queued,
    Running,
    /// Running, and not to be retried.
    Aborting,
    /// A retry waits for its time or for a permit.
    BackingOff,
    /// A retry waits for the end of a pause, and has no task.
    Held,
}

pub(super) struct Flight {
    pub(super) number: u64,
    pub(super) attempt: u32,
    pub(super) task: Id,
    pub(super) leg: Leg,
    /// Known once the run has started.
    pub(super) slot: Deadline,
}

/// In the order of their numbers. There is more than one only under `Overlap::Allow`.
#[derive(Default)]
pub(super) struct Flights(pub(super) VecDeque<Flight>);

impl Flights {
    #[inline]
    pub(super) fn add(&mut self, number: u64, task: Id) {
        if self.0.capacity() == 0 {
            self.0.reserve_exact(1);
        }
        self.0.push_back(Flight {
            number,
            attempt: 1,
            task,
            leg: Leg::Queued,
            slot: Deadline::steady(Time::MIN),
        });
    }

    #[inline]
    fn position(&self, number: u64) -> usize {
        let position = self.0.binary_search_by_key(&number, |flight| flight.number);
        position.expect("a run is in flight while it has a task")
    }

    #[inline]
    pub(super) fn get(&mut self, number: u64) -> &mut Flight {
        let position = self.position(number);
        &mut self.0[position]
    }

    #[inline]
    pub(super) fn remove(&mut self, number: u64) {
        self.0.remove(self.position(number));
    }

    pub(super) fn any_running(&self) -> bool {
        self.0
            .iter()
            .any(|flight| matches!(flight.leg, Leg::Running | Leg::Aborting))
    }
}
