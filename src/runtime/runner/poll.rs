//! One poll of one task: its start, its panics, its abort and its end.

use std::task::{Context, Poll};

use super::Runner;
use crate::observe::Outcome;
use crate::runtime::dispatch::{Checkout, EntryKind, Ticket};
use crate::runtime::task::{CellContents, Ending, StopCause};
use crate::runtime::{CellId, CurrentTask, TokioRuntime};
use crate::time::Time;
use crate::unwind::{self, contain, drop_contained};

impl Runner<'_> {
    /// Puts the ticket's task in the cell, unless the ticket is out of date. `recently` is a time
    /// shortly before now.
    #[inline(always)]
    pub(super) fn start(
        &self,
        ticket: &Ticket,
        cell: CellId,
        contents: &mut CellContents,
        recently: Time,
    ) {
        let shard = &self.shards[usize::from(ticket.shard)];
        let CellContents { task, trace, .. } = contents;
        *task = shard.start(ticket, cell, |group| trace.set_group(group));
        if let Some(task) = task {
            let (observers, now) = (&self.shared.observers, TokioRuntime::now_on_runtime);
            trace.start(observers, || task.label(), ticket.key, recently, now);
        }
        contents.entry = (ticket.kind == EntryKind::OneShot).then_some((ticket.shard, ticket.id));
        (contents.regions, contents.is_aborted) = (ticket.regions, false);
    }

    /// Polls the task, and ends it if it is done or aborted. Returns whether that is likely to
    /// have woken a plain task.
    #[inline(always)]
    pub(super) fn poll(&self, checkout: &Checkout, contents: &mut CellContents) -> bool {
        let Some(task) = &mut contents.task else {
            return false;
        };
        if let Some(cause) = checkout.abort
            && !std::mem::replace(&mut contents.is_aborted, true)
            && task.interrupt()
        {
            return self.cut_short(contents, Ending::Stopped(cause));
        }
        let current = CurrentTask::new(self.shared.address(), checkout.id, &contents.waker);
        let poll = contain(|| {
            let _span = contents.trace.enter();
            let cx = &mut Context::from_waker(&contents.waker);
            CurrentTask::scope(Some(current), || task.as_mut().poll(cx))
        });
        match (poll, checkout.abort) {
            (Ok(Poll::Pending), _) => true,
            (Ok(Poll::Ready(outcome)), None) => self.end(contents, &outcome, None),
            (Ok(Poll::Ready(_)), Some(cause)) => self.cut_short(contents, Ending::Stopped(cause)),
            (Err(panic), _) => self.cut_short(contents, Ending::Panicked(panic)),
        }
    }

    /// Ends a task that the runtime's shutdown has left behind.
    pub(super) fn abandon(&self, contents: &mut CellContents) {
        self.cut_short(contents, Ending::Stopped(StopCause::Shutdown));
    }

    /// Drops the user's future, and ends the task. A destructor that panics turns a stop into a
    /// panic.
    #[cold]
    fn cut_short(&self, contents: &mut CellContents, mut ending: Ending) -> bool {
        let Some(task) = &mut contents.task else {
            return false;
        };
        if let Err(panic) = contain(|| task.as_mut().discard()) {
            match ending {
                Ending::Panicked(_) => drop_contained(panic),
                _ => ending = Ending::Panicked(panic),
            }
        }
        let outcome = match &ending {
            Ending::Panicked(panic) => Outcome::Panicked(unwind::message(panic).into()),
            _ => Outcome::Aborted,
        };
        self.end(contents, &outcome, Some(ending))
    }

    /// `ending` is `None` if the task has returned. Returns whether a joiner was woken.
    #[inline(always)]
    fn end(&self, contents: &mut CellContents, outcome: &Outcome, ending: Option<Ending>) -> bool {
        let Some(task) = contents.task.take() else {
            return false;
        };
        let now = || self.shared.runtime().now();
        (contents.trace).end(&self.shared.observers, || task.label(), outcome, now);
        if let Some((shard, id)) = contents.entry {
            let ending = ending.unwrap_or(Ending::Done(task));
            return self.shards[usize::from(shard)].finish(id, outcome, ending);
        }
        task.end(outcome);
        drop_contained(task);
        if ending.is_some() {
            drop_contained(ending);
        }
        false
    }
}
