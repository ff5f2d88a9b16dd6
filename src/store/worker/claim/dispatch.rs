//! Turning the rows that a claim has returned into attempts on the scheduler.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::allowance::Window;
use super::notices::Notices;
use crate::Event;
use crate::job::{AttemptInfo, Reservation};
use crate::store::backend::Begin;
use crate::store::backend::columns::Args;
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::model::{Job, Undo, count};
use crate::store::tables;
use crate::store::worker::attempt::{Bound, MISSED_WINDOW, Runnable};
use crate::store::worker::claims::{ClaimKey, Claimed, End};
use crate::store::worker::handler::storable;
use crate::store::worker::lease::Lease;
use crate::store::worker::{Context, MAX_BATCH_BYTES, Setup};
use crate::time::{Deadline, Time};

/// A claim that has no permit by then is handed back. So whatever has changed meanwhile, such as a
/// pause, is obeyed within a second, and a worker that has room can take the job.
const PATIENCE: Duration = Duration::from_millis(500);

const NO_PERMIT: &str = "other jobs take the scheduler's permits first";

/// Gives the jobs of one claim to the scheduler.
pub(super) struct Dispatch<'a> {
    pub(super) context: &'a Arc<Context>,
    pub(super) lease: Arc<Lease>,
    pub(super) notices: &'a mut Notices,
    /// For each group that has a rate, when its jobs may start.
    pub(super) windows: HashMap<String, VecDeque<Window>>,
    /// A permit for the first job.
    pub(super) reservation: Option<Reservation>,
    /// The steady clock less the store's, in nanoseconds, for the order of attempts in the scheduler.
    pub(super) offset: i128,
    /// The claims that the scheduler was given at once.
    pub(super) spawned: Vec<ClaimKey>,
    pub(super) unreadable: usize,
}

/// What a job needs in order to run, besides its timing.
pub(super) struct Readable {
    metadata: BTreeMap<String, String>,
    bound: Bound,
}

/// Decodes the job's metadata and arguments, or says why this worker cannot.
pub(super) fn read(setup: &Setup, job: &Job, args: &str) -> std::result::Result<Readable, String> {
    let metadata = job
        .definition
        .metadata
        .as_deref()
        .map(serde_json::from_str)
        .transpose();
    Ok(Readable {
        metadata: metadata
            .map_err(|why| format!("its metadata cannot be read: {why}"))?
            .unwrap_or_default(),
        bound: Bound::new(setup.bind(&job.definition.handler, args)?),
    })
}

/// The keys of the first of these jobs with long arguments, until those come to a batch's bytes.
pub(super) fn first_long<'a>(jobs: impl Iterator<Item = (&'a Job, &'a Args)>) -> Vec<i64> {
    let (mut keys, mut total) = (Vec::new(), 0);
    for (job, args) in jobs {
        if let (Args::Long { bytes }, ..MAX_BATCH_BYTES) = (args, total) {
            keys.push(job.key);
            total += bytes;
        }
    }
    keys
}

impl Dispatch<'_> {
    /// Every job ends up held, even if this fails. Returns how many could not be read.
    pub(super) async fn run(mut self, mut jobs: Vec<(Job, Args)>, begin: Begin) -> Result<usize> {
        self.context.monitor.count_claims(jobs.len(), 0);
        jobs.sort_by_cached_key(|(job, _)| {
            (
                Reverse(job.definition.priority),
                job.progress.due_at,
                job.write_order,
            )
        });
        let (mut jobs, mut long, mut result) =
            (jobs.into_iter(), None::<HashMap<i64, String>>, Ok(()));
        while let Some((job, args)) = jobs.as_slice().first() {
            // Long arguments come a batch at a time, and after the first only while permits are free,
            // so that a claim ahead of large jobs cannot fill the memory.
            let is_missing =
                matches!(args, Args::Long { .. }) && long.as_ref().is_none_or(HashMap::is_empty);
            if is_missing
                && result.is_ok()
                && (long.is_none() || super::idle_permits(self.context) > 0)
            {
                self.hand_back_if_late();
                match self.load_args(jobs.as_slice(), begin).await {
                    Ok(loaded) => long = Some(loaded),
                    Err(error) => result = Err(error),
                }
            }
            let loaded = long.as_mut().and_then(|long| long.remove(&job.key));
            match jobs.next().expect("it has just been looked at") {
                (job, Args::Loaded(json)) => self.add(job, Some(&json)),
                (job, Args::Long { .. }) => self.add(job, loaded.as_deref()),
            }
        }
        self.hand_back_if_late();
        result.map(|()| self.unreadable)
    }

    async fn load_args(&self, jobs: &[(Job, Args)], begin: Begin) -> Result<HashMap<i64, String>> {
        let keys = first_long(jobs.iter().map(|(job, args)| (job, args)));
        let mut session = self
            .context
            .claim_database
            .begin(begin.autocommit())
            .await?;
        let loaded = tables::load_args(&mut session, &keys).await?;
        session.commit().await.map(|()| loaded)
    }

    /// Begins the job's run, and has it attempted. With no `args` it is handed back.
    fn add(&mut self, mut job: Job, args: Option<&str>) {
        let context = self.context;
        let (key, claimed_at) = job
            .claim
            .as_ref()
            .map(|it| ((job.key, it.id), it.at))
            .expect("it is claimed");
        let (due_since, skipped, timing) = (
            job.progress.waits_since(),
            job.progress.skipped,
            job.timing(),
        );
        let undo = timing
            .as_ref()
            .ok()
            .and_then(|timing| job.begin(timing, claimed_at));
        if let slots @ 1.. = count(job.progress.skipped.saturating_sub(skipped)) {
            context.setup.scheduler.observers().report(Event::Skipped {
                name: Some(job.name.as_str().into()),
                slots,
                group: job.group().map(Arc::from),
                handler: Some(job.definition.handler.as_str().into()),
            });
        }
        let readable = match (
            &timing,
            args.filter(|_| undo.is_some() && !context.is_stopping()),
        ) {
            (Err(why), _) => Err(End::Unreadable(storable(why))),
            (Ok(_), None) => Err(End::Unstarted),
            (Ok(_), Some(_)) if job.is_suspect() && context.claims.has_suspect() => {
                Err(End::PutOff)
            }
            (Ok(timing), Some(args)) => {
                self.notices.on_claim(&job, timing);
                read(&context.setup, &job, args).map_err(|why| End::Unreadable(storable(&why)))
            }
        };
        let has_nothing_to_run = undo.is_none();
        let (timing, undo) = (timing.ok(), undo.unwrap_or_else(Undo::default));
        let claimed = Box::new(Claimed {
            key,
            job,
            timing,
            undo,
        });
        match readable {
            Ok(readable) => self.spawn(claimed, readable, due_since.unwrap_or(claimed_at)),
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

    fn spawn(&mut self, claimed: Box<Claimed>, readable: Readable, due_since: Micros) {
        let (context, job, key) = (self.context, &claimed.job, claimed.key);
        let info = AttemptInfo {
            name: job.name.as_str().into(),
            handler: job.definition.handler.as_str().into(),
            group: job.group().map(Arc::from),
            priority: job.priority(),
            job: job.id as u64,
            slot: Deadline::wall(job.progress.run_slot.unwrap_or(due_since).time()),
            number: count(job.progress.runs),
            attempt: job.next_attempt(),
            due: due_since.time().shifted(self.offset),
            timeout: claimed
                .timing
                .as_ref()
                .and_then(|timing| timing.policy.timeout),
            metadata: readable.metadata,
        };
        let window = self
            .windows
            .get_mut(&job.definition.group)
            .and_then(VecDeque::pop_front);
        let window = window.map(|window| {
            let (instant, now) = (Instant::now(), context.database().now());
            // A window that has closed must not come out as closing at this very instant.
            let closes =
                (window.closes >= now).then(|| instant + window.closes.since(now).min(super::YEAR));
            (instant + window.opens.since(now), closes)
        });
        let runnable = Runnable {
            context: Arc::clone(context),
            lease: Arc::clone(&self.lease),
            claimed,
            info,
            bound: readable.bound,
            last_start: window.and_then(|(_, closes)| closes),
            reservation: self.reservation.take(),
        };
        match window {
            None => {
                context.claims.add(runnable, false);
                self.spawned.push(key);
            }
            Some((now, None)) => {
                context.monitor.on_late_claim(now, MISSED_WINDOW);
                context
                    .claims
                    .add_ended(runnable.claimed, End::Unstarted, false);
            }
            Some((opens, Some(closes))) => {
                let (context, claimed) = (Arc::clone(context), Instant::now());
                context.claims.add(runnable, opens > claimed);
                tokio::spawn(async move {
                    sleep_until(opens).await;
                    context.claims.spawn_delayed(key);
                    hand_back_at(closes.min(opens + PATIENCE), &context, &[key], claimed).await;
                });
            }
        }
    }

    /// Sets the time for the claims that were spawned so far to be handed back.
    fn hand_back_if_late(&mut self) {
        let (context, keys, now) = (
            Arc::clone(self.context),
            std::mem::take(&mut self.spawned),
            Instant::now(),
        );
        if !keys.is_empty() {
            tokio::spawn(async move { hand_back_at(now + PATIENCE, &context, &keys, now).await });
        }
    }
}

async fn hand_back_at(deadline: Instant, context: &Context, keys: &[ClaimKey], claimed: Instant) {
    sleep_until(deadline).await;
    if context.claims.withdraw(keys) {
        context.monitor.on_late_claim(claimed, NO_PERMIT);
    }
}

/// The steady clock less the store's, in nanoseconds.
pub(super) fn clock_offset(context: &Context) -> i128 {
    Time::from(Instant::now().into_std()) - context.database().now().time()
}
