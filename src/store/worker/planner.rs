//! When a worker goes to the database, and what for. Pure: the time and the worker's load are
//! arguments, and the next step is a return value.

use std::time::Duration;

use tokio::time::Instant;

use super::POLL;
use super::batch_size::BatchSize;

/// The most claims held at once, which bounds a worker on a scheduler with no limit.
const MAX_HELD: usize = 10_000;

/// How long the results of a batch wait for each other, to share a commit.
const LINGER: Duration = Duration::from_millis(3);

/// From this many results or claims, a second round at the same time gains more than its commit costs.
const SPLIT: usize = 64;

/// An attempt that ends this soon after its claim shows that more can be claimed ahead.
pub(super) const PROMPT: Duration = Duration::from_millis(100);

/// A claim that has not started by then is handed back, for a worker that has room.
const PATIENCE: Duration = Duration::from_millis(500);

/// How often the jobs that are held are checked for an abort, a removal or another edit.
const WATCH: Duration = Duration::from_millis(400);

/// The least and the most wait after a failure.
const BACK_OFF: (Duration, Duration) = (Duration::from_millis(25), Duration::from_secs(2));

/// The least and the most time that the database gets for one answer.
const TIME_LIMIT: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(10));

/// The longest wait on paused time.
pub(super) const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// What the worker holds, and how busy its scheduler is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub(super) is_time_paused: bool,
    /// Neither the worker nor its scheduler is stopping or paused.
    pub(super) may_claim: bool,
    pub(super) free_permits: usize,
    /// Jobs that are not this worker's wait for a permit.
    pub(super) has_rivals_queued: bool,
    /// A count that rises when attempts end that are not this worker's.
    pub(super) rival_ends: u64,
    /// All claims, from their commit until their result is written.
    pub(super) held: usize,
    /// Those that have not ended.
    pub(super) active: usize,
    /// Those that wait for a permit.
    pub(super) waiting: usize,
    /// Those whose result can be written.
    pub(super) results: usize,
    pub(super) renew_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Round(Agenda),
    Upkeep,
    /// Until then, or until anything happens.
    Wait(Instant),
}

/// What one transaction is to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Agenda {
    /// How many results to write.
    pub(super) results: usize,
    pub(super) renew: bool,
    pub(super) watch: bool,
    pub(super) demand: Option<Demand>,
}

/// The jobs that a worker wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Demand {
    pub(super) room: usize,
    /// Nothing is known to be due, so it only looks, which needs no write lock.
    pub(super) only_look: bool,
    /// It wants only a job that would go ahead of the claims that are waiting.
    pub(super) only_to_overtake: bool,
    /// Its latest attempts were short, so a group's turn may be several jobs.
    pub(super) is_brisk: bool,
    /// How long a claim may wait for a permit.
    pub(super) patience: Duration,
}

/// What a round has learnt of the jobs to come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Prospect {
    pub(super) claim_at: Option<Instant>,
    /// When to look again, if that is sooner than the next poll.
    pub(super) look_at: Option<Instant>,
}

impl Agenda {
    /// Such a round can succeed while all writes fail.
    pub(super) fn only_watches(&self) -> bool {
        !self.keeps_claims() && self.demand.is_none()
    }

    fn keeps_claims(&self) -> bool {
        self.results > 0 || self.renew
    }
}

/// At most two things are under way at a time. One keeps the claims: it writes results and renews
/// leases. The other claims, or does the upkeep. Under a light load one round does both.
#[derive(Debug)]
pub(super) struct Planner {
    lease: Duration,
    /// The database is across a network, and not SQLite.
    is_server: bool,
    is_time_paused: bool,
    batch: BatchSize,

    under_way: usize,
    is_keeping: bool,
    is_claiming: bool,
    is_watching: bool,
    failures: u32,
    retry_at: Instant,

    /// When a job is known to be due.
    claim_at: Option<Instant>,
    look_at: Instant,
    poll_gap: Duration,
    watch_at: Instant,
    upkeep_at: Instant,
    /// The size of the last claim, and until when its results wait for each other.
    linger: (usize, Instant),

    /// The attempts that have ended promptly since the last claim, and when the last did.
    prompt: (usize, Instant),
    rival_ends: u64,
    /// When a claim may next join the queue of a full scheduler, and how long it may wait there.
    standby: (Instant, Duration),
}

impl Planner {
    pub(super) fn new(lease: Duration, is_server: bool, now: Instant) -> Planner {
        Planner {
            lease,
            is_server,
            is_time_paused: false,
            batch: BatchSize::new(256, 1024),
            under_way: 0,
            is_keeping: false,
            is_claiming: false,
            is_watching: false,
            failures: 0,
            retry_at: now,
            claim_at: Some(now),
            look_at: now,
            poll_gap: POLL,
            watch_at: now,
            upkeep_at: now,
            linger: (0, now),
            prompt: (0, now),
            rival_ends: 0,
            standby: (now, PATIENCE),
        }
    }

    /// Decides the next step, which the caller must then take.
    pub(super) fn next(&mut self, load: &Load, now: Instant) -> Step {
        self.is_time_paused = load.is_time_paused;
        if now < self.retry_at {
            return Step::Wait(self.retry_at);
        }
        if load.active == 0 {
            self.watch_at = now + WATCH;
        }
        let watch = self.watch_at <= now && !self.is_watching;
        // A write may wait long for SQLite's one lock, and edits can be read all the same.
        if watch && !self.is_server {
            let agenda = Agenda {
                watch,
                ..Agenda::default()
            };
            self.begin(&agenda, load, now);
            return Step::Round(agenda);
        }
        let renew = !self.is_keeping && load.renew_at.is_some_and(|at| at <= now);
        if !renew && !self.is_claiming && self.upkeep_at <= now {
            self.under_way += 1;
            self.is_claiming = true;
            return Step::Upkeep;
        }

        let is_alone = self.under_way == 0;
        let is_lingering = now < self.linger.1 && load.results < self.linger.0.min(load.held);
        let has_its_turn = |size| (is_alone && !is_lingering) || size >= SPLIT;
        let mut agenda = Agenda {
            renew,
            watch: watch && !self.is_keeping,
            ..Agenda::default()
        };
        if !self.is_keeping && (renew || (!is_lingering && has_its_turn(load.results))) {
            agenda.results = load.results.min(self.batch.get());
        }
        let writes = agenda.results > 0 || renew;
        let is_due = self.claim_at.is_some_and(|at| at <= now);
        agenda.demand = self.demand(load, now).filter(|demand| {
            let splits = agenda.results.min(demand.room) >= SPLIT && !renew;
            let is_wanted = (is_due || self.look_at <= now) && has_its_turn(demand.room);
            !self.is_claiming && !splits && (writes || is_wanted)
        });
        if let Some(demand) = &mut agenda.demand {
            demand.only_look = !writes && !is_due;
        }
        if agenda == Agenda::default() {
            return Step::Wait(self.next_time(load, now));
        }
        self.begin(&agenda, load, now);
        Step::Round(agenda)
    }

    /// How many more jobs the scheduler could start soon.
    fn demand(&self, load: &Load, now: Instant) -> Option<Demand> {
        // Results that pile up show that the database cannot keep up.
        if !load.may_claim || load.held >= MAX_HELD || load.results > 2 * self.batch.get() {
            return None;
        }
        let prompt = if now <= self.prompt.1 + PROMPT {
            self.prompt.0
        } else {
            0
        };
        let soon = load.free_permits.saturating_add(2 * prompt);
        let room = soon.saturating_sub(load.waiting);
        let mut demand = Demand {
            room: room.min(self.batch.get()).min(MAX_HELD - load.held),
            only_look: false,
            only_to_overtake: false,
            is_brisk: prompt >= SPLIT,
            patience: PATIENCE,
        };
        if room > 0 {
            return Some(demand);
        }
        // Others take each permit as it comes free, so the only way to get one is to join the queue.
        let has_rivals = load.has_rivals_queued || load.rival_ends > self.rival_ends;
        (demand.room, demand.patience) = (1, self.standby.1);
        demand.only_to_overtake = load.waiting > 0;
        (has_rivals && self.standby.0 <= now).then_some(demand)
    }

    fn begin(&mut self, agenda: &Agenda, load: &Load, now: Instant) {
        self.under_way += 1;
        self.is_keeping |= agenda.keeps_claims();
        if agenda.watch {
            self.is_watching = true;
            self.watch_at = now + WATCH.max(self.poll_gap);
        }
        let Some(demand) = agenda.demand else {
            return;
        };
        self.is_claiming = true;
        // Polls would make a virtual month take hours, and in a test every edit sends a wake-up.
        if self.is_time_paused && demand.only_look {
            self.poll_gap = YEAR.min(self.poll_gap * 4);
        }
        (self.claim_at, self.look_at) = (None, now + self.poll_gap);
        if !demand.only_look {
            self.prompt.0 = 0;
            self.rival_ends = self.rival_ends.max(load.rival_ends);
        }
        if demand.only_to_overtake && !demand.only_look {
            self.standby.0 = now + POLL;
        }
    }

    fn next_time(&self, load: &Load, now: Instant) -> Instant {
        let watch_at = (load.active > 0).then_some(self.watch_at);
        let times = [
            self.claim_at,
            Some(self.look_at),
            Some(self.upkeep_at),
            watch_at,
            load.renew_at,
        ];
        // What is overdue waits for a permit, and nothing tells when others give one back.
        let times = times.map(|at| at.map(|at| if at > now { at } else { now + POLL }));
        let linger = Some(self.linger.1).filter(|&until| until > now);
        times
            .into_iter()
            .chain([linger])
            .flatten()
            .fold(now + YEAR, Instant::min)
    }

    /// Whether nothing is due or under way, as of the last look.
    pub(super) fn is_settled(&self, load: &Load, now: Instant) -> bool {
        let has_looked = self.look_at > now && self.claim_at.is_none_or(|at| at > now);
        let is_done = has_looked || !load.may_claim || self.failures > 0;
        self.under_way == 0 && load.held == 0 && is_done
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.under_way == 0
    }

    /// The most rows that a round should touch.
    pub(super) fn batch_size(&self) -> usize {
        self.batch.get()
    }

    /// How long the database gets for one answer. It is short enough to notice a silent connection
    /// and renew on another, and grows if the database proves to be merely slow.
    pub(super) fn time_limit(&self) -> Duration {
        let limit =
            (self.lease / 8).max(TIME_LIMIT.0) * self.failures.saturating_sub(1).clamp(1, 20);
        if self.is_server {
            limit.min(TIME_LIMIT.1)
        } else {
            TIME_LIMIT.1
        }
    }

    /// A job may have become due.
    pub(super) fn on_wake_up(&mut self, now: Instant) {
        self.claim_at = Some(now);
        self.poll_gap = POLL;
        if self.is_time_paused {
            self.watch_at = now;
        }
    }

    pub(super) fn look_now(&mut self, now: Instant) {
        self.look_at = now;
    }

    pub(super) fn keep_up_at(&mut self, at: Instant) {
        self.upkeep_at = at;
    }

    /// An attempt has ended, `took` after its claim.
    pub(super) fn on_attempt_ended(&mut self, took: Duration, now: Instant) {
        self.standby.1 = PATIENCE;
        if took <= PROMPT {
            let is_recent = now <= self.prompt.1 + PROMPT;
            self.prompt = (if is_recent { self.prompt.0 + 1 } else { 1 }, now);
        }
    }

    /// A claim has waited for a permit in vain. Other workers now get a poll's time to take the
    /// job. If none does, the next claim waits longer, or it might never reach the queue's front.
    pub(super) fn on_out_of_patience(&mut self, waited: Duration, now: Instant) {
        self.standby = (now + POLL * 5 / 4, YEAR.min(waited * 2).max(PATIENCE));
    }

    /// A round has committed, `took` after it began, with `claimed` new claims.
    pub(super) fn on_round(
        &mut self,
        agenda: &Agenda,
        prospect: Prospect,
        claimed: usize,
        took: Duration,
        now: Instant,
    ) {
        self.end(Some(agenda));
        if !agenda.only_watches() {
            self.failures = 0;
        }
        self.batch.on_success(agenda.results.max(claimed), took);
        self.claim_at = self.claim_at.into_iter().chain(prospect.claim_at).min();
        self.look_at = prospect
            .look_at
            .map_or(self.look_at, |at| at.min(self.look_at));
        // A result may have given its job a new time, or its group some room.
        if agenda.results > 0 && agenda.demand.is_none() {
            self.look_at = now;
        }
        if claimed > 0 && !self.is_time_paused {
            self.linger = (claimed, now + LINGER);
        }
    }

    /// A round has failed. Returns the wait before the next.
    pub(super) fn on_failure(
        &mut self,
        agenda: &Agenda,
        is_timeout: bool,
        now: Instant,
    ) -> Duration {
        self.end(Some(agenda));
        if is_timeout {
            self.batch.on_timeout();
        }
        match agenda.demand {
            Some(demand) if !demand.only_look => self.claim_at = Some(now),
            _ => self.look_at = now,
        }
        // Short enough for several tries at each renewal.
        let longest = BACK_OFF.1.min(self.lease / 8);
        let wait = longest.min(BACK_OFF.0 * (1 << self.failures.min(10)));
        self.failures = self.failures.saturating_add(1);
        self.retry_at = now + wait;
        wait
    }

    /// The upkeep has ended. It is next due after `wait`, or with `None` it has failed.
    pub(super) fn on_upkeep(&mut self, wait: Option<Duration>, now: Instant) {
        self.end(None);
        self.upkeep_at = now + wait.unwrap_or(BACK_OFF.1);
    }

    fn end(&mut self, round: Option<&Agenda>) {
        self.under_way -= 1;
        self.is_watching &= !round.is_some_and(|agenda| agenda.watch);
        self.is_keeping &= !round.is_some_and(Agenda::keeps_claims);
        self.is_claiming &= round.is_some_and(|agenda| agenda.demand.is_none());
    }
}

#[cfg(test)]
mod tests;
