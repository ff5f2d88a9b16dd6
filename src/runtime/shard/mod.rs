//! A share of the jobs, behind one lock. Each thread schedules into its own.

mod alarms;
mod handles;
mod one_shots;
mod table;

use std::ops::{DerefMut, Range};
use std::sync::Arc;

pub(crate) use alarms::AlarmId;
pub(crate) use handles::{RawAbortHandle, RawJoinHandle};
pub(super) use table::DueBatch;

use super::dispatch::{EntryKind, GroupId, Ticket};
use super::task::{Ending, StopCause};
use super::{Alarm, BoxedTask, CellId, Membership, Shared, TokioRuntime};
use crate::observe::{Outcome, Stats};
use crate::sync::{Mutex, Padded};
use crate::time::Now;
use crate::wheel::Id;
use one_shots::OneShots;
use table::{Flags, Stage, Table};

/// How far a scheduler is through its life. It only moves forward.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    #[default]
    Open,
    /// Takes no new jobs.
    Draining,
    /// Starts nothing.
    Closed,
}

/// How far a request to stop goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StopMode {
    /// Only what has not started.
    Cancel,
    /// What is running too.
    Abort,
}

pub(crate) struct Shard {
    pub(crate) shared: Arc<Shared>,
    state: Padded<Mutex<ShardState>>,
}

struct ShardState {
    one_shots: OneShots,
    alarms: Table<Arc<dyn Alarm>>,
    /// Sequence numbers that this shard has taken and not used.
    numbers: Range<u64>,
    phase: Phase,
}

impl Shard {
    pub(super) fn new(shared: Arc<Shared>, index: u8, now: Now) -> Shard {
        let state = ShardState {
            one_shots: Table::new(index, now),
            alarms: Table::new(index, now),
            numbers: 0..0,
            phase: Phase::Open,
        };
        let state = Padded(Mutex::new(state));
        Shard { shared, state }
    }

    #[inline(always)]
    fn lock(&self) -> impl DerefMut<Target = ShardState> {
        self.state.0.lock()
    }

    pub(crate) fn is_open(&self) -> bool {
        self.lock().phase == Phase::Open
    }

    pub(super) fn advance_to(&self, phase: Phase) {
        let mut state = self.lock();
        state.phase = state.phase.max(phase);
    }

    pub(super) fn stats(&self) -> Stats {
        let state = self.lock();
        state.one_shots.stats.plus(state.alarms.stats)
    }

    /// Adds what is due to the batch. If `reports_empty`, the driver is woken when a wheel empties.
    pub(super) fn visit(&self, mut now: Now, turn: u64, reports_empty: bool, batch: &mut DueBatch) {
        let mut state = self.lock();
        // Read under the lock, because a timer may have been set after a step back.
        if state.one_shots.has_wall_timers() || state.alarms.has_wall_timers() {
            now.offset = self.shared.settings.wall_clock.read().offset;
            batch.has_read_wall_clock = true;
        }
        state.one_shots.visit(now, turn, reports_empty, batch);
        state.alarms.visit(now, turn, reports_empty, batch);
        batch.alarms += state.alarms.entries.len();
    }

    /// The task for a ticket. `None` if the ticket is out of date, the scheduler has shut down, or
    /// an alarm has nothing to start. A one-shot that has a group tells `on_group` its name.
    #[inline(always)]
    pub(super) fn start(
        &self,
        ticket: &Ticket,
        cell: CellId,
        on_group: impl FnOnce(&Arc<str>),
    ) -> Option<BoxedTask> {
        let mut state = self.lock();
        if state.phase == Phase::Closed {
            return None;
        }
        if ticket.kind == EntryKind::Alarm {
            let entry = state.alarms.start(ticket)?;
            entry.stage = Stage::Unset;
            let owner = Arc::clone(&entry.payload);
            drop(state);
            return owner.start(cell, TokioRuntime::now_on_runtime());
        }
        let entry = state.one_shots.start(ticket)?;
        entry.stage = Stage::Running;
        entry.link.stash(cell);
        if let Some(name) = entry.membership().and_then(Membership::group_name) {
            on_group(name);
        }
        entry.payload.take_task()
    }

    /// Ends a one-shot that was started. Returns whether that woke whoever awaits it.
    #[inline(always)]
    pub(super) fn finish(&self, id: Id, outcome: &Outcome, ending: Ending) -> bool {
        let after_end = (self.lock().one_shots).finish(id, outcome, ending, &self.shared);
        after_end.run()
    }

    /// The owner of an alarm that the driver has collected, unless it has been removed since.
    pub(super) fn alarm(&self, ticket: &Ticket) -> Option<Arc<dyn Alarm>> {
        let state = self.lock();
        let entry = state.alarms.entries.get(ticket.id)?;
        (entry.sequence() == ticket.key.sequence()).then(|| Arc::clone(&entry.payload))
    }

    /// The owners of one chunk of the alarms, or `None` past the last. Going a chunk at a time
    /// keeps the lock from being held for long.
    pub(super) fn alarm_chunk(&self, index: usize) -> Option<Vec<Arc<dyn Alarm>>> {
        let state = self.lock();
        let entries = state.alarms.entries.chunk(index)?;
        // Each owner has exactly one alarm of this kind.
        let entries = entries.filter(|(_, entry)| !entry.flags.has(Flags::FOR_DRIVER));
        Some(
            entries
                .map(|(_, entry)| Arc::clone(&entry.payload))
                .collect(),
        )
    }

    /// Stops the one-shots of `group`, or else all of them. Counts those that had not started.
    pub(super) fn stop_one_shots(
        &self,
        group: Option<GroupId>,
        mode: StopMode,
        cause: StopCause,
    ) -> usize {
        let withdraw_chunk = |index| {
            let table = &mut self.lock().one_shots;
            let chosen = table.entries.chunk(index)?.filter(|(_, entry)| {
                let is_live = entry.stage.is_scheduled() || entry.stage == Stage::Running;
                let own = Membership::lane(entry.membership()).group;
                is_live && group.is_none_or(|group| group == own)
            });
            let ids = Vec::from_iter(chosen.map(|(id, _)| id)).into_iter();
            let tasks = ids.filter_map(|id| Some((id, table.stop(id, mode, &self.shared)?)));
            Some(Vec::from_iter(tasks))
        };
        let mut withdrawn = 0;
        for tasks in (0..)
            .map_while(withdraw_chunk)
            .filter(|tasks| !tasks.is_empty())
        {
            withdrawn += tasks.len();
            let drop_task = |(id, task)| (id, Ending::of_unstarted(Some(task), cause));
            let endings = Vec::from_iter(tasks.into_iter().map(drop_task));
            let mut state = self.lock();
            let settle = |(id, ending)| state.one_shots.settle(id, ending, &self.shared);
            let after_ends = Vec::from_iter(endings.into_iter().map(settle));
            drop(state);
            after_ends.into_iter().for_each(|after| _ = after.run());
        }
        withdrawn
    }
}
