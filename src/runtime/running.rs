//! One task from its start to its end: panics, aborts, spans, logs and events.

use std::sync::Arc;
use std::task::{Context, Poll};

use tracing::Span;

use super::entry::Owner;
use super::ready::Ticket;
use super::signal::Signal;
use super::tasks::Ending;
use super::{BoxedTask, Event, Host, Inside, Label, Outcome, Phase, Shard, TaskId};
use crate::unwind::{self, Panic, contain, drop_contained, shield};
use crate::wheel::Id;

/// A task that a runner has taken from its entry. Dropping this before its end, as the runtime
/// does when it shuts down, still ends the entry.
pub(super) struct Running<'a> {
    shard: &'a Shard,
    id: TaskId,
    /// `None` after the end.
    task: Option<BoxedTask>,
    owner: Owner,
    span: Span,
    /// An abort is waiting for a task that cannot be dropped.
    aborted: bool,
    pub(super) woke_joiner: bool,
}

impl<'a> Running<'a> {
    /// `None` if the ticket is stale, the scheduler has shut down or the task declines.
    #[inline]
    pub(super) fn start(shard: &'a Shard, ticket: Ticket) -> Option<Running<'a>> {
        let (id, task, owner) = begin(shard, &ticket)?;
        let late = || shard.hub.host.now().since(ticket.key.deadline());
        let mut span = Span::none();
        shield(|| {
            span = tracing::info_span!(
                "job",
                name = task.label().name.map(|name| &**name),
                run = task.label().run,
                attempt = task.label().attempt,
                late = ?late(),
            )
        });
        shard.hub.events.emit(|| {
            let Label { name, run, attempt } = task.label();
            let (name, late) = (name.cloned(), late());
            Event::Started {
                name,
                run,
                attempt,
                late,
            }
        });
        Some(Running {
            shard,
            id: TaskId {
                sequence: ticket.key.sequence(),
                id,
            },
            task: Some(task),
            owner,
            span,
            aborted: false,
            woke_joiner: false,
        })
    }

    /// Polls the task, and ends it if it is done.
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(task) = &mut self.task else {
            return Poll::Ready(());
        };
        let inside = Some(Inside::new(&self.shard.hub, self.id));
        let poll = || {
            let _span = self.span.enter();
            Inside::scope(inside, || task.as_mut().poll(cx))
        };
        match contain(poll) {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(_)) if self.aborted => self.cut_short(None, Ending::Cancelled),
            Ok(Poll::Ready(outcome)) => self.end(outcome, None),
            Err(panic) => self.cut_short(Some(panic), Ending::Cancelled),
        }
        Poll::Ready(())
    }

    /// Lets an abort reach the runner from now on.
    pub(super) fn suspend(&self, runner: &Arc<Signal>) {
        self.shard.lock().tasks.suspend(self.id.id, runner);
    }

    /// Ends the task at once if it can be dropped, and otherwise when it is done.
    pub(super) fn abort(&mut self) {
        if std::mem::replace(&mut self.aborted, true) {
            return;
        }
        if self.task.as_ref().is_some_and(|task| task.interrupt()) {
            self.cut_short(None, Ending::Cancelled);
        }
    }

    /// Drops the user's future, after a panic or else to end it as `ending`.
    fn cut_short(&mut self, mut panic: Option<Panic>, ending: Ending) {
        let Some(task) = &mut self.task else { return };
        if let Err(again) = contain(|| task.as_mut().discard()) {
            match panic {
                Some(_) => drop_contained(again),
                None => panic = Some(again),
            }
        }
        match panic {
            Some(panic) => {
                let outcome = Outcome::Panicked(unwind::message(&panic).into());
                self.end(outcome, Some(Ending::Panicked(panic)));
            }
            None => self.end(Outcome::Aborted, Some(ending)),
        }
    }

    /// `ending` is `None` if the task ran to its end.
    #[inline]
    fn end(&mut self, outcome: Outcome, ending: Option<Ending>) {
        let Some(task) = self.task.take() else { return };
        if outcome.is_failure() {
            shield(|| self.log_failure(task.label(), &outcome));
        }
        if !self.span.is_none() {
            shield(|| self.span = Span::none());
        }
        self.shard.hub.events.emit(|| {
            let Label { name, run, attempt } = task.label();
            let (name, outcome) = (name.cloned(), outcome.clone());
            Event::Ended {
                name,
                run,
                attempt,
                outcome,
            }
        });
        if self.owner == Owner::Schedule {
            task.end(self.id.id, outcome);
            if ending.is_some() {
                drop_contained(ending);
            }
            return drop_contained(task);
        }
        let ending = ending.unwrap_or(Ending::Done(task));
        let aftermath = self.shard.lock().tasks.finish(self.id.id, &outcome, ending);
        self.woke_joiner = aftermath.carry_out();
    }

    #[cold]
    fn log_failure(&self, Label { name, run, attempt }: Label<'_>, outcome: &Outcome) {
        let name = name.map(|name| &**name);
        let _span = self.span.enter();
        // The user's text goes in fields, which subscribers escape.
        match outcome {
            Outcome::Failed(error) => {
                tracing::error!(name, run, attempt, error = &**error, "job failed");
            }
            Outcome::Panicked(panic) => {
                tracing::error!(name, run, attempt, panic = &**panic, "job panicked");
            }
            _ => tracing::error!(name, run, attempt, "job timed out"),
        }
    }
}

#[inline]
fn begin(shard: &Shard, ticket: &Ticket) -> Option<(Id, BoxedTask, Owner)> {
    let mut state = shard.lock();
    if state.phase == Phase::Closed {
        return None;
    }
    let (id, declined) = if ticket.is_alarm {
        let alarm = state.alarms.start(ticket)?;
        let id = state.tasks.start_for_alarm(ticket.key);
        drop(state);
        match contain(|| alarm.run(id, Host::now_on_runtime())) {
            Ok(Some(task)) => return Some((id, task, Owner::Schedule)),
            _ => (id, None),
        }
    } else {
        let (mut task, owner) = state.tasks.start(ticket)?;
        drop(state);
        if owner != Owner::Schedule || task.as_mut().begin() {
            return Some((ticket.id, task, owner));
        }
        (ticket.id, Some(task))
    };
    shard.lock().tasks.finish_scheduled(id, None);
    drop_contained(declined);
    None
}

impl Drop for Running<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.task.is_some() {
            self.cut_short(None, Ending::ShutDown);
        }
    }
}
