//! Jobs that are kept in SQLite or PostgreSQL: they survive restarts, any process can edit them,
//! and any number of workers share them.
//!
//! A [`StoredJob`] is data: a name, the name of a handler, JSON arguments and a schedule. A
//! [`Worker`] has the handlers. It claims the jobs that are due and runs them on a
//! [`Scheduler`](crate::Scheduler), under its limit and with its events.
//!
//! ```no_run
//! use tickwheel::store::{Store, StoredJob};
//! use tickwheel::{Schedule, Scheduler};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let store = Store::open("sqlite://jobs.db").await?;
//! let mornings = Schedule::cron("TZ=Europe/Berlin 30 9 * * MON-FRI")?;
//! let report = StoredJob::new("report/acme", "report", mornings).args("acme");
//! store.declare("reports", [report]).await?;
//!
//! let scheduler = Scheduler::new(16);
//! let worker = store
//!     .worker(&scheduler)
//!     .handler("report", |customer: String, _run| async move {
//!         Ok(format!("sent to {customer}"))
//!     })
//!     .start()
//!     .await?;
//!
//! tokio::signal::ctrl_c().await?;
//! worker.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! Each slot is claimed once, and the runs of one job never overlap. A run that a crash cuts off
//! is repeated, with the same [`idempotency_key`](crate::Run::idempotency_key).
//!
//! On SQLite, stored jobs follow Tokio's paused time. On PostgreSQL they go by the server's clock,
//! unless the store is given [another](StoreBuilder::wall_clock).

// docs/store-design.md follows a job through these modules.
//
// * `model` makes every decision about a job, as pure functions.
// * `backend` has the connections, and all that differs between the two databases.
// * `tables` reads and writes whole jobs.
// * `client` makes the users' edits, `inspect` answers their questions, and `worker` runs the jobs.
mod backend;
mod client;
mod error;
mod inspect;
mod job;
mod micros;
mod model;
mod tables;
mod worker;

pub use serde_json;
pub use sqlx;

pub use client::{AppTransaction, Store, StoreBuilder, Within};
pub use error::StoreError;
pub use inspect::{
    Activity, Backlog, Listing, RunRecord, Selection, StoredGroup, StoredStatus, Summary, Upcoming,
    WorkerStatus,
};
pub use job::StoredJob;
pub use worker::{Attempt, HandlerError, Health, Returned, Worker, WorkerBuilder};

/// The longest name of a job or a handler. PostgreSQL can index about five times as much.
const MAX_NAME_BYTES: usize = 512;

/// The most JSON in a job's arguments, and in a run's result.
const MAX_JSON_BYTES: usize = 1 << 20;

/// How many of the first items make a batch of at most `most` items and about `most_bytes`, given
/// the size of each. The first item always fits, however large it is.
fn batch_len(sizes: impl Iterator<Item = usize>, (most, most_bytes): (usize, usize)) -> usize {
    let mut bytes = 0;
    let fits = |size: &usize| {
        let has_room = bytes < most_bytes;
        bytes += size;
        has_room
    };
    sizes.take(most).take_while(fits).count()
}

/// A number that is not negative.
fn random() -> i64 {
    use std::hash::{BuildHasher, RandomState};
    (RandomState::new().hash_one(()) >> 1) as i64
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/stored-jobs.md")]
#[doc = include_str!("../../docs/application.md")]
struct Manual;
