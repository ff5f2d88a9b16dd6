//! The jobs that a worker holds, from their claim until their attempt ends.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use super::attempt::{Attempt, Bound};
use super::clock::{Moment, Reading};
use super::results::{Attempted, Ended};
use super::{DAY, POLL, Setup};
use crate::job::{AttemptHandle, AttemptInfo, AttemptResult};
use crate::store::db::Standing;
use crate::store::micros::Micros;
use crate::store::row::{Claim, Row};
use crate::store::timing::Timing;

/// A job as it was claimed, but for its arguments.
pub(super) struct Lease {
    pub(super) row: Row,
    pub(super) timing: Timing,
    pub(super) claim: Claim,
}

/// A claim that is yet to be given to the scheduler.
pub(super) struct Grant {
    pub(super) lease: Box<Lease>,
    pub(super) info: AttemptInfo,
    pub(super) bound: Bound,
    /// When it may start, if its group has a rate.
    pub(super) window: Option<(Instant, Instant)>,
    /// The row has no `lease_group` until its lease is renewed.
    pub(super) is_unlisted: bool,
}

/// The scheduler's word that it is done with a claim.
pub(super) struct End {
    key: u64,
    result: Option<AttemptResult>,
    at: Instant,
}

/// What a round needs to know of a claim to renew it or to watch it.
pub(super) struct Ticket {
    pub(super) key: u64,
    pub(super) name: String,
    pub(super) lease: i64,
    pub(super) revision: i64,
    pub(super) until: Micros,
    pub(super) wants_renewal: bool,
}

struct Active {
    lease: Box<Lease>,
    attempt: Attempt,
    /// `None` until its group's rate allows the start.
    handle: Option<AttemptHandle>,
    claimed: Instant,
    /// The end of the lease on the database's clock, as far as this worker knows.
    until: Micros,
    /// When it is handed back, unless it has started.
    start_by: Option<Instant>,
    has_window: bool,
    /// `None` once the lease is gone.
    renew_at: Option<Instant>,
    is_stopped: bool,
}

pub(super) struct Claims {
    setup: Arc<Setup>,
    ends: UnboundedSender<End>,
    active: HashMap<u64, Active>,
    /// Claims that wait for their window to open, by that time and their key.
    delayed: BTreeMap<(Instant, u64), (AttemptInfo, Bound)>,
    next_key: u64,
    /// How many claims have gone to the scheduler, less those that came back unstarted.
    spawned: u64,
    suspects: usize,
    /// No claim has a deadline before this.
    review_at: Option<Instant>,
    /// No claim needs a renewal before this.
    renew_at: Option<Instant>,
}

fn lower(bound: &mut Option<Instant>, time: Option<Instant>) {
    *bound = bound.iter().copied().chain(time).min();
}

impl Claims {
    pub(super) fn new(setup: Arc<Setup>, ends: UnboundedSender<End>) -> Claims {
        Claims {
            setup,
            ends,
            active: HashMap::new(),
            delayed: BTreeMap::new(),
            next_key: 0,
            spawned: 0,
            suspects: 0,
            review_at: None,
            renew_at: None,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.active.len()
    }

    /// How many wait for a permit.
    pub(super) fn waiting(&self) -> usize {
        (self.spawned - self.setup.starts.load(Relaxed)) as usize
    }

    pub(super) fn highest_waiting_priority(&self) -> Option<i64> {
        let waiting = self
            .active
            .values()
            .filter(|active| active.attempt.started().is_none());
        waiting
            .map(|active| active.lease.row.definition.priority)
            .max()
    }

    /// Whether it holds a run that is suspected of killing workers.
    pub(super) fn has_suspect(&self) -> bool {
        self.suspects > 0
    }

    pub(super) fn renew_at(&self) -> Option<Instant> {
        self.renew_at
    }

    /// When [`review`](Claims::review) next has work.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let opens = self.delayed.keys().next().map(|&(opens, _)| opens);
        opens.into_iter().chain(self.review_at).min()
    }

    /// Takes on a claim that a round has made at `clock`.
    pub(super) fn add(&mut self, grant: Grant, clock: Reading, patience: Duration, now: Instant) {
        let leased = clock.asked;
        let (key, good_until) = (self.next_key, self.setup.good_until(leased));
        self.next_key += 1;
        let (opens, closes) = grant.window.unzip();
        let opens = opens.unwrap_or(now).max(now);
        let renew_after = match grant.is_unlisted {
            true => self.setup.renewal_gap().min(2 * POLL),
            false => self.setup.renewal_gap(),
        };
        let active = Active {
            attempt: Attempt::new(good_until, closes),
            handle: None,
            claimed: opens,
            until: clock.now + self.setup.lease,
            start_by: closes.into_iter().chain([opens + patience]).min(),
            has_window: closes.is_some(),
            renew_at: Some(leased.steady + renew_after),
            is_stopped: false,
            lease: grant.lease,
        };
        self.suspects += usize::from(active.lease.row.is_suspect());
        lower(&mut self.renew_at, active.renew_at);
        lower(&mut self.review_at, active.start_by.min(active.renew_at));
        self.active.insert(key, active);
        if opens > now {
            self.delayed.insert((opens, key), (grant.info, grant.bound));
        } else {
            self.spawn(key, grant.info, grant.bound);
        }
    }

    fn spawn(&mut self, key: u64, info: AttemptInfo, bound: Bound) {
        let Some(active) = self
            .active
            .get_mut(&key)
            .filter(|active| !active.is_stopped)
        else {
            return;
        };
        let (attempt, setup, ends) = (
            active.attempt.clone(),
            Arc::clone(&self.setup),
            self.ends.clone(),
        );
        let start = move |run| attempt.run(bound, run, setup);
        let on_end = move |result| send_end(&ends, key, result);
        self.spawned += 1;
        active.handle = Some(self.setup.scheduler.spawn_attempt(info, start, on_end));
    }

    /// Lets go of a claim that has ended. Also returns how long after its claim a started one did.
    pub(super) fn remove(&mut self, end: End) -> Option<(Ended, Option<Duration>)> {
        let active = self.active.remove(&end.key)?;
        self.suspects -= usize::from(active.lease.row.is_suspect());
        let started = active.attempt.started();
        self.spawned -= u64::from(started.is_none() && active.handle.is_some());
        let attempted = started.map(|started| Attempted {
            started,
            ended: end.at,
            result: end.result.unwrap_or(crate::Outcome::Aborted.into()),
            value: active.attempt.take_value(),
            has_lapsed: active.attempt.has_lapsed(),
        });
        let ended = Ended {
            lease: active.lease,
            attempted,
            good_until: active.attempt.good_until(),
            is_in_doubt: active.renew_at.is_none(),
        };
        if self.active.is_empty() {
            (self.review_at, self.renew_at) = (None, None);
        }
        Some((ended, started.map(|_| end.at - active.claimed)))
    }

    /// Starts the claims whose time has come, hands back those that have waited too long, and stops
    /// those whose lease may have ended. Returns the longest that one has waited for a permit in vain.
    pub(super) fn review(&mut self, now: Moment) -> Option<Duration> {
        while let Some(first) = self
            .delayed
            .first_entry()
            .filter(|first| first.key().0 <= now.steady)
        {
            let ((_, key), (info, bound)) = first.remove_entry();
            self.spawn(key, info, bound);
        }
        self.review_at.take_if(|&mut at| at <= now.steady)?;
        self.renew_at = None;
        let (mut waited, mut lapsed) = (None, 0);
        for (&key, active) in &mut self.active {
            if active.renew_at.is_some() && !active.attempt.check_lease(now) {
                active.renew_at = None;
                active.abort(key, &self.ends);
                lapsed += 1;
            }
            let start_by = active.start_by.take_if(|&mut at| at <= now.steady);
            if start_by.is_some() && active.withdraw(key, &self.ends) && !active.has_window {
                waited = waited.max(Some(now.steady - active.claimed));
            }
            lower(&mut self.renew_at, active.renew_at);
            lower(&mut self.review_at, active.start_by);
            // No timer fires for the wall clock, so after a suspend only this finds a lease ended.
            let gap = if self.setup.is_time_paused() {
                self.setup.renewal_gap()
            } else {
                POLL
            };
            let good_until = active.attempt.good_until().steady;
            lower(
                &mut self.review_at,
                active.renew_at.map(|_| good_until.min(now.steady + gap)),
            );
        }
        if lapsed > 0 {
            tracing::warn!(
                runs = lapsed,
                "stopping stored runs, whose leases could not be renewed"
            );
        }
        waited
    }

    /// The claims to renew, with those that would soon need it, and with `watch` all the others.
    pub(super) fn tickets(&mut self, renew: bool, watch: bool, now: Instant) -> Vec<Ticket> {
        let mut tickets = Vec::new();
        if !renew && !watch {
            return tickets;
        }
        let soon = self.setup.renewal_gap() / 2;
        self.renew_at = None;
        for (&key, active) in &mut self.active {
            let (row, Some(renew_at)) = (&active.lease.row, &mut active.renew_at) else {
                continue;
            };
            let wants_renewal = renew && *renew_at <= now + soon;
            if wants_renewal {
                // This stands if the row proves to be locked, or the round fails.
                *renew_at = now + soon.min(POLL);
            }
            lower(&mut self.renew_at, Some(*renew_at));
            tickets.extend((wants_renewal || watch).then(|| Ticket {
                key,
                name: row.name.clone(),
                lease: row.progress.lease.unwrap_or_default(),
                revision: row.revision,
                until: active.until,
                wants_renewal,
            }));
        }
        tickets
    }

    pub(super) fn on_renewed(&mut self, keys: &[u64], clock: Reading, now: Moment) {
        let leased = clock.asked;
        for key in keys {
            if let Some(active) = self.active.get_mut(key) {
                active.attempt.extend(self.setup.good_until(leased), now);
                active.until = clock.now + self.setup.lease;
                active.renew_at = active
                    .renew_at
                    .map(|_| leased.steady + self.setup.renewal_gap());
            }
        }
        if !keys.is_empty() {
            self.renew_at = self
                .active
                .values()
                .filter_map(|active| active.renew_at)
                .min();
        }
    }

    /// Follows an edit to a claim's job. With no `standing`, the job has been deleted.
    pub(super) fn on_edited(
        &mut self,
        key: u64,
        standing: Option<Standing>,
        clock: Reading,
        now: Moment,
    ) {
        let Some(active) = self.active.get_mut(&key) else {
            return;
        };
        let row = &active.lease.row;
        let standing = standing.filter(|standing| standing.lease == row.progress.lease);
        // An edit that keeps all writers out for long extends the leases first.
        if let Some(until) = standing
            .and_then(|it| it.lease_until)
            .filter(|&it| it > active.until)
        {
            let left = until
                .since(clock.now)
                .min(DAY)
                .saturating_sub(self.setup.lease / 10);
            active.attempt.extend(clock.asked + left, now);
            active.until = until;
        }
        match standing {
            None => {
                tracing::warn!(
                    name = row.name,
                    "stopping a stored run, whose lease is lost"
                );
                active.renew_at = None;
                active.abort(key, &self.ends);
            }
            Some(standing) if standing.aborting => active.abort(key, &self.ends),
            Some(standing) if standing.removed || standing.id != row.id => {
                active.stop(key, &self.ends)
            }
            Some(standing) if standing.revision == row.revision => {}
            // If it has not started, it is claimed anew as it is now.
            Some(_) => _ = active.withdraw(key, &self.ends),
        }
    }

    /// Hands back the claims that have not started, and asks the others to stop.
    pub(super) fn stop_all(&mut self) {
        for (&key, active) in &mut self.active {
            active.stop(key, &self.ends);
        }
    }

    /// The jobs that it still holds although their leases may soon have ended.
    pub(super) fn at_risk(&self, now: Moment) -> HashSet<String> {
        let horizon = now + self.setup.lease / 2;
        let is_at_risk = |active: &&Active| {
            active.renew_at.is_none() || horizon.has_reached(active.attempt.good_until())
        };
        let at_risk = self.active.values().filter(is_at_risk);
        at_risk
            .map(|active| active.lease.row.name.clone())
            .collect()
    }
}

/// With no driver, nothing would renew their leases or stop them.
impl Drop for Claims {
    fn drop(&mut self) {
        let handles = self
            .active
            .values()
            .filter_map(|active| active.handle.as_ref());
        handles.for_each(|handle| handle.abort());
    }
}

fn send_end(ends: &UnboundedSender<End>, key: u64, result: Option<AttemptResult>) {
    let at = Instant::now();
    // This fails only if the driver is gone.
    let _ = ends.send(End { key, result, at });
}

impl Active {
    /// Keeps the attempt from starting. `false` if it is too late for that.
    fn withdraw(&mut self, key: u64, ends: &UnboundedSender<End>) -> bool {
        if let Some(handle) = &self.handle {
            return handle.withdraw();
        }
        if !std::mem::replace(&mut self.is_stopped, true) {
            send_end(ends, key, None);
        }
        true
    }

    fn stop(&mut self, key: u64, ends: &UnboundedSender<End>) {
        match &self.handle {
            Some(handle) => handle.stop(),
            None => _ = self.withdraw(key, ends),
        }
    }

    fn abort(&mut self, key: u64, ends: &UnboundedSender<End>) {
        match &self.handle {
            Some(handle) => handle.abort(),
            None => _ = self.withdraw(key, ends),
        }
    }
}
