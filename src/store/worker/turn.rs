//! One transaction of a worker. Nothing outside the database changes until it has committed.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::Setup;
use super::claims::{Claims, Ended, Grant, Lease, TURN_BYTES};
use super::handler::storable;
use crate::store::db::{Access, Tx};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::random;
use crate::store::row::{Ending, Entry, Row, count};
use crate::store::timing::Timing;
use crate::{Event, Outcome};

/// What a turn is to do. One that only reads just looks for what is due.
#[derive(Clone, Copy)]
pub(super) struct Agenda {
    pub(super) access: Access,
    pub(super) write_results: bool,
    /// The most jobs to claim.
    pub(super) room: usize,
    pub(super) renew: bool,
    pub(super) find_removed: bool,
    /// A run that is suspected of killing workers is already in progress.
    pub(super) has_suspect: bool,
}

/// What a turn has done.
pub(super) struct Report {
    /// No later than the moment from which the database counts this turn's leases.
    pub(super) began: Instant,
    /// How many results it has dealt with.
    pub(super) written: usize,
    pub(super) renewed: Option<HashSet<String>>,
    pub(super) removed: Vec<String>,
    pub(super) grants: Vec<Grant>,
    /// Jobs were due, but none could be had.
    pub(super) is_contended: bool,
    /// When the first job that it could claim is due.
    pub(super) first_due: Option<Instant>,
    pub(super) events: Vec<Event>,
}

struct Turn<'a> {
    setup: &'a Setup,
    tx: Tx<'a>,
    now: Micros,
    /// When the database had told `now`.
    told: Instant,
    has_suspect: bool,
    entries: Vec<Entry>,
    report: Report,
}

/// The last write of a claim.
struct Settlement {
    row: Row,
    entry: Option<Entry>,
    event: Option<Event>,
}

pub(super) async fn take(setup: &Setup, claims: &Claims, agenda: Agenda) -> Result<Report> {
    let mut tx = setup.database.begin(agenda.access).await?;
    let began = Instant::now();
    let mut turn = Turn {
        now: tx.now().await?,
        told: Instant::now(),
        setup,
        tx,
        has_suspect: agenda.has_suspect,
        entries: Vec::new(),
        report: Report {
            began,
            written: 0,
            renewed: None,
            removed: Vec::new(),
            grants: Vec::new(),
            is_contended: false,
            first_due: None,
            events: Vec::new(),
        },
    };
    let results = Vec::from_iter(claims.results().take_while(|_| agenda.write_results));
    turn.write_results(&results).await?;
    if agenda.renew {
        let leases = claims.leases(results.len());
        turn.report.renewed = Some(turn.tx.renew(&leases, turn.now + setup.lease).await?);
    }
    if agenda.find_removed {
        turn.report.removed = turn.tx.removed_jobs(&claims.lasting(began)).await?;
    }
    if agenda.room > 0 {
        let due = turn.find_due().await?;
        if agenda.access == Access::Write {
            turn.claim(&due, agenda.room, claims).await?;
        }
    }
    turn.tx.add_history(&turn.entries, setup.keep_runs).await?;
    turn.tx.commit().await?;
    Ok(turn.report)
}

impl Turn<'_> {
    async fn write_results(&mut self, results: &[&Ended]) -> Result<()> {
        self.report.written = results.len();
        // Most rows are still as they were claimed, so they are not read first.
        let settle =
            |ended: &&Ended| self.settle(ended, ended.lease.row.clone(), &ended.lease.timing);
        let hoped = Vec::from_iter(results.iter().map(settle));
        let mut edited = Vec::new();
        for index in self.write(hoped).await? {
            edited.extend(self.settle_edited(results[index]).await?);
        }
        self.write(edited).await.map(drop)
    }

    /// Returns the positions of those that were refused.
    async fn write(&mut self, settlements: Vec<Settlement>) -> Result<Vec<usize>> {
        let rows = Vec::from_iter(settlements.iter().map(|settlement| &settlement.row));
        let overtaken = self.tx.put_progress(&rows, random(), self.now).await?;
        let mut refused = Vec::new();
        for (index, settlement) in settlements.into_iter().enumerate() {
            if !overtaken.contains(&settlement.row.name) {
                self.entries.extend(settlement.entry);
                self.report.events.extend(settlement.event);
            } else {
                refused.push(index);
            }
        }
        Ok(refused)
    }

    async fn settle_edited(&mut self, ended: &Ended) -> Result<Option<Settlement>> {
        let claimed = &ended.lease.row;
        let (name, lease) = (claimed.name.as_str(), claimed.progress.lease);
        let row = self.tx.lock_job(name).await?;
        let Some(mut row) = row.filter(|row| lease.is_some() && row.progress.lease == lease) else {
            tracing::warn!(name, "dropping a stored run's result, as its lease is gone");
            return Ok(None);
        };
        if row.removed {
            self.tx.delete_jobs(&[name]).await?;
            return Ok(None);
        }
        if row.id != claimed.id {
            row.release();
            return Ok(Some(Settlement::silent(row)));
        }
        let timing = row.timing().unwrap_or_else(|_| ended.lease.timing.clone());
        Ok(Some(self.settle(ended, row, &timing)))
    }

    fn settle(&self, ended: &Ended, mut row: Row, timing: &Timing) -> Settlement {
        let Some(result) = &ended.result else {
            let entry = row.hand_back(timing, ended.lease.claim.clone(), self.now);
            return Settlement {
                row,
                entry,
                event: None,
            };
        };
        let leased_at = row.progress.leased_at.unwrap_or(self.now);
        let on_database_clock = |time| self.now.before(self.told - time).max(leased_at);
        let (value, note) = match (&result.outcome, &result.value) {
            (Outcome::Succeeded, Some(Ok(json))) => (Some(json.clone()), None),
            (Outcome::Succeeded, Some(Err(why))) => (None, Some(storable(why))),
            (Outcome::TimedOut, _) => (None, Some("it timed out".to_owned())),
            (Outcome::Aborted, _) => (None, Some("it was stopped by a shutdown".to_owned())),
            _ => (None, None),
        };
        let ending = Ending {
            started_at: on_database_clock(result.started),
            ended_at: on_database_clock(result.ended),
            outcome: result.outcome.clone(),
            note,
            value,
        };
        let (entry, retry) = match result.has_lapsed {
            true => (
                Some(row.cut_off(timing, ending.started_at, ending.ended_at)),
                None,
            ),
            false => {
                let exit = crate::job::AttemptResult::from(ending.outcome.clone()).exit();
                let (entry, next) = row.end(timing, ending, exit);
                (
                    entry,
                    next.delay()
                        .filter(|_| matches!(next, crate::schedule::Next::Retry(_))),
                )
            }
        };
        let event = retry.map(|delay| Event::Retrying {
            name: Some(row.name.as_str().into()),
            run: count(row.progress.runs),
            attempt: row.next_attempt(),
            delay,
        });
        Settlement { row, entry, event }
    }

    /// The handlers that have jobs due, the longest overdue first.
    async fn find_due(&mut self) -> Result<Vec<String>> {
        let handlers = Vec::from_iter(self.setup.handlers.keys().map(String::as_str));
        let mut firsts = self.tx.first_due(&handlers, self.now).await?;
        firsts.sort_unstable();
        let wait = firsts.first().map(|(due, _)| due.since(self.now));
        self.report.first_due = wait.and_then(|wait| self.told.checked_add(wait));
        firsts.retain(|(due, _)| *due <= self.now);
        Ok(firsts.into_iter().map(|(_, handler)| handler).collect())
    }

    /// Shares `room` among the handlers, so that one's backlog does not starve the others.
    async fn claim(&mut self, handlers: &[String], room: usize, claims: &Claims) -> Result<()> {
        let mut put_off = Vec::new();
        let mut long_args = 0;
        for (index, handler) in handlers.iter().enumerate() {
            let share = (room - self.report.grants.len()).div_ceil(handlers.len() - index);
            if share == 0 {
                break;
            }
            for mut row in self.tx.lock_due(handler, self.now, share).await? {
                // This worker has lost the job's last lease, and is still stopping that run.
                if claims.is_active(&row.name) {
                    continue;
                }
                if row.definition.args.is_empty() {
                    if long_args >= TURN_BYTES {
                        continue;
                    }
                    row = self.tx.lock_job(&row.name).await?.unwrap_or(row);
                    long_args += row.definition.args.len();
                }
                put_off.extend(self.decide(row, handler));
            }
        }
        let granted = self.report.grants.iter().map(|grant| &grant.lease.row);
        let rows = Vec::from_iter(granted.chain(&put_off));
        let revision = random();
        // The rows are locked, so this refuses only one whose name is not UTF-8.
        let refused = self.tx.put_progress(&rows, revision, self.now).await?;
        self.report.is_contended = refused.len() == rows.len() && !handlers.is_empty();
        self.report.grants.retain_mut(|Grant { lease, .. }| {
            lease.row.revision = revision;
            !refused.contains(&lease.row.name)
        });
        Ok(())
    }

    /// Grants a claim on a row that is due, or else returns the row as it is put off.
    fn decide(&mut self, mut row: Row, handler: &str) -> Option<Row> {
        let (now, lease) = (self.now, self.setup.lease);
        let args = std::mem::take(&mut row.definition.args);
        let bind = |timing| Ok((timing, self.setup.handlers[handler].bind(&args)?));
        let (timing, call) = match row.timing().and_then(bind) {
            Ok(readable) => readable,
            Err(problem) => {
                let (name, problem) = (row.name.as_str(), storable(&problem));
                if row.progress.problem.as_ref() != Some(&problem) {
                    tracing::error!(name, problem, "a stored job cannot run");
                }
                row.park(problem, now);
                return Some(row);
            }
        };
        row.progress.problem = None;
        let recovered = row.recover(&timing, now);
        if row.is_suspect() && (recovered.is_some() || self.has_suspect) {
            row.scatter(lease, now);
        }
        if let Some(entry) = recovered {
            let (name, is_given_up) = (row.name.as_str(), entry.ending.outcome.is_failure());
            tracing::warn!(name, is_given_up, "a stored run was cut off");
            self.entries.push(entry);
        }
        let Some(due) = row.progress.due_at.filter(|&due| due <= now) else {
            return Some(row);
        };
        let skipped = row.progress.skipped;
        let claim = row.begin(&timing, now);
        if let slots @ 1.. = count(row.progress.skipped.saturating_sub(skipped)) {
            let name = Some(Arc::from(row.name.as_str()));
            self.report.events.push(Event::Skipped { name, slots });
        }
        let Some(claim) = claim else {
            return Some(row);
        };
        self.has_suspect |= row.is_suspect();
        self.report.grants.push(Grant {
            identity: row.lease(now, lease),
            call,
            late: now.since(due),
            lease: Lease { claim, timing, row },
        });
        None
    }
}

impl Settlement {
    fn silent(row: Row) -> Settlement {
        Settlement {
            row,
            entry: None,
            event: None,
        }
    }
}
