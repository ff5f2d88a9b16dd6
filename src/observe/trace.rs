//! The span, the log lines and the events of one attempt.

use std::sync::Arc;

use tracing::level_filters::LevelFilter;
use tracing::span::Entered;
use tracing::{Level, Span};

use super::{Event, Observers, Outcome};
use crate::time::Time;
use crate::unwind::shield;
use crate::wheel::Key;

/// What spans, logs and events call an attempt.
#[derive(Clone, Copy)]
pub(crate) struct Label<'a> {
    pub(crate) id: Option<u64>,
    pub(crate) name: Option<&'a Arc<str>>,
    pub(crate) group: Option<&'a Arc<str>>,
    pub(crate) handler: Option<&'a Arc<str>>,
    pub(crate) run: u64,
    pub(crate) attempt: u32,
    /// It only holds a permit, and nobody is told of its start or its end.
    pub(crate) is_silent: bool,
}

impl Label<'_> {
    pub(crate) const ONE_SHOT: Label<'static> = Label {
        id: None,
        name: None,
        group: None,
        handler: None,
        run: 1,
        attempt: 1,
        is_silent: false,
    };
}

/// It serves one attempt after another. Labels and the time are passed as closures, since mostly
/// nobody is looking.
pub(crate) struct AttemptTrace {
    span: Option<Span>,
    /// The group of a one-shot, which its label does not know.
    group: Option<Arc<str>>,
    due: Key,
    started: Time,
}

impl Default for AttemptTrace {
    fn default() -> AttemptTrace {
        AttemptTrace {
            span: None,
            group: None,
            due: Key::MAX,
            started: Time::NEVER,
        }
    }
}

impl AttemptTrace {
    /// For the next `start`.
    pub(crate) fn set_group(&mut self, group: &Arc<str>) {
        self.group = Some(Arc::clone(group));
    }

    fn late(&self) -> std::time::Duration {
        self.started.since(self.due.deadline())
    }

    fn group<'a>(&'a self, label: Label<'a>) -> Option<&'a Arc<str>> {
        label.group.or(self.group.as_ref())
    }

    /// `recently` stands in for the time of the start, unless someone is looking.
    #[inline(always)]
    pub(crate) fn start<'a>(
        &mut self,
        observers: &Observers,
        label: impl Fn() -> Label<'a>,
        due: Key,
        recently: Time,
        now: impl Fn() -> Time,
    ) {
        (self.due, self.started) = (due, recently);
        if cfg!(feature = "metrics") {
            self.started = now();
        }
        if observers.has_listeners() || LevelFilter::current() >= Level::INFO {
            self.announce_start(observers, label, now);
        }
    }

    fn announce_start<'a>(
        &mut self,
        observers: &Observers,
        label: impl Fn() -> Label<'a>,
        now: impl Fn() -> Time,
    ) {
        if label().is_silent {
            return;
        }
        shield(|| {
            let label = label();
            macro_rules! span {
                ($level:expr) => {
                    tracing::span!(
                        $level,
                        "job",
                        name = label.name.map(|name| &**name),
                        group = self.group(label).map(|group| &**group),
                        run = label.run,
                        attempt = label.attempt,
                        late = ?now().since(self.due.deadline()),
                    )
                };
            }
            // A span costs more than all the rest of a run, and one with no name says little.
            let span = match label.name {
                Some(_) => span!(Level::INFO),
                None => span!(Level::DEBUG),
            };
            if !span.is_none() {
                self.span = Some(span);
            }
        });
        observers.emit(|| {
            self.started = now();
            let label = label();
            Event::Started {
                name: label.name.cloned(),
                run: label.run,
                attempt: label.attempt,
                late: self.late(),
                group: self.group(label).cloned(),
                handler: label.handler.cloned(),
            }
        });
    }

    pub(crate) fn enter(&self) -> Option<Entered<'_>> {
        self.span.as_ref().map(Span::enter)
    }

    #[inline(always)]
    pub(crate) fn end<'a>(
        &mut self,
        observers: &Observers,
        label: impl Fn() -> Label<'a>,
        outcome: &Outcome,
        now: impl Fn() -> Time,
    ) {
        #[cfg(feature = "metrics")]
        if !label().is_silent {
            let (handler, now) = (label().handler.map(|handler| &**handler), now());
            super::metrics::attempt(handler, outcome, self.late(), now.since(self.started), now);
        }
        if outcome.is_failure() || self.span.is_some() || observers.has_listeners() {
            self.announce_end(observers, label, outcome, now);
        }
        self.group = None;
    }

    fn announce_end<'a>(
        &mut self,
        observers: &Observers,
        label: impl Fn() -> Label<'a>,
        outcome: &Outcome,
        now: impl Fn() -> Time,
    ) {
        if label().is_silent {
            return;
        }
        if outcome.is_failure() {
            shield(|| self.log_failure(label(), outcome));
        }
        if let Some(span) = self.span.take() {
            shield(|| drop(span));
        }
        observers.emit(|| {
            let label = label();
            Event::Ended {
                name: label.name.cloned(),
                run: label.run,
                attempt: label.attempt,
                outcome: outcome.clone(),
                late: self.late(),
                duration: now().since(self.started),
                group: self.group(label).cloned(),
                handler: label.handler.cloned(),
                id: label.id,
            }
        });
    }

    #[cold]
    fn log_failure(&self, label: Label<'_>, outcome: &Outcome) {
        let (name, run, attempt) = (label.name.map(|name| &**name), label.run, label.attempt);
        let _span = self.enter();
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
