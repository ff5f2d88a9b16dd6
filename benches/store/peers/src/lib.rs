//! The workloads that tickwheel shares with its peers, and the peers' side of them.
//!
//! They take minutes to compile, so they are a package that a change to tickwheel leaves alone.

#![allow(async_fn_in_trait)]

mod apalis;
mod awa;
pub mod contender;
mod graphile;
pub mod job;
pub mod site;

use std::time::Duration;

use harness::{Case, Outcome, Params, Sample};

use crate::apalis::Apalis;
use crate::awa::Awa;
use contender::Contender;
use graphile::Graphile;
use site::{Engine, Site};

/// The jobs in a backlog.
pub const BACKLOG: usize = 50_000;

/// What every contender is put through.
#[derive(Clone, Copy)]
pub enum Workload {
    Drain,
    DrainMixed,
    DrainSleeping,
    Add,
    AddFromTasks,
    AddInBulk,
    UnderSnapshot,
}

impl Workload {
    async fn run<C: Contender>(self, site: &Site, params: Params) -> Sample {
        let backlog = params.size(BACKLOG);
        match self {
            Workload::Drain => contender::drain::<C>(site, backlog).await,
            Workload::DrainMixed => contender::drain_mixed::<C>(site, backlog).await,
            Workload::DrainSleeping => {
                job::SLEEP.get_or_init(|| Duration::from_millis(10));
                contender::drain::<C>(site, backlog).await
            }
            Workload::Add => contender::add::<C>(site, params.size(500), 1).await,
            Workload::AddFromTasks => contender::add::<C>(site, params.size(1920), 64).await,
            Workload::AddInBulk => contender::add_in_bulk::<C>(site, backlog).await,
            Workload::UnderSnapshot => {
                let length = Duration::from_millis(params.size(60_000) as u64);
                contender::under_snapshot::<C>(site, length).await
            }
        }
    }

    pub fn of<C: Contender>(self, engine: Engine) -> impl Fn(Params) -> Outcome {
        on(engine, async move |site, params| {
            self.run::<C>(site, params).await
        })
    }

    /// Adds the peers that run on `engine`.
    pub fn add_peers(self, case: Case, engine: Engine) -> Case {
        let mut case = case.entrant("apalis", self.of::<Apalis<5000>>(engine));
        if matches!(
            self,
            Workload::Drain | Workload::DrainMixed | Workload::DrainSleeping
        ) {
            case = case.entrant("apalis-1000", self.of::<Apalis<1000>>(engine));
        }
        match engine {
            Engine::Sqlite => case,
            // awa does not finish this workload in the time that the harness allows.
            Engine::Postgres if matches!(self, Workload::DrainMixed) => {
                case.entrant("graphile_worker", self.of::<Graphile>(engine))
            }
            Engine::Postgres => case
                .entrant("awa", self.of::<Awa>(engine))
                .entrant("graphile_worker", self.of::<Graphile>(engine)),
        }
    }
}

/// An entrant that runs `workload` on a fresh database.
pub fn on(
    engine: Engine,
    workload: impl AsyncFn(&Site, Params) -> Sample + 'static,
) -> impl Fn(Params) -> Outcome {
    move |params| {
        let runtime = || tokio::runtime::Runtime::new().unwrap();
        let sample = runtime().block_on(async { workload(&Site::new(engine).await, params).await });
        // The workers have ended with their runtime.
        runtime().block_on(Site::remove(engine));
        Ok(sample)
    }
}
