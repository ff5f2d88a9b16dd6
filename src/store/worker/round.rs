//! One transaction of a worker. Nothing outside the database changes until it has committed.

use std::time::Duration;

use super::Setup;
use super::claims::{Grant, Ticket};
use super::clock::{Moment, Reading};
use super::planner::{Agenda, Prospect};
use super::results::Ended;
use super::search::Request;
use super::settle::Settler;
use crate::Event;
use crate::store::db::{Access, Locks, Standing, Tx};
use crate::store::error::Result;
use crate::store::row::Entry;

/// About the most bytes that a round writes as results, and the most that it claims.
pub(super) const ROUND_BYTES: usize = 8 << 20;

const LARGE_BATCH: usize = 128;

/// What a round works on. The driver gets it back whether the round commits or not.
pub(super) struct Task {
    pub(super) agenda: Agenda,
    pub(super) time_limit: Duration,
    pub(super) results: Vec<Ended>,
    pub(super) tickets: Vec<Ticket>,
    pub(super) request: Option<Request>,
}

/// What a round has done.
#[derive(Default)]
pub(super) struct Report {
    /// The positions of the results that could not be written yet.
    pub(super) locked: Vec<usize>,
    /// The keys of the claims that were renewed.
    pub(super) renewed: Vec<u64>,
    pub(super) edited: Vec<(u64, Option<Standing>)>,
    pub(super) grants: Vec<Grant>,
    pub(super) prospect: Prospect,
    /// The name and the problem of each job that was newly found unreadable.
    pub(super) unreadable: Vec<(String, String)>,
    pub(super) events: Vec<Event>,
    /// It has left work that other workers should hear of.
    pub(super) wakes_others: bool,
}

pub(super) struct Round<'a> {
    pub(super) setup: &'a Setup,
    pub(super) tx: Tx<'a>,
    pub(super) clock: Reading,
    pub(super) entries: Vec<Entry>,
    pub(super) report: Report,
}

/// A round that got as far as its commit. If that failed, it may have taken effect all the same.
pub(super) struct Outcome {
    pub(super) clock: Reading,
    pub(super) report: Report,
    pub(super) commit: Result<()>,
}

impl Task {
    pub(super) async fn run(&mut self, setup: &Setup) -> Result<Outcome> {
        // Passing over locked rows costs a little for each, which only a large batch makes count.
        let is_routine = self.results.iter().all(|ended| !ended.is_in_doubt);
        if self.results.len() >= LARGE_BATCH && is_routine {
            match self.try_with(Locks::Fail, setup).await {
                Err(error) if error.is_locked() => {}
                outcome => return outcome,
            }
        }
        self.try_with(Locks::Skip, setup).await
    }

    async fn try_with(&mut self, locks: Locks, setup: &Setup) -> Result<Outcome> {
        let claims = self.agenda.demand.is_some_and(|demand| !demand.only_look);
        let writes = claims || self.agenda.renew || !self.results.is_empty();
        let access = if writes { Access::Write } else { Access::Read };
        // What can be done with no transaction is done first, while another round has SQLite's lock.
        let settler = Reading::local(&setup.database).map(|clock| Settler { setup, clock });
        let hoped = settler.map(|settler| settler.as_claimed(&self.results));
        let mut round = Round::begin(setup, access, self.time_limit).await?;

        round.keep_claims(&self.tickets, self.agenda.watch).await?;
        round.report.locked = round.write_results(&self.results, hoped, locks).await?;
        if let Some(request) = &mut self.request {
            round.search(request).await?;
        }
        round
            .tx
            .add_history(&round.entries, setup.keep_runs)
            .await?;
        Ok(Outcome {
            clock: round.clock,
            report: round.report,
            commit: round.tx.commit().await,
        })
    }
}

impl<'a> Round<'a> {
    async fn begin(setup: &'a Setup, access: Access, time_limit: Duration) -> Result<Round<'a>> {
        let database = &*setup.database;
        let mut asked = Moment::now(database);
        let mut tx = database.begin_with_limit(access, time_limit).await?;
        let mut now = tx.start_time();
        // A long wait for a connection or a lock must not count against the leases.
        if asked.steady.elapsed() > setup.lease / 100 {
            asked = Moment::now(database);
            now = tx.now().await?;
        }
        Ok(Round {
            setup,
            tx,
            clock: Reading::new(now, asked, Moment::now(database)),
            entries: Vec::new(),
            report: Report::default(),
        })
    }

    /// Renews leases. It then looks for edits to the jobs that could not be renewed, or with `watch`
    /// to all.
    async fn keep_claims<'t>(&mut self, tickets: &'t [Ticket], watch: bool) -> Result<()> {
        let now = self.clock.now;
        let due = tickets.iter().filter(|ticket| ticket.wants_renewal);
        let leases = Vec::from_iter(due.map(|ticket| (ticket.name.as_str(), ticket.lease)));
        let renewed = self.tx.renew(&leases, now, now + self.setup.lease).await?;
        let is_renewed = |ticket: &Ticket| ticket.wants_renewal && renewed.contains(&ticket.name);
        self.report.renewed.extend(
            tickets
                .iter()
                .filter(|ticket| is_renewed(ticket))
                .map(|ticket| ticket.key),
        );

        let watched = Vec::from_iter(tickets.iter().filter(|ticket| watch || !is_renewed(ticket)));
        let job = |ticket: &&'t Ticket| (ticket.name.as_str(), ticket.revision, ticket.until);
        let jobs = Vec::from_iter(watched.iter().map(job));
        for (at, standing) in self.tx.changed_since(&jobs).await? {
            self.report.edited.push((watched[at].key, standing));
        }
        Ok(())
    }
}
