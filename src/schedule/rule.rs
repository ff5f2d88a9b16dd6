//! A schedule's rule written by the user, and the checks that keep a bad one harmless.

use std::fmt;
use std::time::SystemTime;

use tokio::time::Instant;

use crate::time::{Clock, Time};
use crate::unwind::{contain, shield};

type RuleFn<T> = Box<dyn Fn(T) -> Option<T> + Send + Sync>;

pub(crate) enum Rule {
    Steady(RuleFn<Instant>),
    Wall(RuleFn<SystemTime>),
}

/// Why a rule gave no usable answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RuleFault {
    Panicked,
    Stuck,
}

impl Rule {
    pub(super) fn clock(&self) -> Clock {
        match self {
            Rule::Steady(_) => Clock::Steady,
            Rule::Wall(_) => Clock::Wall,
        }
    }

    pub(super) fn following(&self, slot: Time) -> Result<Time, RuleFault> {
        let ask = || match self {
            Rule::Steady(rule) => rule(slot.to_instant()?.into()).map(|at| at.into_std().into()),
            Rule::Wall(rule) => rule(slot.to_system_time()).map(Time::from),
        };
        match contain(ask) {
            Ok(Some(next)) if next <= slot => Err(RuleFault::Stuck),
            Ok(next) => Ok(next.unwrap_or(Time::NEVER)),
            Err(panic) => {
                shield(|| drop(panic));
                Err(RuleFault::Panicked)
            }
        }
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rule").field(&self.clock()).finish()
    }
}

impl RuleFault {
    pub(crate) fn message(self) -> &'static str {
        match self {
            RuleFault::Panicked => "the schedule's rule panicked",
            RuleFault::Stuck => {
                "the schedule's rule returned a time that is not after its argument"
            }
        }
    }
}
