//! What the end of a claim makes of its row. Pure.

use super::Setup;
use super::clock::Reading;
use super::handler::storable;
use super::results::{Attempted, Ended};
use crate::schedule::Next;
use crate::store::row::{Ending, Entry, Row, count};
use crate::store::timing::Timing;
use crate::{Event, Outcome};

/// The longest value that is kept in a job's row.
const SHORT_VALUE_BYTES: usize = 256;

/// The last write of a claim.
pub(super) struct Settlement {
    pub(super) row: Row,
    pub(super) entry: Option<Entry>,
    pub(super) event: Option<Event>,
}

#[derive(Clone, Copy)]
pub(super) struct Settler<'a> {
    pub(super) setup: &'a Setup,
    pub(super) clock: Reading,
}

impl Settler<'_> {
    /// Most rows are still as they were claimed, so they are settled without being read again.
    pub(super) fn as_claimed(&self, results: &[Ended]) -> Vec<Settlement> {
        let settle = |ended: &Ended| self.settle(ended, &ended.lease.row, &ended.lease.timing);
        results.iter().map(settle).collect()
    }

    /// What becomes of `row`, which has the claim's lease.
    pub(super) fn settle(&self, ended: &Ended, row: &Row, timing: &Timing) -> Settlement {
        let (mut row, mut event) = (row.clone(), None);
        let lease = &ended.lease;
        let entry = match &ended.attempted {
            // A new job of the same name has only waited for this run.
            _ if row.id != lease.row.id => {
                row.release();
                None
            }
            None => {
                row.absorb_run_now(&lease.row, &lease.claim, None);
                row.hand_back(timing, lease.claim.clone(), self.clock.now)
            }
            Some(attempted) => {
                let ending = self.ending(attempted, &row);
                row.absorb_run_now(&lease.row, &lease.claim, Some(ending.started_at));
                if attempted.has_lapsed && ending.outcome == Outcome::Aborted {
                    Some(row.cut_off(timing, ending.started_at, ending.ended_at))
                } else {
                    let (entry, next) = row.end(timing, ending, attempted.result.exit());
                    if let Next::Retry(delay) = next {
                        event = Some(Event::Retrying {
                            name: Some(row.name.as_str().into()),
                            run: count(row.progress.runs),
                            attempt: row.next_attempt(),
                            delay,
                            group: row.group().map(Into::into),
                            handler: Some(row.definition.handler.as_str().into()),
                        });
                    }
                    entry
                }
            }
        };
        let entry = self.keep_in_row(&mut row, entry);
        Settlement { row, entry, event }
    }

    fn ending(&self, attempted: &Attempted, row: &Row) -> Ending {
        let leased_at = row.progress.leased_at.unwrap_or(self.clock.now);
        let on_database_clock = |instant| self.clock.to_micros(instant).max(leased_at);
        let outcome = match &attempted.result.outcome {
            Outcome::Failed(error) => Outcome::Failed(storable(error).into()),
            Outcome::Panicked(panic) => Outcome::Panicked(storable(panic).into()),
            outcome => outcome.clone(),
        };
        let (value, note) = match (&outcome, &attempted.value) {
            (Outcome::Succeeded, Some(Ok(json))) => (Some(json.clone()), None),
            (Outcome::Succeeded, Some(Err(why))) => (None, Some(storable(why))),
            (Outcome::TimedOut, _) => (None, Some("it timed out".to_owned())),
            _ => (None, None),
        };
        Ending {
            started_at: on_database_clock(attempted.started),
            ended_at: on_database_clock(attempted.ended),
            outcome,
            note,
            value,
        }
    }

    /// Most jobs are one-shots that succeed at once. Their one entry goes into the row that is being
    /// written anyway, which saves an insert. Returns any other entry.
    fn keep_in_row(&self, row: &mut Row, entry: Option<Entry>) -> Option<Entry> {
        let progress = &mut row.progress;
        if progress.entries > self.setup.keep_runs {
            (progress.first_slot, progress.first_value) = (None, None);
            return entry;
        }
        let (entry, is_finished) = (entry?, progress.finished_at.is_some());
        let ending = &entry.ending;
        let is_first = (entry.position, entry.number, entry.attempt) == (1, 1, 1);
        let is_short = (ending.value.as_ref()).is_some_and(|json| json.len() <= SHORT_VALUE_BYTES);
        if !(is_finished && is_first && is_short && entry.due_at == entry.slot) {
            return Some(entry);
        }
        progress.first_slot = Some(entry.slot);
        progress.first_started_at = Some(ending.started_at);
        progress.first_ended_at = Some(ending.ended_at);
        progress.first_value = entry.ending.value;
        None
    }
}
