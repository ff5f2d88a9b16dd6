//! Where jobs are kept: a scheduler or a store, behind one interface.

mod history;
mod memory;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod stored;

use futures::future::BoxFuture;
use jiff::Timestamp;

pub(super) use memory::Memory;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(super) use stored::Stored;

use super::model::{Attempt, Count, Group, Job, Load, Step, Worker};
use super::pages::Refusal;
use super::query::{Action, Kind, Query, Range};
use super::timeline::Lane;

/// The rows on one page of a list.
pub(super) const PAGE: usize = 50;

/// The rows in each short list of the overview.
pub(super) const FEW: usize = 6;

/// A handler with more jobs than this shares one lane of the timeline between them.
const MAX_OWN_LANES: usize = 4;

pub(super) type Answer<'a, T> = BoxFuture<'a, Result<T, Refusal>>;

#[derive(Default)]
pub(super) struct Overview {
    pub(super) loads: Vec<Load>,
    pub(super) failed: Vec<Job>,
    pub(super) recent: Vec<Attempt>,
    pub(super) lanes: Vec<Lane>,
    /// `None` if there is no store.
    pub(super) workers: Option<usize>,
}

pub(super) struct JobList {
    pub(super) jobs: Vec<Job>,
    pub(super) total: Count,
    /// There are so many that the page is from only some of them.
    pub(super) is_sample: bool,
}

pub(super) trait Source: Send + Sync {
    fn kind(&self) -> Kind;

    fn overview(&self, now: Timestamp) -> Answer<'_, Overview>;

    /// The bars of the charts, oldest first.
    fn activity(&self, range: Range, now: Timestamp) -> Answer<'_, Vec<Step>>;

    /// The first `limit` jobs that match, by name, and how many match on all pages.
    fn list<'a>(&'a self, query: &'a Query, limit: usize) -> Answer<'a, JobList>;

    /// How many jobs a bulk action would meet.
    fn count<'a>(&'a self, query: &'a Query) -> Answer<'a, Count>;

    /// A job and its latest attempts, newest first.
    fn find<'a>(&'a self, query: &'a Query) -> Answer<'a, Option<(Job, Vec<Attempt>)>>;

    fn groups<'a>(&'a self, after: &'a str, limit: usize) -> Answer<'a, Vec<Group>>;

    fn workers(&self) -> Answer<'_, Vec<Worker>>;

    /// Acts on the job, the jobs or the group of the query's page. Returns how many it changed.
    fn act<'a>(&'a self, query: &'a Query, action: Action) -> Answer<'a, u64>;
}
