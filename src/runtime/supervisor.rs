//! The driver's care of the runners: how many to summon, and when to let them go.

use std::sync::Arc;
use std::time::Duration;

use super::dispatch::{Dispatch, Summons};
use super::runner::QUICK_TASK;
use super::signal::Signal;
use crate::time::{Time, nanos};

/// How soon a supervising driver looks again.
const NAP: Duration = Duration::from_micros(500);

/// A runner needs about this long to get going, so the queue's pace is judged no sooner.
const START_UP: Duration = Duration::from_micros(30);

/// Spare runners wait for work that is at most this far off.
const NEAR: Duration = Duration::from_millis(50);

/// Half of the spare runners leave at this interval.
const DECAY: Duration = Duration::from_millis(100);

/// The driver hands over on its first turns with work, and later once in this long. That covers
/// a quiet scheduler fully, and costs a busy one next to nothing.
const HAND_OVER_INTERVAL: Duration = Duration::from_millis(50);
const FIRST_HAND_OVERS: u32 = 16;

pub(super) struct Supervisor {
    workers: usize,
    /// When the queue's pace was last judged.
    judged: Time,
    decayed: Time,
    handed_over: Time,
    first_hand_overs: u32,
}

/// What to do once the dispatch lock is released.
#[derive(Default)]
pub(super) struct Orders {
    pub(super) summoned: Vec<Summons>,
    pub(super) dismissed: Vec<Arc<Signal>>,
    /// The runner will start on this worker, and may hold it. If the other workers are asleep,
    /// none of them is watching Tokio's timers. So the driver yields, which wakes one to steal it.
    pub(super) hand_over: bool,
}

impl Supervisor {
    pub(super) fn new(workers: usize, now: Time) -> Supervisor {
        Supervisor {
            workers,
            judged: now,
            decayed: now,
            handed_over: now,
            first_hand_overs: FIRST_HAND_OVERS,
        }
    }

    /// Returns when to look again. `next_visit` is when more work may fall due.
    pub(super) fn review(
        &mut self,
        dispatch: &mut Dispatch,
        now: Time,
        next_visit: Time,
        orders: &mut Orders,
    ) -> Time {
        self.summon(dispatch, now, next_visit, orders);

        dispatch.keeps_runners = next_visit <= now + NEAR || dispatch.bell.supervising;
        if !dispatch.resting.is_empty() && (!dispatch.keeps_runners || self.decayed + DECAY <= now)
        {
            self.decayed = now;
            let half = dispatch.resting.len() / 2;
            orders.dismissed = dispatch.dismiss(if dispatch.keeps_runners { half } else { 0 });
        }
        if dispatch.bell.supervising {
            now + NAP
        } else {
            Time::NEVER
        }
    }

    fn summon(
        &mut self,
        dispatch: &mut Dispatch,
        now: Time,
        next_visit: Time,
        orders: &mut Orders,
    ) {
        let startable = match dispatch.is_open() {
            true => dispatch.ready.len().min(dispatch.free_permits()),
            false => 0,
        };
        let unattended = dispatch.looking == 0;
        let was_supervising = dispatch.bell.supervising;
        let elapsed = now - self.judged;
        let may_judge = was_supervising && elapsed >= nanos(START_UP);
        let is_slow = may_judge && elapsed > nanos(QUICK_TASK) * i128::from(dispatch.taken);
        if may_judge || !was_supervising {
            (self.judged, dispatch.taken) = (now, 0);
        }
        let wanted = match (unattended, is_slow) {
            (true, _) => 1,
            (false, true) => self.workers - 1,
            (false, false) => 0,
        };
        orders
            .summoned
            .extend((0..wanted.min(startable)).map(|_| dispatch.summon()));

        let has_help = self.workers > 1;
        dispatch.bell.supervising = has_help && startable > usize::from(unattended);
        if has_help && !orders.summoned.is_empty() {
            let is_wary = dispatch.saw_hog
                || self.first_hand_overs > 0
                || self.handed_over + HAND_OVER_INTERVAL <= now;
            if dispatch.bell.supervising || (is_wary && next_visit != Time::NEVER) {
                self.first_hand_overs = self.first_hand_overs.saturating_sub(1);
                (orders.hand_over, self.handed_over) = (true, now);
            }
        }
    }
}
