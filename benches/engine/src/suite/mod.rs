//! Which workloads run at which sizes, under which labels, and against which targets.

/// Builds a case in which each contender evaluates `$run` as the type `$C`.
///
/// Unless others are listed, the contenders are tickwheel, `tasks` and `queue`.
macro_rules! against_peers {
    ($id:expr, |$params:ident, $C:ident| $run:expr) => {
        against_peers!($id, |$params, $C| $run, "tickwheel": Wheel, "tasks": Tasks, "queue": Queue)
    };
    ($id:expr, |$params:ident, $C:ident| $run:expr, $($name:literal: $contender:ident),+) => {
        harness::Case::new($id)$(.entrant($name, move |$params| {
            type $C = crate::contender::$contender;
            $run
        }))+
    };
}

mod awaiting;
mod control;
mod core;
mod cron;
mod groups;
mod scale;
mod width;

use crate::job::Job;
use crate::workload::recurring::{Load, every};

const MILLION: usize = 1_000_000;

/// A case of recurring jobs, which the queue cannot run.
fn periodic<J: Job>(id: &str, load: Load) -> harness::Case {
    against_peers!(id, |p, C| every::<C, J>(p, load), "tickwheel": Wheel, "tasks": Tasks)
}

/// The first suite is the default.
pub fn all() -> Vec<harness::Case> {
    let suites = [
        awaiting::cases(),
        core::cases(),
        groups::cases(),
        control::cases(),
        cron::cases(),
        width::cases(),
        scale::cases(),
    ];
    suites.into_iter().flatten().collect()
}
