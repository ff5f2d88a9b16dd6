//! Turning the rows that a claim has returned into attempts on the scheduler.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::YEAR;
use super::allowance::Window;
use super::notices::Notices;
use super::room::idle_permits;
use crate::Event;
use crate::job::{AttemptInfo, Reservation};
use crate::store::backend::Begin;
use crate::store::backend::queue::ClaimedJob;
use crate::store::micros::Micros;
use crate::store::model::{Job, Timing, count};
use crate::store::worker::access::Access;
use crate::store::worker::attempt::{Bound, MISSED_WINDOW, Runnable};
use crate::store::worker::claims::{ClaimKey, Claimed, End};
use crate::store::worker::handler::storable;
use crate::store::worker::lease::Lease;
use crate::store::worker::{Context, MAX_BATCH_AND_BYTES, Setup};
use crate::store::{StoreError, batch_len, tables};
use crate::time::{Deadline, Time};

/// A claim that has no permit by then is handed back. So whatever has changed meanwhile, such as a
/// pause, is obeyed within a second, and a worker that has room can take the job.
const PATIENCE: Duration = Duration::from_millis(500);

/// A claim that was made ahead of the start that its group's rate allows must start within this
/// time.
const MAX_WAIT_TO_START: Duration = Duration::from_millis(900);

const NO_PERMIT: &str = "other jobs take the scheduler's permits first";

pub(super) struct Dispatcher<'a> {
    context: &'a Arc<Context>,
    pub(super) notices: Notices,
    /// The steady clock less the store's, in nanoseconds. The scheduler orders attempts by their
    /// times on the steady clock, so this is kept as it is while any of them waits.
    clock_offset: i128,
    /// The claims that the scheduler has been given, and that have no time to be handed back yet.
    spawned: Vec<ClaimKey>,
    /// How many jobs of the present batch could not be read.
    unreadable: usize,
}

/// What the jobs that were claimed together share.
pub(super) struct Batch {
    pub(super) lease: Arc<Lease>,
    /// For each group that has a rate, when its jobs may start.
    pub(super) windows: HashMap<String, VecDeque<Window>>,
    /// A permit for the first job.
    pub(super) reservation: Option<Reservation>,
}

/// A job's metadata, and its handler with its arguments.
type Decoded = (BTreeMap<String, String>, Bound);

/// Decodes what the job needs in order to run, or says why this worker cannot.
pub(super) fn read(
    setup: &Setup,
    job: &Job,
    timing: &Result<Timing, String>,
    args: &str,
) -> Result<Decoded, String> {
    timing.as_ref().map_err(|why| storable(why))?;
    let metadata = job.definition.metadata.as_deref();
    let metadata = metadata.map_or(Ok(BTreeMap::new()), serde_json::from_str);
    let metadata =
        metadata.map_err(|why| storable(&format!("its metadata cannot be read: {why}")))?;
    let call = setup.bind(&job.definition.handler, args);
    Ok((metadata, Bound::new(call.map_err(|why| storable(&why))?)))
}

impl<'a> Dispatcher<'a> {
    pub(super) fn new(context: &'a Arc<Context>) -> Self {
        Dispatcher {
            context,
            notices: Notices::new(&context.setup.scheduler),
            clock_offset: 0,
            spawned: Vec::new(),
            unreadable: 0,
        }
    }

    /// Every job ends up held, even if this fails. Returns how many could not be read.
    pub(super) async fn run(
        &mut self,
        access: &Access<'_>,
        mut jobs: Vec<ClaimedJob>,
        mut batch: Batch,
    ) -> Result<usize, StoreError> {
        let context = self.context;
        context.monitor.count_claims(jobs.len(), 0);
        if context.claims.waiting() == 0 {
            let steady = Time::from(Instant::now().into_std());
            self.clock_offset = steady - context.database().now().time();
        }
        let place = |job: &Job| (job.progress.due_at, job.write_order);
        jobs.sort_by_cached_key(|(job, _)| (Reverse(job.definition.priority), place(job)));

        // Long arguments are loaded a page at a time, and after the first page only while permits
        // are free, so that a claim ahead of large jobs cannot fill the memory.
        let (mut may_load, mut result) = (true, Ok(()));
        while !jobs.is_empty() {
            let sizes = jobs.iter().map(|(_, args)| args.bytes_to_load());
            let len = batch_len(sizes, MAX_BATCH_AND_BYTES);
            if may_load && jobs[..len].iter().any(|(_, args)| args.json().is_none()) {
                result = load_args(access, &mut jobs[..len]).await;
            }
            for (job, args) in jobs.drain(..len) {
                self.add(job, args.json(), &mut batch);
                // A whole batch takes milliseconds, and its first attempts can start meanwhile.
                tokio::task::coop::consume_budget().await;
            }
            let (keys, now) = (std::mem::take(&mut self.spawned), Instant::now());
            if !keys.is_empty() {
                tokio::spawn(hand_back_at(now + PATIENCE, Arc::clone(context), keys, now));
            }
            may_load = result.is_ok() && idle_permits(context, 0) > 0;
        }
        let unreadable = std::mem::take(&mut self.unreadable);
        result.map(|()| unreadable)
    }

    /// Begins the job's run, and has it attempted. With no `args` it is handed back.
    fn add(&mut self, mut job: Job, args: Option<&str>, batch: &mut Batch) {
        let (context, timing) = (self.context, job.timing());
        let claim = job.claim.take().expect("it is claimed");
        let due_since = job.progress.waits_since().unwrap_or(claim.at);
        let skipped_before = job.progress.skipped;
        let undo = (timing.as_ref().ok()).and_then(|timing| job.begin(timing, claim.at));
        if let slots @ 1.. = count(job.progress.skipped.saturating_sub(skipped_before)) {
            context.setup.scheduler.observers().report(Event::Skipped {
                name: Some(job.name.as_str().into()),
                slots,
                group: job.group().map(Arc::from),
                handler: Some(job.definition.handler.as_str().into()),
            });
        }
        let has_nothing_to_run = timing.is_ok() && undo.is_none();
        let decoded = match args {
            None => Err(End::Unstarted),
            Some(_) if has_nothing_to_run || context.is_stopping() => Err(End::Unstarted),
            Some(_) if job.has_crashed_often() && context.claims.has_frequent_crasher() => {
                Err(End::PutOff)
            }
            Some(args) => read(&context.setup, &job, &timing, args).map_err(End::Unreadable),
        };
        let claimed = Box::new(Claimed {
            job,
            claim,
            timing: timing.ok(),
            undo: undo.unwrap_or_default(),
        });
        match decoded {
            Ok(decoded) => self.spawn(claimed, decoded, due_since, batch),
            Err(end) => {
                if let End::Unreadable(problem) = &end {
                    self.notices.on_unreadable(&claimed.job, problem);
                    self.unreadable += 1;
                }
                // A job that was dealt with at once has left its permit to another.
                let is_prompt = has_nothing_to_run || matches!(end, End::Unreadable(_));
                context.claims.add_ended(claimed, end, is_prompt);
            }
        }
    }

    fn spawn(
        &mut self,
        claimed: Box<Claimed>,
        decoded: Decoded,
        due_since: Micros,
        batch: &mut Batch,
    ) {
        let (context, job, key) = (self.context, &claimed.job, claimed.key());
        let timing = claimed.timing.as_ref().expect("it has been read");
        self.notices.on_claim(job, timing);
        let (metadata, bound) = decoded;
        let info = AttemptInfo {
            name: job.name.as_str().into(),
            handler: job.definition.handler.as_str().into(),
            group: job.group().map(Arc::from),
            priority: job.priority(),
            job: job.id as u64,
            slot: Deadline::wall(job.progress.run_slot.unwrap_or(due_since).time()),
            number: count(job.progress.runs),
            attempt: job.next_attempt(),
            due: due_since.time().shifted(self.clock_offset),
            timeout: timing.policy.timeout,
            metadata,
        };
        let windows = batch.windows.get_mut(&job.definition.group);
        let window = windows.and_then(VecDeque::pop_front);
        let runnable = Runnable {
            context: Arc::clone(context),
            lease: Arc::clone(&batch.lease),
            claimed,
            info,
            bound,
            last_start: None,
            reservation: batch.reservation.take(),
        };
        match window {
            Some(window) => spawn_within(window, runnable),
            None => {
                context.claims.add(runnable, false);
                self.spawned.push(key);
            }
        }
    }
}

async fn load_args(access: &Access<'_>, jobs: &mut [ClaimedJob]) -> Result<(), StoreError> {
    let jobs = jobs.iter_mut().map(|(job, args)| (&*job, args)).collect();
    let mut session = access.begin(Begin::READ_AUTOCOMMIT).await?;
    tables::load_args(&mut session, jobs).await?;
    session.commit().await
}

/// Holds a claim until the window that its group's rate allows, and hands it back if it misses
/// that.
fn spawn_within(window: Window, mut runnable: Runnable) {
    let (context, key) = (Arc::clone(&runnable.context), runnable.claimed.key());
    let (claimed, now) = (Instant::now(), context.database().now());
    if window.closes < now {
        context.monitor.on_late_claim(claimed, MISSED_WINDOW);
        return (context.claims).add_ended(runnable.claimed, End::Unstarted, false);
    }
    let opens = claimed + window.opens.since(now);
    let closes = claimed + window.closes.since(now).min(YEAR);
    runnable.last_start = Some(closes);
    context.claims.add(runnable, opens > claimed);
    tokio::spawn(async move {
        sleep_until(opens).await;
        context.claims.spawn_delayed(key);
        let deadline = closes
            .min(opens + PATIENCE)
            .min(claimed + MAX_WAIT_TO_START);
        hand_back_at(deadline, context, vec![key], claimed).await;
    });
}

/// Hands back those of the claims that have not started by the `deadline`.
async fn hand_back_at(
    deadline: Instant,
    context: Arc<Context>,
    keys: Vec<ClaimKey>,
    claimed: Instant,
) {
    sleep_until(deadline).await;
    if context.claims.withdraw(&keys) {
        context.monitor.on_late_claim(claimed, NO_PERMIT);
    }
}
