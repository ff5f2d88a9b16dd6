//! The loop that takes due jobs from the queue.
//!
//! Each pass makes these steps. The number of statements in each does not depend on the number of
//! jobs, handlers or groups.
//!
//! 1. *Look* for the queues that have jobs due.
//! 2. If any is in a group, read the `groups`' limits and their other queues.
//! 3. Share the scheduler's room among them, by `turns`, and *claim* those shares. That makes a
//!    claim on each job, and all those claims have the same id.
//! 4. `dispatch` the jobs to the scheduler.
//! 5. If the claim got fewer jobs than a group's rate was charged for, refund that.
//! 6. If any queue has wake-ups, replace them.
//!
//! No transaction spans two steps. What a look has found may be out of date by the claim, which
//! then just gets fewer jobs.

mod allowance;
mod bookmarks;
mod dispatch;
mod groups;
mod look;
mod mending;
mod misses;
mod notices;
mod room;
mod turns;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::access::{Access, Duty};
use super::lease::Lease;
use super::{Context, DAY, MAX_BATCH};
use crate::store::backend::queue::{self, ClaimedJob, NewClaim, Share};
use crate::store::backend::{Begin, POLL};
use crate::store::error::Result;
use crate::store::model::QueueId;
use crate::store::random;
use allowance::Lead;
use dispatch::Dispatcher;
use groups::Groups;
use look::{Look, Looker};
use mending::{Parked, Unanswered};
use room::Room;
use turns::{Contender, Served};

/// The longest that a timer is set for.
const YEAR: Duration = DAY.saturating_mul(365);

/// What the loop waits for after a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    /// Nothing, since more may be due.
    Again,
    /// Jobs may be due, but the scheduler is full.
    Room,
    /// Jobs are due, but the scheduler is paused.
    Resume,
    /// No job can be claimed before this time, unless something changes.
    Time(Instant),
    /// The database has failed.
    Backoff(Duration),
}

struct Claimer<'a> {
    context: &'a Arc<Context>,
    access: Access<'a>,
    room: Room<'a>,
    looker: Looker,
    groups: Groups,
    dispatcher: Dispatcher<'a>,
    parked: Parked,
    unanswered: Unanswered,
    /// The queues that the last pass found, if none of them had a job to claim.
    found_in_vain: Vec<QueueId>,
    /// How long the last claim took.
    round_trip: Duration,
}

/// Ends when the worker is stopping. `idle_requests` are the calls of `Scheduler::idle`.
pub(super) async fn run(
    context: Arc<Context>,
    mut idle_requests: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
) {
    let (claims, database) = (&context.claims, context.database());
    let (mut poller, mut notifications) = (database.poller(POLL), database.notifications());
    let (mut claimer, mut stop) = (Claimer::new(&context), context.stop.subscribe());
    let mut idlers = Vec::<oneshot::Sender<()>>::new();
    while !context.is_stopping() {
        // A result that is written during the pass may make a job due that the pass has not seen.
        let held_nothing = claims.is_empty();
        notifications.mark_unchanged();
        let next = claimer.next(!idlers.is_empty()).await;
        if held_nothing && claims.is_empty() && !matches!(next, Next::Again | Next::Room) {
            // An error means that the caller has stopped waiting.
            idlers.drain(..).for_each(|idler| _ = idler.send(()));
        }
        let wait = async {
            match next {
                Next::Again => {}
                Next::Room => tokio::select! {
                    () = claims.has_room.notified() => {}
                    () = poller.tick() => {}
                },
                Next::Resume => {
                    while context.setup.scheduler.is_paused() && !context.is_stopping() {
                        sleep(POLL).await;
                    }
                }
                Next::Time(time) => tokio::select! {
                    () = sleep_until(time) => {}
                    () = claims.has_written.notified() => {}
                    _ = notifications.changed() => {}
                    () = poller.tick() => {}
                },
                Next::Backoff(wait) => sleep(wait).await,
            }
        };
        tokio::select! {
            biased;
            Some(idler) = idle_requests.recv() => {
                idlers.retain(|idler| !idler.is_closed());
                idlers.push(idler);
            }
            () = wait => {}
            () = claims.has_written.notified(), if !idlers.is_empty() => {}
            _ = stop.changed() => {}
        }
    }
    claimer.finish().await;
}

impl<'a> Claimer<'a> {
    fn new(context: &'a Arc<Context>) -> Self {
        Claimer {
            context,
            access: Access::new(context, Duty::Claim),
            room: Room {
                context,
                reservation: None,
            },
            looker: Looker::new(),
            groups: Groups::default(),
            dispatcher: Dispatcher::new(context),
            parked: Parked::default(),
            unanswered: Unanswered::default(),
            found_in_vain: Vec::new(),
            round_trip: Duration::ZERO,
        }
    }

    /// Makes one pass. If it `is_thorough`, it misses no job that is due.
    async fn next(&mut self, is_thorough: bool) -> Next {
        if is_thorough {
            self.looker.bookmarks.front_at = Instant::now();
        }
        let next = match self.pass().await {
            Ok(next) => {
                self.access.on_success();
                next
            }
            Err(error) => Next::Backoff(self.access.on_failure(&error)),
        };
        // A permit, or a place in the queue for one, is kept only while jobs are waiting for it.
        if !matches!(next, Next::Again | Next::Room) {
            self.room.reservation = None;
        }
        self.dispatcher.notices.log_now_and_then();
        next
    }

    async fn finish(mut self) {
        self.room.reservation = None;
        self.dispatcher.notices.flush();
        // If this fails, any such attempts count as crashes once the lease is gone.
        _ = self.unanswered.free_now(self.context, &self.access).await;
    }

    async fn pass(&mut self) -> Result<Next> {
        let (context, access) = (self.context, &self.access);
        let found_before = std::mem::take(&mut self.found_in_vain);
        self.unanswered.free_if_due(context, access).await?;
        let room = self.room.jobs().min(MAX_BATCH);
        if room == 0 && self.room.is_filled_by_own_claims() {
            drop(self.room.take_permit());
            return Ok(Next::Room);
        }
        let lease = context.leases.current();
        if !lease.confirm(context.database()).await {
            return Ok(Next::Time(Instant::now() + POLL));
        }

        // Each queue costs a claim as much as several jobs do. So while jobs are short, the room
        // goes to fewer queues, and a group's turn is several jobs.
        let jobs_per_queue = if self.room.has_short_jobs() { 8 } else { 1 };
        let mut look = self
            .looker
            .look(context, access, room / jobs_per_queue)
            .await?;
        if !look.due.parked.is_empty() {
            let (handlers, notices) = (&look.due.parked, &mut self.dispatcher.notices);
            let again_at = self.parked.recheck(context, access, handlers, notices);
            look.again_at = look.again_at.min(again_at.await?);
        }
        let otherwise = match look.again_at <= Instant::now() {
            true => Next::Again,
            false => Next::Time(look.again_at),
        };
        if look.due.queues.is_empty() {
            if otherwise != Next::Again {
                context.claims.forget_prompt_ends();
            }
            return Ok(otherwise);
        }
        if context.setup.scheduler.is_paused() {
            return Ok(Next::Resume);
        }
        // Attempts may have ended during the look, so the room is counted again.
        let room = self.room.jobs().min(access.batch_size(MAX_BATCH));
        if room == 0 {
            if !self.room.is_filled_by_own_claims() {
                self.room.reserve(&look.due.queues);
            }
            return Ok(Next::Room);
        }

        let found = Vec::from_iter(look.due.queues.iter().map(|it| it.queue.clone()));
        let has_tried_to_claim = self.serve(look, room, lease).await?;
        // Even a claim that got nothing is followed by a look, since that leaves its queues out.
        if has_tried_to_claim {
            return Ok(Next::Again);
        }
        // The wake-ups that were found have been replaced, so the next look finds others. If it
        // finds the same, an open transaction has them locked, and looking again at once would only
        // spin.
        let is_stuck = found == found_before;
        self.found_in_vain = found;
        Ok(if is_stuck { otherwise } else { Next::Again })
    }

    /// Claims up to `room` jobs of the queues that were found. Returns whether it has tried to.
    async fn serve(&mut self, look: Look, room: usize, lease: Arc<Lease>) -> Result<bool> {
        let database = self.context.database();
        let mut contenders = self.looker.contenders(look.due.queues);
        let mut settings_revision = None;
        if contenders.iter().any(|it| !it.group().is_empty()) {
            // On paused time no statement takes any time, so nothing has to be claimed ahead.
            let lead = match database.has_virtual_clock() {
                true => Lead::default(),
                false => Lead::for_round_trip(self.round_trip.max(look.took)),
            };
            let setup = &self.context.setup;
            let mut session = self.access.begin(Begin::READ_AUTOCOMMIT).await?;
            let read = self.groups.read(&mut session, setup, &mut contenders, lead);
            settings_revision = read.await?;
            groups::line_up(&mut session, &mut contenders, &self.looker.misses, room).await?;
            session.commit().await?;
        }
        // Wake-ups that the look has not read may outrank a job of a lower priority.
        let lowest = look.due.unread_priority.unwrap_or(i64::MIN);
        turns::deal(&mut contenders, room, lowest);

        let now = database.now();
        let shares = Vec::from_iter(contenders.iter().flat_map(|it| it.shares(now)));
        let claim_id = random();
        let jobs = self.claim(&shares, claim_id, lease.worker).await?;
        let served = count_by_queue(&jobs);
        self.looker.on_claim(&shares, &served, now);
        if !jobs.is_empty() {
            let paced = contenders.iter_mut().filter(|it| !it.windows.is_empty());
            let windows = paced.map(|it| (it.group().to_owned(), std::mem::take(&mut it.windows)));
            let batch = dispatch::Batch {
                lease,
                windows: windows.collect(),
                reservation: self.room.take_permit(),
            };
            let unreadable = self.dispatcher.run(&self.access, jobs, batch).await?;
            self.looker.bookmarks.on_claim(look.start, unreadable, now);
        }

        let refunds = Vec::from_iter(contenders.iter_mut().filter_map(|it| it.refund(&served)));
        if !refunds.is_empty() {
            let mut session = self.access.begin(Begin::WRITE_AUTOCOMMIT).await?;
            groups::refund(&mut session, claim_id, &refunds).await?;
            session.commit().await?;
        }
        let next_wakeups = Vec::from_iter(
            contenders
                .iter()
                .flat_map(|it| it.next_wakeups(lowest, now)),
        );
        if !next_wakeups.is_empty() {
            let mut session = self.access.begin(Begin::WRITE_AUTOCOMMIT).await?;
            queue::replace_wakeups(&mut session, &next_wakeups, settings_revision).await?;
            session.commit().await?;
        }
        if contenders.iter().any(Contender::frees_others) {
            database.notify_workers();
        }
        Ok(!shares.is_empty())
    }

    async fn claim(&mut self, shares: &[Share], id: i64, worker: i64) -> Result<Vec<ClaimedJob>> {
        if shares.is_empty() {
            return Ok(Vec::new());
        }
        let session = self.access.begin(Begin::WRITE_AUTOCOMMIT).await?;
        let (began, at) = (Instant::now(), session.now());
        let claim = NewClaim {
            id,
            worker,
            at,
            is_brief: self.room.has_short_jobs(),
        };
        self.context.claims.forget_prompt_ends();
        let jobs = queue::claim(session, shares, claim).await;
        let jobs = jobs.inspect_err(|_| self.unanswered.add(began))?;
        self.round_trip = began.elapsed();

        Ok(jobs)
    }
}

fn count_by_queue(jobs: &[ClaimedJob]) -> Served {
    let mut served = Served::new();
    // The jobs of a queue mostly come together, which saves looking the queue up for each.
    for alike in jobs.chunk_by(|(a, _), (b, _)| a.definition.queue() == b.definition.queue()) {
        let (group, handler, priority) = alike[0].0.definition.queue();
        let queue = QueueId {
            group: group.to_owned(),
            handler: handler.to_owned(),
            priority,
        };
        *served.entry(queue).or_default() += alike.len();
    }
    served
}
