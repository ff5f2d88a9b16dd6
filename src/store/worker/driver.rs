//! The worker's task. It asks the [`Planner`] what to do, has rounds do it, and passes on what
//! comes of them. It never waits for one round, so a slow database delays no stop and no start.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::Setup;
use super::allowance::MAX_LEAD;
use super::bookmarks::Bookmarks;
use super::claims::{Claims, End};
use super::clock::{Moment, Reading};
use super::notices::Notices;
use super::planner::{Agenda, Demand, Load, Planner, Step};
use super::results::{Ended, Results};
use super::round::{Outcome, Report, Task};
use super::search::Request;
use super::upkeep::Upkeep;
use crate::schedule::CORRECTION;
use crate::store::StoreError;
use crate::store::error::Result;
use crate::store::micros::Micros;

/// The least by which a claim comes before the start that a rate allows it.
const MIN_LEAD: Duration = Duration::from_millis(60);

/// Work at the database that has ended.
enum Done {
    Round(Box<Task>, Result<Outcome>, Duration),
    Upkeep(Upkeep, Result<Duration>),
}

pub(super) struct Driver {
    setup: Arc<Setup>,
    planner: Planner,
    claims: Claims,
    ends: mpsc::UnboundedReceiver<End>,
    results: Results,
    /// How many results rounds are writing.
    in_rounds: usize,
    /// Each is a task, so that it can use another core than the driver.
    under_way: FuturesUnordered<JoinHandle<Done>>,
    /// These two are lent to the round that needs them.
    bookmarks: Bookmarks,
    upkeep: Option<Upkeep>,
    notices: Notices,
    is_stopping: bool,
    /// Calls of `Scheduler::idle` that wait for this worker.
    idlers: Vec<oneshot::Sender<()>>,
    last_round_took: Duration,
    last_time: Micros,
}

impl Driver {
    /// Fails unless the worker can write to its database.
    pub(super) async fn start(setup: Arc<Setup>) -> Result<Driver> {
        let is_server = setup.database.dialect().has_row_locks();
        let mut upkeep = Upkeep::new();
        let wait = upkeep.run(&setup, super::START_LIMIT).await?;
        let now = Instant::now();
        let mut planner = Planner::new(setup.lease, is_server, now);
        planner.keep_up_at(now + wait);
        let (sender, ends) = mpsc::unbounded_channel();
        Ok(Driver {
            planner,
            claims: Claims::new(Arc::clone(&setup), sender),
            ends,
            results: Results::default(),
            in_rounds: 0,
            under_way: FuturesUnordered::new(),
            bookmarks: Bookmarks::default(),
            upkeep: Some(upkeep),
            notices: Notices::new(&setup.scheduler),
            is_stopping: false,
            idlers: Vec::new(),
            last_round_took: Duration::ZERO,
            last_time: Micros::MIN,
            setup,
        })
    }

    pub(super) async fn run(
        mut self,
        mut idle_requests: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
    ) {
        let setup = Arc::clone(&self.setup);
        let (mut wake_ups, mut stop) = (setup.database.wake_ups(), setup.stop.subscribe());
        let mut listening = std::pin::pin!(setup.database.listen());
        let mut timer = std::pin::pin!(sleep_until(Instant::now()));
        let mut was_paused = setup.is_time_paused();
        while let Some(wake_at) = self.advance() {
            // A test may pause time after the start, and other stores then send wake-ups too.
            if !was_paused && setup.is_time_paused() {
                (was_paused, wake_ups) = (true, setup.database.wake_ups());
                wake_ups.mark_changed();
            }
            if timer.deadline() != wake_at {
                timer.as_mut().reset(wake_at);
            }
            tokio::select! {
                biased;
                Some(done) = self.under_way.next() => match done.map_err(|error| error.try_into_panic()) {
                    Ok(done) => self.on_done(done),
                    Err(Ok(panic)) => std::panic::resume_unwind(panic),
                    Err(Err(_runtime_shuts_down)) => std::future::pending().await,
                },
                Ok(()) = stop.changed() => {}
                Some(idler) = idle_requests.recv() => {
                    self.idlers.retain(|idler| !idler.is_closed());
                    self.idlers.push(idler);
                    self.planner.look_now(Instant::now());
                }
                Ok(()) = wake_ups.changed() => self.planner.on_wake_up(Instant::now()),
                () = &mut listening => {}
                Some(end) = self.ends.recv() => self.on_end(end, Instant::now()),
                () = &mut timer => {}
            }
        }
        self.notices.flush();
        // If this fails, the worker's entry runs out by itself.
        if let Err(error) = setup.sign_off(super::SIGN_OFF_LIMIT).await {
            tracing::debug!(%error, "a stored-job worker could not sign off");
        }
    }

    /// Does all that is due. Returns when to come back at the latest, or `None` at the end.
    fn advance(&mut self) -> Option<Instant> {
        let moment = Moment::now(&self.setup.database);
        let now = moment.steady;
        if !self.is_stopping && self.setup.is_stopping() {
            self.is_stopping = true;
            self.claims.stop_all();
        }
        if let Some(waited) = self.claims.review(moment) {
            self.planner.on_out_of_patience(waited, now);
        }
        while let Ok(end) = self.ends.try_recv() {
            self.on_end(end, now);
        }
        self.results.review(now);
        self.setup
            .monitor
            .update(|status| status.claims = self.held());
        if self.is_stopping && self.held() == 0 && self.planner.is_quiet() {
            return None;
        }

        let wake_at = loop {
            let load = self.load();
            match self.planner.next(&load, now) {
                Step::Round(agenda) => self.start_round(agenda, moment),
                Step::Upkeep => self.start_upkeep(),
                Step::Wait(until) => {
                    if self.planner.is_settled(&load, now) {
                        // An error means that the caller has stopped waiting.
                        self.idlers.drain(..).for_each(|idler| _ = idler.send(()));
                    }
                    break until;
                }
            }
        };
        let deadlines = [self.claims.next_deadline(), self.results.next_deadline()];
        Some(deadlines.into_iter().flatten().fold(wake_at, Instant::min))
    }

    fn held(&self) -> usize {
        self.claims.len() + self.results.len() + self.in_rounds
    }

    fn load(&self) -> Load {
        let scheduler = &self.setup.scheduler;
        let (waiting, stats) = (self.claims.waiting(), scheduler.stats());
        Load {
            is_time_paused: self.setup.is_time_paused(),
            may_claim: !self.is_stopping && !scheduler.is_paused(),
            free_permits: scheduler.max_concurrency().saturating_sub(stats.running),
            has_rivals_queued: stats.queued > waiting,
            rival_ends: stats
                .ended()
                .saturating_sub(self.setup.starts.load(Relaxed)),
            held: self.held(),
            active: self.claims.len(),
            waiting,
            results: self.results.ready(),
            renew_at: self.claims.renew_at(),
        }
    }

    fn start_round(&mut self, agenda: Agenda, now: Moment) {
        let mut task = Box::new(Task {
            agenda,
            time_limit: self.planner.time_limit(),
            results: self.results.take(agenda.results),
            tickets: self.claims.tickets(agenda.renew, agenda.watch, now.steady),
            request: agenda.demand.map(|demand| self.request(demand, now)),
        });
        self.in_rounds += task.results.len();
        let setup = Arc::clone(&self.setup);
        let round = async move {
            let outcome = task.run(&setup).await;
            Done::Round(task, outcome, now.steady.elapsed())
        };
        self.under_way.push(tokio::spawn(round));
    }

    fn request(&mut self, demand: Demand, now: Moment) -> Request {
        let highest = demand
            .only_to_overtake
            .then(|| self.claims.highest_waiting_priority());
        let mut held = self.claims.at_risk(now);
        let horizon = now + self.setup.lease / 2;
        let unwritten = self
            .results
            .iter()
            .filter(|ended| horizon.has_reached(ended.good_until));
        held.extend(unwritten.map(|ended| ended.lease.row.name.clone()));
        Request {
            demand,
            lowest: highest
                .flatten()
                .map_or(i64::MIN, |priority| priority.saturating_add(1)),
            batch_size: self.planner.batch_size(),
            lead: match self.setup.is_time_paused() {
                true => Duration::ZERO,
                false => (6 * self.last_round_took).clamp(MIN_LEAD, MAX_LEAD),
            },
            is_thorough: !self.idlers.is_empty(),
            has_suspect: self.claims.has_suspect(),
            held,
            bookmarks: std::mem::take(&mut self.bookmarks),
        }
    }

    fn start_upkeep(&mut self) {
        let mut upkeep = self
            .upkeep
            .take()
            .expect("the planner starts one at a time");
        let (setup, time_limit) = (Arc::clone(&self.setup), self.planner.time_limit());
        let chores = async move {
            let wait = upkeep.run(&setup, time_limit).await;
            Done::Upkeep(upkeep, wait)
        };
        self.under_way.push(tokio::spawn(chores));
    }

    fn on_end(&mut self, end: End, now: Instant) {
        if let Some((ended, took)) = self.claims.remove(end) {
            took.inspect(|&took| self.planner.on_attempt_ended(took, now));
            self.results.push(ended);
        }
    }

    fn on_done(&mut self, done: Done) {
        let (mut task, outcome, took) = match done {
            Done::Upkeep(upkeep, wait) => return self.on_upkeep(upkeep, wait),
            Done::Round(task, outcome, took) => (*task, outcome, took),
        };
        self.in_rounds -= task.results.len();
        if let Some(request) = task.request.take() {
            self.bookmarks = request.bookmarks;
        }
        match outcome {
            Ok(Outcome {
                clock,
                report,
                commit: Ok(()),
            }) => self.on_commit(task, clock, report, took),
            Ok(Outcome {
                clock,
                report,
                commit: Err(error),
            }) => {
                // If the claims were committed after all, their jobs need not wait out the leases.
                for grant in report.grants {
                    self.results.push(Ended {
                        lease: grant.lease,
                        attempted: None,
                        good_until: self.setup.good_until(clock.asked),
                        is_in_doubt: true,
                    });
                }
                self.on_failure(task, &error);
            }
            Err(error) => self.on_failure(task, &error),
        }
        if self.is_stopping
            && let runs @ 1.. = self
                .results
                .give_up_expired(Moment::now(&self.setup.database))
        {
            tracing::error!(
                runs,
                "stopping with stored runs unrecorded; they will be repeated"
            );
        }
    }

    fn on_commit(&mut self, task: Task, clock: Reading, report: Report, took: Duration) {
        let (setup, moment) = (&*self.setup, Moment::now(&self.setup.database));
        let (agenda, now) = (task.agenda, moment.steady);
        self.planner
            .on_round(&agenda, report.prospect, report.grants.len(), took, now);
        self.claims.on_renewed(&report.renewed, clock, moment);
        for (key, standing) in report.edited {
            self.claims.on_edited(key, standing, clock, moment);
        }
        report
            .events
            .into_iter()
            .for_each(|event| setup.scheduler.observers().report(event));
        if let Some(demand) = agenda.demand.filter(|_| !report.grants.is_empty()) {
            self.last_round_took = took;
            for grant in report.grants {
                self.notices.on_claim(&grant.lease);
                self.claims.add(grant, clock, demand.patience, now);
            }
            if self.is_stopping {
                self.claims.stop_all();
            }
        }

        let is_handed_back = |ended: &Ended| self.is_stopping || ended.attempted.is_none();
        if report.wakes_others || task.results.iter().any(is_handed_back) {
            setup.database.wake();
        }
        let mut locked = report.locked.into_iter().peekable();
        for (at, ended) in task.results.into_iter().enumerate() {
            if locked.next_if_eq(&at).is_some() {
                self.results.defer(ended, now);
            }
        }
        self.notices.on_round(report.unreadable, now);
        // The clock has been set back, so jobs may be waiting for times that were wrong.
        if std::mem::replace(&mut self.last_time, clock.now) >= clock.now + CORRECTION {
            self.planner.keep_up_at(now);
        }
        let had_failed = setup.monitor.update(|status| {
            status.contact = now;
            status.error.take_if(|_| !agenda.only_watches()).is_some()
        });
        if had_failed {
            tracing::info!("the job store is back");
        }
    }

    fn on_failure(&mut self, task: Task, error: &StoreError) {
        self.results.put_back(task.results);
        let wait = self
            .planner
            .on_failure(&task.agenda, error.is_timeout(), Instant::now());
        tracing::warn!(%error, retry_in = ?wait, "the job store failed");
        self.setup
            .monitor
            .update(|status| status.error = Some(error.to_string()));
    }

    fn on_upkeep(&mut self, upkeep: Upkeep, wait: Result<Duration>) {
        let now = Instant::now();
        self.upkeep = Some(upkeep);
        self.planner.on_upkeep(wait.as_ref().ok().copied(), now);
        match &wait {
            // It may have brought jobs forward.
            Ok(_) => self.planner.look_now(now),
            Err(error) if error.is_newer_schema() => {
                tracing::error!(%error, "a stored-job worker stops");
                self.setup.stop.send_replace(true);
            }
            Err(error) => tracing::warn!(%error, "the job store's upkeep failed"),
        }
        self.setup.monitor.update(|status| {
            status.contact = if wait.is_ok() { now } else { status.contact };
            status.upkeep_error = wait.err().map(|error| error.to_string());
        });
    }
}
