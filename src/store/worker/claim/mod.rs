//! The loop that takes due jobs from the queue.
//!
//! Each pass makes these steps, and each step is at most one statement:
//!
//! 1. *Look* for the queues that have jobs due.
//! 2. If any is in a group, read the `groups`' limits and their other queues.
//! 3. Share the scheduler's room among them, by `turns`, and *claim* those shares.
//! 4. `dispatch` the jobs to the scheduler.
//! 5. If any queue has wake-ups, replace them.
//!
//! No lock is held from one step to the next. What a look has found may be out of date by the claim,
//! which then just gets fewer jobs.

mod allowance;
mod bookmarks;
mod dispatch;
mod groups;
mod mending;
mod notices;
mod turns;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::backoff::Backoff;
use super::health::Duty;
use super::lease::Lease;
use super::{Context, DAY, MAX_BATCH};
use crate::job::Reservation;
use crate::schedule::CORRECTION;
use crate::store::backend::queue::{self, Due, DueQueue, NewClaim, Share};
use crate::store::backend::{Begin, POLL};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::model::QueueId;
use crate::store::random;
use allowance::Lead;
use bookmarks::{Bookmarks, Start};
use dispatch::Dispatch;
use groups::Patterns;
use notices::Notices;
use turns::{Contender, Member};

/// The longest that a timer is set for.
const YEAR: Duration = DAY.saturating_mul(365);

/// The fewest wake-ups that a look reads.
const MIN_WAKEUPS: usize = 64;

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
    Retry(Duration),
}

struct Claimer<'a> {
    context: &'a Arc<Context>,
    backoff: Backoff<'a>,
    bookmarks: Bookmarks,
    patterns: Patterns,
    notices: Notices,
    /// Its place in the queue of a full scheduler.
    reservation: Option<Reservation>,
    /// When each handler's plain queue last had a turn, which is its place in line.
    plain_turns: HashMap<String, Micros>,
    /// The queues whose last claim got no job, because another worker or a lock was in the way. Each
    /// is left out until a time, and for twice as long if that happens again.
    misses: HashMap<QueueId, (Instant, Duration)>,
    /// What the last pass found, if it claimed nothing.
    fruitless: Vec<(QueueId, Micros)>,
    /// When a claim last had no answer, and when to look for its jobs next.
    unanswered: Option<(Instant, Instant)>,
    /// When parked jobs may next be read again.
    recheck_at: Instant,
    /// How long the last claim took.
    round_trip: Duration,
    /// The store's clock at the last look.
    last_time: Micros,
    /// See [`Dispatch::offset`].
    clock_offset: i128,
}

/// Ends when the worker is stopping. `idle_requests` are the calls of `Scheduler::idle`.
pub(super) async fn run(
    context: Arc<Context>,
    mut idle_requests: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
) {
    let (claims, database) = (&context.claims, context.database());
    let (mut poller, mut wake_calls) = (database.poller(POLL), database.wake_calls());
    let (mut claimer, mut stop, mut idlers) =
        (Claimer::new(&context), context.stop.subscribe(), Vec::new());
    while !context.is_stopping() {
        // A result that is written during the pass may make a job due that the pass has not seen.
        let held_nothing = claims.is_empty();
        wake_calls.mark_unchanged();
        let next = claimer.next(!idlers.is_empty()).await;
        if held_nothing && claims.is_empty() && !matches!(next, Next::Again | Next::Room) {
            // An error means that the caller has stopped waiting.
            idlers
                .drain(..)
                .for_each(|idler: oneshot::Sender<()>| _ = idler.send(()));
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
                    _ = wake_calls.changed() => {}
                    () = poller.tick() => {}
                },
                Next::Retry(wait) => sleep(wait).await,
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

/// The scheduler's permits that are free, and that none of this worker's claims is about to take.
fn idle_permits(context: &Context) -> usize {
    room_for(context, 0)
}

/// The same, with `extra` permits more.
fn room_for(context: &Context, extra: usize) -> usize {
    // In this order, an attempt that starts in between is counted twice and not missed.
    let (waiting, scheduler) = (context.claims.waiting(), &context.setup.scheduler);
    let free = scheduler
        .max_concurrency()
        .saturating_sub(scheduler.stats().running);
    free.saturating_add(extra).saturating_sub(waiting)
}

impl<'a> Claimer<'a> {
    fn new(context: &'a Arc<Context>) -> Self {
        Claimer {
            context,
            backoff: Backoff::new(context, Duty::Claim),
            bookmarks: Bookmarks::new(Instant::now()),
            patterns: Patterns::default(),
            notices: Notices::new(&context.setup.scheduler),
            reservation: None,
            plain_turns: HashMap::new(),
            misses: HashMap::new(),
            fruitless: Vec::new(),
            unanswered: None,
            recheck_at: Instant::now(),
            round_trip: Duration::ZERO,
            last_time: Micros::MIN,
            clock_offset: 0,
        }
    }

    /// Makes one pass. If it `is_thorough`, it misses no job that is due.
    async fn next(&mut self, is_thorough: bool) -> Next {
        if is_thorough {
            self.bookmarks.front_at = Instant::now();
        }
        let next = match self.pass().await {
            Ok(next) => {
                self.backoff.on_success();
                next
            }
            Err(error) => Next::Retry(self.backoff.on_failure(&error)),
        };
        // A permit, or a place in the queue for one, is kept only while jobs are waiting for it.
        if !matches!(next, Next::Again | Next::Room) {
            self.reservation = None;
        }
        self.notices.log_now_and_then();
        next
    }

    async fn finish(mut self) {
        self.reservation = None;
        self.notices.flush();
        // If this fails, any such jobs count as cut off once the lease is gone.
        if self.unanswered.is_some() {
            _ = mending::free_unknown_claims(self.context, self.backoff.limit(Begin::WRITE)).await;
        }
    }

    /// How many jobs to claim: those that can start now, and some that soon can.
    ///
    /// A claim takes a round trip or more, and short jobs would leave the permits idle meanwhile. So
    /// each attempt that has ended promptly since the last claim earns two claims ahead. That doubles
    /// the batch until the scheduler or the database is busy, and is nothing if jobs take long.
    fn room(&self) -> usize {
        let claims = &self.context.claims;
        let reserved = usize::from(
            self.reservation
                .as_ref()
                .is_some_and(Reservation::is_granted),
        );
        let room = room_for(self.context, reserved + 2 * claims.prompt_ends());
        room.min(claims.capacity())
            .min(self.backoff.batch_size(MAX_BATCH))
    }

    /// Whether many attempts have just ended promptly, so that the next are likely to as well.
    fn has_short_jobs(&self) -> bool {
        self.context.claims.prompt_ends() >= 64
    }

    async fn pass(&mut self) -> Result<Next> {
        let context = self.context;
        let (claims, scheduler) = (&context.claims, &context.setup.scheduler);
        self.free_unanswered_claims().await?;
        let is_busy = || claims.waiting() > 0 || claims.capacity() == 0;
        if self.room() == 0 && is_busy() {
            self.reservation.take_if(|it| it.is_granted());
            return Ok(Next::Room);
        }
        let lease = context.leases.current();
        if !lease.confirm(context.database()).await {
            return Ok(Next::Time(Instant::now() + POLL));
        }

        let look = self.look().await?;
        if look.queues.is_empty() {
            if look.next != Next::Again {
                claims.forget_prompt_ends();
            }
            return Ok(look.next);
        }
        if scheduler.is_paused() {
            return Ok(Next::Resume);
        }
        // Attempts may have ended during the look, so the room is counted again.
        let room = self.room();
        if room == 0 {
            if !is_busy() {
                self.reserve(&look.queues);
            }
            return Ok(Next::Room);
        }
        let (next, found) = (
            look.next,
            Vec::from_iter(look.queues.iter().map(|it| (it.queue.clone(), it.since))),
        );
        if self.serve(look, room, lease).await? {
            self.fruitless.clear();
            return Ok(Next::Again);
        }
        // The wake-ups that were found have been replaced, so the next look finds others. If it finds
        // the same, an open transaction has them locked, and looking again at once would only spin.
        let is_stuck = std::mem::replace(&mut self.fruitless, found) == self.fruitless;
        Ok(if is_stuck { next } else { Next::Again })
    }

    /// After a claim with no answer, frees its jobs. The statement may yet reach the database much
    /// later, so this is repeated, each time after as long again as has passed since.
    async fn free_unanswered_claims(&mut self) -> Result<()> {
        if let Some((failed, _)) = self.unanswered.filter(|&(_, next)| next <= Instant::now()) {
            mending::free_unknown_claims(self.context, self.backoff.limit(Begin::WRITE)).await?;
            let wait = failed.elapsed().max(POLL);
            self.unanswered = (wait < DAY / 24).then(|| (failed, Instant::now() + wait));
        }
        Ok(())
    }

    async fn look(&mut self) -> Result<Look> {
        let (context, start) = (self.context, self.bookmarks.next_start(Instant::now()));
        // Each queue costs a claim as much as several jobs do. So while jobs are short, the room goes
        // to fewer queues, and a group's turn is several jobs.
        let turn = if self.has_short_jobs() { 8 } else { 1 };
        let limit = (self.room() / turn).max(MIN_WAKEUPS) + self.misses.len();
        let handlers = context.setup.handlers.keys();
        let handlers =
            Vec::from_iter(handlers.map(|name| (name.as_str(), self.bookmarks.time(start, name))));

        let mut session = context
            .claim_database
            .begin(self.backoff.limit(Begin::READ).autocommit())
            .await?;
        let (began, time) = (Instant::now(), session.now());
        let Due {
            mut queues,
            next,
            parked,
        } = queue::find_due(&mut session, &handlers, limit, time).await?;
        session.commit().await?;
        let (took, now) = (began.elapsed(), Instant::now());
        self.bookmarks.on_look(start, &queues, time, took, now);
        // The clock has been set back, so jobs may be waiting for times that were wrong.
        if std::mem::replace(&mut self.last_time, time) >= time + CORRECTION {
            context.upkeep_now.notify_one();
        }

        // If the look was cut short, wake-ups that it has not read may outrank the plain queues.
        let woken = Vec::from_iter(queues.iter().filter(|due| !due.queue.is_plain()));
        let lowest = woken
            .iter()
            .map(|due| due.queue.priority)
            .min()
            .filter(|_| woken.len() >= limit);
        self.misses
            .retain(|queue, _| queues.iter().any(|due| due.queue == *queue));
        queues.retain(|due| {
            self.misses
                .get(&due.queue)
                .is_none_or(|&(until, _)| until <= now)
        });

        let mut times = Vec::from_iter(
            self.misses
                .values()
                .map(|&(until, _)| until)
                .filter(|&until| until > now),
        );
        times.extend(next.map(|next| now + next.since(context.database().now()).min(YEAR)));
        times.extend((start != Start::Front).then_some(self.bookmarks.front_at));
        if !parked.is_empty() {
            // This bounds the work to about a thousand jobs a second.
            if self.recheck_at <= now {
                self.recheck_at = now + POLL;
                let begin = self.backoff.limit(Begin::WRITE);
                mending::recheck_parked(context, &parked, &mut self.notices, begin).await?;
                times.push(now);
            }
            times.push(self.recheck_at);
        }
        Ok(Look {
            start,
            queues,
            lowest: lowest.unwrap_or(i64::MIN),
            took,
            next: match start {
                Start::PastUnreadable(_) => Next::Again,
                _ => Next::Time(times.into_iter().fold(now + YEAR, Instant::min)),
            },
        })
    }

    /// Queues for a permit on behalf of the job with the highest priority.
    fn reserve(&mut self, queues: &[DueQueue]) {
        let first = queues
            .iter()
            .map(|due| &due.queue)
            .max_by_key(|queue| queue.priority);
        let Some(QueueId {
            group,
            handler,
            priority,
        }) = first
        else {
            return;
        };
        let priority = (*priority).clamp(i16::MIN.into(), i16::MAX.into()) as i16;
        if self
            .reservation
            .as_ref()
            .is_none_or(|it| it.priority() < priority)
        {
            let (name, granted) = (
                if group.is_empty() { handler } else { group },
                &self.context.claims.has_room,
            );
            self.reservation = Some(self.context.setup.scheduler.reserve(
                name,
                priority,
                Arc::clone(granted),
            ));
        }
    }

    /// Claims up to `room` jobs of the queues that were found. Returns whether it got any.
    async fn serve(&mut self, look: Look, room: usize, lease: Arc<Lease>) -> Result<bool> {
        let (context, database) = (self.context, &self.context.claim_database);
        let (read, write) = (
            self.backoff.limit(Begin::READ),
            self.backoff.limit(Begin::WRITE),
        );
        let mut contenders = self.contenders(look.queues);
        let mut settings_revision = None;
        if contenders
            .iter()
            .any(|contender| !contender.group().is_empty())
        {
            // On paused time no statement takes any time, so nothing has to be claimed ahead.
            let lead = match database.has_virtual_clock() {
                true => Lead::default(),
                false => Lead::for_round_trip(self.round_trip.max(look.took)),
            };
            let mut session = database.begin(read.autocommit()).await?;
            settings_revision = groups::read_groups(
                &mut session,
                &context.setup,
                &mut contenders,
                &mut self.patterns,
                lead,
            )
            .await?;
            groups::line_up(&mut session, &mut contenders, room).await?;
            session.commit().await?;
        }
        turns::deal(&mut contenders, room, look.lowest);

        let now = database.now();
        let shares = Vec::from_iter(
            contenders
                .iter()
                .flat_map(|contender| contender.shares(now)),
        );
        let mut has_claimed = false;
        if !shares.is_empty() {
            let jobs = self.claim(&shares, lease.worker, write).await?;
            has_claimed = !jobs.is_empty();
            // Attempts are ordered by their times, so two with the same must get the same offset.
            if context.claims.waiting() == 0 {
                self.clock_offset = dispatch::clock_offset(context);
            }
            let paced = contenders
                .iter_mut()
                .filter(|contender| !contender.windows.is_empty());
            let dispatch = Dispatch {
                context,
                lease,
                notices: &mut self.notices,
                windows: paced
                    .map(|it| (it.group().to_owned(), std::mem::take(&mut it.windows)))
                    .collect(),
                reservation: self
                    .reservation
                    .take_if(|it| it.is_granted() && has_claimed),
                offset: self.clock_offset,
                spawned: Vec::with_capacity(jobs.len()),
                unreadable: 0,
            };
            let unreadable = dispatch.run(jobs, read).await?;
            self.bookmarks.on_claim(look.start, unreadable, now);
        }

        let requeues = Vec::from_iter(
            contenders
                .iter()
                .flat_map(|contender| contender.requeues(now)),
        );
        if !requeues.is_empty() {
            let mut session = database.begin(write.autocommit()).await?;
            queue::requeue(&mut session, &requeues, settings_revision).await?;
            session.commit().await?;
        }
        if contenders.iter().any(Contender::frees_others) {
            database.wake();
        }
        Ok(has_claimed)
    }

    /// One contender for each group, and one for each queue that has no group.
    fn contenders(&self, queues: Vec<DueQueue>) -> Vec<Contender> {
        let (mut contenders, mut positions) = (Vec::<Contender>::new(), HashMap::new());
        for due in queues {
            let QueueId {
                group,
                handler,
                priority,
            } = &due.queue;
            let identity = (
                group.clone(),
                group.is_empty().then(|| (handler.clone(), *priority)),
            );
            let at = *positions.entry(identity).or_insert(contenders.len());
            let last_turn = self
                .plain_turns
                .get(handler)
                .filter(|_| due.queue.is_plain());
            let place = last_turn.map_or(due.since, |&turn| turn.clamp(due.since, self.last_time));
            match contenders.get_mut(at) {
                None => contenders.push(Contender::new(due, place)),
                Some(known) => known.add(Member {
                    queue: due.queue,
                    since: Some(due.since),
                    is_own: true,
                }),
            }
        }
        contenders
    }

    async fn claim(
        &mut self,
        shares: &[Share],
        worker: i64,
        begin: Begin,
    ) -> Result<Vec<queue::ClaimedJob>> {
        let session = self
            .context
            .claim_database
            .begin(begin.autocommit())
            .await?;
        let (began, now, is_brief) = (Instant::now(), session.now(), self.has_short_jobs());
        self.context.claims.forget_prompt_ends();
        let claim = NewClaim {
            id: random(),
            worker,
            at: now,
            is_brief,
        };
        let jobs = queue::claim(session, shares, claim).await;
        let jobs = jobs.inspect_err(|_| self.unanswered = Some((began, began)))?;
        self.round_trip = began.elapsed();

        let mut served = Vec::from_iter(
            jobs.iter()
                .map(|(job, _)| &job.definition)
                .map(|it| (&it.handler, it.priority, &it.group)),
        );
        served.dedup();
        let served = HashSet::<_>::from_iter(served);
        for Share { queue, .. } in shares.iter().filter(|share| share.jobs > 0) {
            if queue.is_plain() {
                self.plain_turns.insert(queue.handler.clone(), now);
            }
            if served.contains(&(&queue.handler, queue.priority, &queue.group)) {
                self.misses.remove(queue);
            } else {
                let last = self.misses.get(queue).map(|&(_, wait)| wait);
                let wait = last.map_or(Duration::from_millis(1), |last| POLL.min(last * 2));
                self.misses
                    .insert(queue.clone(), (Instant::now() + wait, wait));
            }
        }
        Ok(jobs)
    }
}

/// What a look has found.
struct Look {
    start: Start,
    /// The queues that may have jobs to claim.
    queues: Vec<DueQueue>,
    /// A job of a lower priority must wait for another look.
    lowest: i64,
    took: Duration,
    /// What to wait for if nothing can be claimed.
    next: Next,
}
