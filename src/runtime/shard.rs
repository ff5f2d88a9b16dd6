//! A share of the timers behind one lock. Each thread schedules into its own.

use std::ops::{DerefMut, Range};
use std::sync::Arc;

use super::alarms::Alarms;
use super::entry::{Entry, Owner, Stage};
use super::holdings::Holdings;
use super::hub::Notice;
use super::ready::Ticket;
use super::tasks::{Ending, Tasks};
use super::{Alarm, BoxedTask, Hub, Stats};
use crate::sync::{Mutex, Padded};
use crate::time::{Clock, Now, Time};
use crate::unwind::{self, contain};
use crate::wheel::{Id, Key};

/// Names a task in its shard, even after the id has been reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskId {
    pub(crate) sequence: u64,
    pub(crate) id: Id,
}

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

/// What the driver gathers on a visit to the shards.
pub(super) struct Harvest {
    pub(super) tickets: Vec<Ticket>,
    pub(super) alarms: Vec<(Key, Arc<dyn Alarm>)>,
    pub(super) next_visit: Time,
    pub(super) holdings: Holdings,
    pub(super) queued: usize,
}

impl Default for Harvest {
    fn default() -> Harvest {
        Harvest {
            tickets: Vec::new(),
            alarms: Vec::new(),
            next_visit: Time::NEVER,
            holdings: Holdings::NONE,
            queued: 0,
        }
    }
}

pub(crate) struct Shard {
    pub(crate) hub: Arc<Hub>,
    state: Padded<Mutex<State>>,
}

pub(super) struct State {
    pub(super) tasks: Tasks,
    pub(super) alarms: Alarms,
    /// Sequence numbers that this shard has taken and not used.
    pub(super) numbers: Range<u64>,
    pub(super) phase: Phase,
    /// The driver wants to hear when the last of any of these is gone.
    watched: Holdings,
}

impl State {
    pub(super) fn honours(&self, ticket: &Ticket) -> bool {
        match ticket.is_alarm {
            true => self.alarms.honours(ticket),
            false => self.tasks.honours(ticket),
        }
    }

    fn holdings(&self) -> Holdings {
        let set_on = |clock| self.tasks.table.set_on(clock) + self.alarms.table.set_on(clock) > 0;
        (Holdings::STEADY_TIMERS.when(set_on(Clock::Steady)))
            .and(Holdings::WALL_TIMERS.when(set_on(Clock::Wall)))
            .and(Holdings::WAITING_TASKS.when(self.tasks.stats.waiting > 0))
            .and(Holdings::ALARMS.when(self.alarms.table.timers.len() > 0))
    }
}

impl Shard {
    pub(super) fn new(hub: Arc<Hub>, index: u16, now: Now) -> Shard {
        let state = State {
            tasks: Tasks::new(index, now),
            alarms: Alarms::new(index, now),
            numbers: 0..0,
            phase: Phase::Open,
            watched: Holdings::NONE,
        };
        Shard {
            hub,
            state: Padded(Mutex::new(state)),
        }
    }

    /// For a change that the driver need not hear of.
    #[inline]
    pub(super) fn lock(&self) -> impl DerefMut<Target = State> {
        self.state.0.lock()
    }

    /// Makes a change under the lock, and then tells the hub what it has to know.
    #[inline(always)]
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut State, &mut Notice) -> R) -> R {
        let mut notice = Notice::default();
        let mut state = self.lock();
        let result = change(&mut state, &mut notice);
        if state.watched != Holdings::NONE {
            let holdings = state.holdings();
            if holdings.and(state.watched) != holdings {
                state.watched = Holdings::NONE;
                notice.poke = true;
            }
        }
        drop(state);
        self.hub.announce(notice);
        result
    }

    /// Adds what is due to the harvest.
    pub(super) fn visit(&self, mut now: Now, watched: Holdings, harvest: &mut Harvest) {
        let mut state = self.lock();
        // A timer may have been set after a step back that `now` knows nothing of.
        if state.holdings().any_of(Holdings::WALL_TIMERS) {
            now.offset = self.hub.wall_clock.read().offset;
        }
        let next_task = state.tasks.visit(now, &mut harvest.tickets);
        let next_alarm = state
            .alarms
            .visit(now, &mut harvest.tickets, &mut harvest.alarms);
        let holdings = state.holdings();
        state.watched = watched.among(holdings);
        harvest.next_visit = harvest.next_visit.min(next_task).min(next_alarm);
        harvest.holdings = harvest.holdings.and(holdings);
        harvest.queued += state.tasks.stats.queued + state.alarms.queued;
    }

    pub(crate) fn is_open(&self) -> bool {
        self.lock().phase == Phase::Open
    }

    pub(super) fn stats(&self) -> Stats {
        let state = self.lock();
        let mut stats = state.tasks.stats;
        let alarms = &state.alarms;
        stats.waiting += alarms.table.set_on(Clock::Steady) + alarms.table.set_on(Clock::Wall);
        stats.queued += alarms.queued;
        stats
    }

    /// Every alarm, gathered a chunk at a time so that the lock is never held for long.
    pub(super) fn alarms(&self) -> impl Iterator<Item = Arc<dyn Alarm>> {
        (0..)
            .map_while(|index| self.lock().alarms.chunk(index))
            .flatten()
    }

    /// Applies `change` to each task that `select` picks, a chunk at a time.
    fn sweep<T>(
        &self,
        select: impl Fn(Id, &Entry) -> bool,
        change: impl Fn(&mut Tasks, Id) -> T,
    ) -> impl Iterator<Item = Vec<T>> {
        (0..).map_while(move |index| {
            self.update(|state, _| {
                let entries = state.tasks.table.timers.chunk(index)?;
                let ids = entries.filter_map(|(id, entry)| select(id, entry).then_some(id));
                let ids = Vec::from_iter(ids).into_iter();
                Some(ids.map(|id| change(&mut state.tasks, id)).collect())
            })
        })
    }

    /// Cancels the one-shot tasks that have not started, and counts them.
    pub(super) fn cancel_for_shutdown(&self) -> usize {
        let is_unstarted = |_, entry: &Entry| {
            matches!(entry.stage, Stage::Waiting(_) | Stage::Queued)
                && entry.owner != Owner::Schedule
        };
        let mut cancelled = 0;
        for chunk in self.sweep(is_unstarted, |tasks, id| (id, tasks.withdraw(id))) {
            cancelled += chunk.len();
            let dispose = |(id, task)| (id, dispose(task, Ending::ShutDown));
            let endings = Vec::from_iter(chunk.into_iter().map(dispose));
            let mut state = self.lock();
            let settle = |(id, ending)| state.tasks.settle(id, ending);
            let aftermaths = Vec::from_iter(endings.into_iter().map(settle));
            drop(state);
            aftermaths
                .into_iter()
                .for_each(|aftermath| _ = aftermath.carry_out());
        }
        cancelled
    }

    /// Aborts the running tasks but for one, and counts them.
    pub(super) fn abort_for_shutdown(&self, spared: Option<TaskId>) -> usize {
        let is_running = |id, entry: &Entry| {
            let sequence = entry.link.key().sequence();
            entry.stage == Stage::Running && spared != Some(TaskId { sequence, id })
        };
        let interrupt = |tasks: &mut Tasks, id| tasks.interrupt(id, Stage::AbortingForShutdown);
        let runners = self.sweep(is_running, interrupt).flatten();
        runners
            .inspect(|runner| runner.iter().for_each(|runner| runner.wake()))
            .count()
    }

    /// Aborts a task if it is running.
    pub(crate) fn interrupt(&self, task: TaskId) {
        let mut state = self.lock();
        let exists = state.tasks.get(task).is_some();
        let runner = exists.then(|| state.tasks.interrupt(task.id, Stage::Aborting));
        drop(state);
        runner.flatten().inspect(|runner| runner.wake());
    }
}

/// Drops a task that was withdrawn. It ends as `ending` unless its destructor panics.
#[inline(always)]
pub(super) fn dispose(task: Option<BoxedTask>, ending: Ending) -> Ending {
    match contain(|| drop(task)) {
        Ok(()) => ending,
        Err(panic) => {
            unwind::log_destructor(&panic);
            Ending::Panicked(panic)
        }
    }
}
