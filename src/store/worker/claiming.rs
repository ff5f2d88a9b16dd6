//! Turning the rows that are due into claims, and setting aside those that cannot be read.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio::time::Instant;

use super::attempt::Bound;
use super::claims::{Grant, Lease};
use super::handler::storable;
use super::round::{ROUND_BYTES, Round};
use super::search::Request;
use super::turns::{Share, Turns};
use crate::Event;
use crate::job::AttemptInfo;
use crate::store::db::{End, Fetch, Queue};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::random;
use crate::store::row::{Row, count};
use crate::store::timing::Timing;
use crate::time::Deadline;

/// The most times that a round goes back for more jobs. What is left over is the next round's.
const MAX_PASSES: usize = 8;

/// After this many unreadable rows in a round, there are taken to be many more.
const MANY_UNREADABLE: usize = 64;

/// The most rows of one handler that are looked at again in one round.
const RECHECK_BATCH: usize = 256;

/// A job that this worker can run.
struct Readable {
    timing: Timing,
    metadata: BTreeMap<String, String>,
    bound: Bound,
}

/// The rows that one pass changes.
#[derive(Default)]
struct Pass {
    /// The old self of each row that is claimed, in the order of the grants.
    claimed: Vec<Row>,
    /// The old and the new self of each that is put off.
    put_off: Vec<(Row, Row)>,
    grants: Vec<Grant>,
    parked: usize,
}

impl Round<'_> {
    /// Claims jobs of at least the priority `lowest`, and returns how many rows it has written.
    pub(super) async fn serve(
        &mut self,
        turns: &mut Turns,
        lowest: i64,
        request: &mut Request,
    ) -> Result<usize> {
        let (mut written, mut parked, mut bytes) = (0, 0, 0);
        let mut has_tried_newest = false;
        for _ in 0..MAX_PASSES {
            let shares = turns.deal(request.demand.room - self.report.grants.len(), lowest);
            // Unreadable rows are set aside far faster than the scheduler has room, and yet a million
            // take seconds. Meanwhile the jobs that fall due behind them are taken from the far end.
            let end = match parked >= MANY_UNREADABLE && !has_tried_newest {
                true => End::Newest,
                false => End::Oldest,
            };
            has_tried_newest |= end == End::Newest;
            if shares.is_empty()
                || bytes >= ROUND_BYTES
                || (written >= request.batch_size && end == End::Oldest)
            {
                break;
            }
            let extra = request.held.len() + (8 * parked).min(request.batch_size) / shares.len();
            let pass = self
                .pass(turns, &shares, end, extra, &mut bytes, request)
                .await?;
            parked += pass.parked;
            written += self.write_pass(pass, request).await?;
        }
        Ok(written)
    }

    /// Locks the jobs for these shares, and `extra` more of each queue, and decides on them.
    async fn pass(
        &mut self,
        turns: &mut Turns,
        shares: &[Share],
        end: End,
        extra: usize,
        bytes: &mut usize,
        request: &mut Request,
    ) -> Result<Pass> {
        let now = self.clock.now;
        let mut fetches = Vec::new();
        for &share in shares {
            fetches.extend(turns.queues(share).map(|queue| Fetch {
                queue,
                from: if queue.is_plain() {
                    request.bookmarks.head(&queue.handler)
                } else {
                    Micros::MIN
                },
                count: share.count + extra,
            }));
        }
        let mut rows = self
            .tx
            .lock_due(&fetches, end, request.bookmarks.kind(), now)
            .await?;
        let new = rows.iter().filter(|row| row.progress.runs == 0).count();
        request.bookmarks.on_rows_read(rows.len(), new);
        self.load_long_args(&mut rows, ROUND_BYTES - *bytes).await?;

        // The rows of each share, and how many rows each of its queues is short of a full answer.
        let mut lists = Vec::from_iter(shares.iter().map(|_| Vec::new()));
        let mut queues = HashMap::<Queue, (usize, usize)>::new();
        for (at, &share) in shares.iter().enumerate() {
            queues.extend(
                turns
                    .queues(share)
                    .map(|queue| (queue.clone(), (at, share.count + extra))),
            );
        }
        let mut key = Queue::plain("");
        for row in rows {
            key.set_to(&row);
            if let Some((at, missing)) = queues.get_mut(&key) {
                *missing -= 1;
                lists[*at].push(row);
            }
        }

        let (mut pass, lease) = (Pass::default(), random());
        for (&share, mut rows) in shares.iter().zip(lists) {
            rows.sort_by_key(|row| row.progress.due_at);
            let (first, mut is_cut_short) = (pass.grants.len(), false);
            for mut row in rows {
                let is_full = pass.grants.len() - first == share.count;
                let args = std::mem::take(&mut row.definition.args);
                if request.held.contains(&row.name) {
                    continue;
                } else if args.is_empty() || (is_full && extra == 0) || *bytes >= ROUND_BYTES {
                    is_cut_short = true;
                    continue;
                }
                *bytes += args.len() + row.bytes();
                match self.read(&row, &args) {
                    Err(problem) => {
                        pass.parked += 1;
                        pass.put_off.push(self.park(row, problem));
                    }
                    Ok(_)
                        if is_full || !turns.admits(share, row.progress.due_at.unwrap_or(now)) =>
                    {
                        is_cut_short = true;
                    }
                    Ok(readable) => match self.decide(&row, readable, lease, request) {
                        Err(new) => pass.put_off.push((row, *new)),
                        Ok(mut grant) => {
                            let (clock, window) = (self.clock, turns.take(share));
                            grant.window = window.map(|it| {
                                (clock.to_instant(it.opens), clock.to_instant(it.closes))
                            });
                            pass.grants.push(grant);
                            pass.claimed.push(row);
                        }
                    },
                }
            }
            if let Some(grant) = pass.grants.get(first) {
                key.set_to(&grant.lease.row);
                request.bookmarks.on_served(&key, now);
            }
            turns.drain(share, |queue| is_cut_short || queues[queue].1 == 0);
        }
        Ok(pass)
    }

    /// Fills in long arguments until they come to `most_bytes`, and leaves the rest empty.
    async fn load_long_args(&mut self, rows: &mut [Row], most_bytes: usize) -> Result<()> {
        let lacking = rows.iter().filter(|row| row.definition.args.is_empty());
        let names = Vec::from_iter(lacking.map(|row| row.name.as_str()));
        let mut loaded = self.tx.long_args(&names, most_bytes).await?;
        for row in rows.iter_mut().filter(|row| row.definition.args.is_empty()) {
            if let Some(args) = loaded.remove(&row.name) {
                // Only plain SQL can leave them empty, which must not pass for not yet loaded.
                row.definition.args = if args.is_empty() {
                    " ".to_owned()
                } else {
                    args
                };
            }
        }
        Ok(())
    }

    fn read(&self, row: &Row, args: &str) -> std::result::Result<Readable, String> {
        let definition = &row.definition;
        let metadata = definition
            .metadata
            .as_deref()
            .map(serde_json::from_str)
            .transpose();
        Ok(Readable {
            timing: row.timing()?,
            metadata: metadata
                .map_err(|why| format!("its metadata cannot be read: {why}"))?
                .unwrap_or_default(),
            bound: Bound::new(self.setup.bind(&definition.handler, args)?),
        })
    }

    /// Returns the row as it was, and as it is set aside.
    fn park(&mut self, old: Row, problem: String) -> (Row, Row) {
        let (mut row, problem) = (old.clone(), storable(&problem));
        if old.progress.problem.as_ref() != Some(&problem) {
            self.report
                .unreadable
                .push((old.name.clone(), problem.clone()));
        }
        row.park(problem, self.clock.now);
        (old, row)
    }

    /// Grants a claim on a row that is due, or else returns the row as it is put off.
    fn decide(
        &mut self,
        old: &Row,
        readable: Readable,
        lease: i64,
        request: &mut Request,
    ) -> std::result::Result<Grant, Box<Row>> {
        let (now, length) = (self.clock.now, self.setup.lease);
        let (mut row, timing) = (old.clone(), readable.timing);
        let recovered = row.recover(&timing, now);
        if row.is_suspect() && (recovered.is_some() || request.has_suspect) {
            row.scatter(length, now);
        }
        if let Some(entry) = recovered {
            let (name, is_given_up) = (row.name.as_str(), entry.ending.outcome.is_failure());
            tracing::warn!(name, is_given_up, "a stored run was cut off");
            self.entries.push(entry);
        }
        let Some(due) = row.progress.due_at.filter(|&due| due <= now) else {
            return Err(Box::new(row));
        };
        let (name, skipped) = (Arc::<str>::from(row.name.as_str()), row.progress.skipped);
        let claim = row.begin(&timing, now);
        if let slots @ 1.. = count(row.progress.skipped.saturating_sub(skipped)) {
            self.report.events.push(Event::Skipped {
                name: Some(Arc::clone(&name)),
                slots,
                group: row.group().map(Arc::from),
                handler: Some(row.definition.handler.as_str().into()),
            });
        }
        let Some(claim) = claim else {
            return Err(Box::new(row));
        };
        request.has_suspect |= row.is_suspect();
        row.lease(lease, now, length);
        let (definition, progress) = (&row.definition, &row.progress);
        let info = AttemptInfo {
            name,
            handler: definition.handler.as_str().into(),
            group: (!definition.group.is_empty()).then(|| definition.group.as_str().into()),
            priority: definition.priority.clamp(i16::MIN.into(), i16::MAX.into()) as i16,
            job: row.id as u64,
            slot: Deadline::wall(progress.run_slot.unwrap_or(now).time()),
            number: count(progress.runs),
            attempt: row.next_attempt(),
            late: now.since(due),
            timeout: timing.policy.timeout,
            metadata: readable.metadata,
        };
        Ok(Grant {
            lease: Box::new(Lease { row, timing, claim }),
            info,
            bound: readable.bound,
            window: None,
            is_unlisted: false,
        })
    }

    /// Returns how many rows it has written.
    async fn write_pass(&mut self, mut pass: Pass, request: &Request) -> Result<usize> {
        // An entry in the index of leases makes a claim half again as dear. Only the dashboard needs
        // one for a job with no group, and has no use for it if the job is about to end.
        for grant in &mut pass.grants {
            let row = &mut grant.lease.row;
            grant.is_unlisted = request.demand.is_brisk && row.definition.group.is_empty();
            row.progress.lease_group.take_if(|_| grant.is_unlisted);
        }
        let claimed = pass
            .claimed
            .iter()
            .zip(pass.grants.iter().map(|grant| &grant.lease.row));
        let put_off = pass.put_off.iter().map(|(old, new)| (old, new));
        let (changes, revision) = (Vec::from_iter(claimed.chain(put_off)), random());
        let moves = self.tx.rewrite_locked(&changes, revision, self.clock.now);
        let (moves, written) = (moves.await?, changes.len());
        for grant in &mut pass.grants {
            let row = &mut grant.lease.row;
            row.revision = revision;
            row.address = moves.get(&row.address).copied().unwrap_or(row.address);
            // A renewal may set it, so the result must clear it.
            row.progress.lease_group.get_or_insert_default();
        }
        self.report.grants.append(&mut pass.grants);
        Ok(written)
    }

    /// Reads jobs again that could not be read. Those that now can go back into their queues.
    /// Returns whether there were any.
    pub(super) async fn recheck_parked(
        &mut self,
        handlers: &[String],
        request: &mut Request,
    ) -> Result<bool> {
        if handlers.is_empty() {
            return Ok(false);
        }
        let (now, mut rows) = (self.clock.now, Vec::new());
        let each = RECHECK_BATCH.min(request.batch_size.div_ceil(handlers.len()));
        for handler in handlers {
            rows.extend(self.tx.lock_parked(handler, each, now).await?);
        }
        self.load_long_args(&mut rows, ROUND_BYTES).await?;
        let (mut changes, mut any_readable) = (Vec::new(), false);
        for mut old in rows
            .into_iter()
            .filter(|row| !row.definition.args.is_empty())
        {
            let args = std::mem::take(&mut old.definition.args);
            changes.push(match self.read(&old, &args) {
                Err(problem) => self.park(old, problem),
                Ok(_) => {
                    let mut row = old.clone();
                    (row.progress.problem, any_readable) = (None, true);
                    (old, row)
                }
            });
        }
        let changes = Vec::from_iter(changes.iter().map(|(old, new)| (old, new)));
        self.tx.rewrite_locked(&changes, random(), now).await?;
        request
            .bookmarks
            .on_parked_read(any_readable, Instant::now());
        Ok(any_readable)
    }
}
