//! The same random edits, failures, snoozes, restarts and crashes, applied to a job in memory and
//! to a stored one, on paused time. Each must keep the invariants, and both must make the same
//! attempts.
//!
//! Every length of time is a whole number of `UNIT`s, and each edit comes at an offset of its own
//! within a unit. So no edit ties with an event that it did not cause, and the moment that a
//! worker takes to notice an edit changes no order.
//!
//! `TICKWHEEL_SEED` picks the first of the seeds.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::{FutureExt, StreamExt};
use tickwheel::store::{Store, StoredJob, Worker};
use tickwheel::{
    Event, Limits, Missed, Permanent, Retry, Run, Schedule, Scheduler, Snooze, WallClock,
};
use tokio::time::{Instant, sleep_until};

use crate::support::{Site, frozen, paused};

on_both!(jobs_in_memory_and_stored_jobs_follow_the_same_rules);

/// All times here are in ticks.
const TICK: Duration = Duration::from_secs(10);
const UNIT: u64 = 100;
const EDITS: u64 = 25;
const RETRY_DELAY: u64 = 3 * UNIT;
const SNOOZE: u64 = 2 * UNIT;
const NAME: &str = "job";

fn span(ticks: u64) -> Duration {
    TICK * ticks as u32
}

fn wall(ticks: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_900_000_000) + span(ticks)
}

fn ticks(span: Duration) -> u64 {
    span.as_secs() / TICK.as_secs()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum When {
    Every(u64),
    At(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Edit {
    Declare(When),
    /// A change of schedule, made in memory through the handle.
    Reschedule(When),
    RunNow,
    Retry,
    Abort,
    Enable(bool),
    /// The worker is replaced, after waiting for its attempts or aborting them.
    Restart {
        waits: bool,
    },
    /// The worker dies with no word, and the next takes its claim over.
    Crash,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Success,
    Error,
    Permanent,
    Snooze,
}

#[derive(Debug)]
struct Script {
    seed: u64,
    missed: Missed,
    edits: Vec<(u64, Edit)>,
    /// From here on attempts succeed at once, so that the job catches up before the `end`.
    calm: u64,
    end: u64,
}

impl Script {
    fn new(seed: u64) -> Script {
        let mut rng = fastrand::Rng::with_seed(seed);
        let any_time = |rng: &mut fastrand::Rng, now| match seed % 3 {
            0 => When::At(now + rng.u64(1..6) * UNIT),
            _ => When::Every(rng.u64(2..8) * UNIT),
        };
        let (mut unit, mut when) = (0, any_time(&mut rng, 0));
        let mut edits = vec![(0, Edit::Declare(when))];
        for index in 1..EDITS {
            unit += rng.u64(..4);
            let now = unit * UNIT + 3 * index;
            let edit = match rng.u8(..15) {
                0 | 1 => Edit::Declare(when),
                kind @ 2..=4 => {
                    let old = std::mem::replace(&mut when, any_time(&mut rng, now));
                    match kind == 2 && when != old {
                        true => Edit::Reschedule(when),
                        false => Edit::Declare(when),
                    }
                }
                5 | 6 => Edit::RunNow,
                7 | 8 => Edit::Retry,
                9 => Edit::Abort,
                10 => Edit::Enable(false),
                11 | 12 => Edit::Enable(true),
                // A fifth crash would give the run up, and a third would put it off.
                13 if edits
                    .iter()
                    .filter(|(_, edit)| *edit == Edit::Crash)
                    .count()
                    < 2 =>
                {
                    Edit::Crash
                }
                _ => Edit::Restart { waits: rng.bool() },
            };
            edits.push((now, edit));
        }
        let calm = (unit + 1) * UNIT + 3 * EDITS;
        edits.push((calm, Edit::Enable(true)));
        let grace = Missed::SkipAfter(span(UNIT + 1));
        Script {
            seed,
            missed: rng
                .choice([Missed::RunOnce, Missed::RunAll, grace])
                .unwrap(),
            edits,
            calm,
            end: calm + 12 * UNIT + 3,
        }
    }

    /// The length and the ending of the job's nth attempt.
    fn attempt(&self, nth: usize, now: u64) -> (u64, Ending) {
        use Ending::*;
        let mut rng = fastrand::Rng::with_seed(self.seed << 16 | nth as u64);
        let length = rng.choice([0, 0, 1, 2, 7]).unwrap() * UNIT;
        let ending = rng.choice([Success, Success, Error, Error, Error, Permanent, Snooze]);
        match now < self.calm {
            true => (length, ending.unwrap()),
            false => (0, Success),
        }
    }

    fn is_enabled(&self, now: u64) -> bool {
        let mut edits = self.edits.iter();
        let last = edits.rfind(|(at, edit)| *at <= now && matches!(edit, Edit::Enable(_)));
        !matches!(last, Some((_, Edit::Enable(false))))
    }

    fn abort_after(&self, start: u64) -> u64 {
        let mut edits = self.edits.iter();
        let abort = edits.find(|(at, edit)| *at > start && *edit == Edit::Abort);
        abort
            .expect("only an abort leaves an attempt with no end")
            .0
    }

    /// The slots that come due. Those of a recurring job do not while it is disabled.
    fn slots(&self) -> BTreeSet<u64> {
        let (mut slots, mut schedule, mut next, mut enabled) = (BTreeSet::new(), None, 0, true);
        for &(now, edit) in self.edits.iter().chain([&(self.end, Edit::Retry)]) {
            while let Some(When::Every(period)) = schedule.filter(|_| next <= now) {
                slots.extend(enabled.then_some(next));
                next += period;
            }
            match edit {
                Edit::Declare(when) | Edit::Reschedule(when) if schedule != Some(when) => {
                    schedule = Some(when);
                    match when {
                        When::Every(period) => next = now + period,
                        When::At(time) => _ = slots.insert(time),
                    }
                }
                Edit::Enable(on) => enabled = on,
                _ => {}
            }
        }
        slots
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Attempt {
    /// The position of the first attempt with this idempotency key.
    run: usize,
    slot: u64,
    start: u64,
    /// `None` if it was aborted.
    end: Option<(u64, Ending)>,
}

/// The job's code, and its record of attempts.
struct Work {
    script: Script,
    origin: Instant,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    attempts: Vec<Attempt>,
    runs: HashMap<String, usize>,
    /// A restart has cut the latest attempt short. The next call goes on with it.
    is_cut_short: bool,
    running: usize,
}

struct Running<'a>(&'a Work);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.record.lock().unwrap().running -= 1;
    }
}

impl Work {
    fn now(&self) -> u64 {
        ticks(self.origin.elapsed())
    }

    fn begin(&self, run: &Run) -> (usize, u64) {
        let record = &mut *self.record.lock().unwrap();
        let slot = run.slot().duration_since(wall(0)).unwrap();
        assert!(slot <= self.origin.elapsed(), "a run has started early");
        record.running += 1;
        assert_eq!(record.running, 1, "attempts overlap");
        let nth = record.attempts.len();
        let run = *record.runs.entry(run.idempotency_key()).or_insert(nth);
        match record.attempts.last() {
            Some(last) if std::mem::take(&mut record.is_cut_short) && last.run == run => {
                return (nth - 1, last.start);
            }
            _ => record.attempts.push(Attempt {
                run,
                slot: ticks(slot),
                start: self.now(),
                end: None,
            }),
        }
        (nth, self.now())
    }

    async fn run(self: Arc<Work>, run: Run) -> anyhow::Result<()> {
        let (nth, start) = self.begin(&run);
        let _running = Running(&self);
        let (length, ending) = self.script.attempt(nth, start);
        let mut edits = self.script.edits.iter();
        tokio::select! {
            biased;
            () = sleep_until(self.origin + span(start + length)) => {}
            () = run.stopping() => match edits.rfind(|(time, _)| *time <= self.now()) {
                Some((_, Edit::Restart { waits: true })) => anyhow::bail!("stopping"),
                _ => sleep_until(self.origin + span(start + length)).await,
            }
        }
        self.record.lock().unwrap().attempts[nth].end = Some((self.now(), ending));
        match ending {
            Ending::Success => Ok(()),
            Ending::Error => anyhow::bail!("on purpose"),
            Ending::Permanent => Err(Permanent::new("on purpose").into()),
            Ending::Snooze => Err(Snooze::new(span(SNOOZE)).into()),
        }
    }
}

fn schedule(when: When) -> Schedule {
    match when {
        When::Every(period) => Schedule::every(span(period)),
        When::At(time) => Schedule::once(wall(time)),
    }
}

/// What a script has led to.
#[derive(Debug)]
struct Trace {
    attempts: Vec<Attempt>,
    skipped: u64,
    /// What each `retry` and `abort` returned, and when.
    answers: Vec<(u64, bool)>,
    /// When a job in memory was first found to have ended. It is forgotten then, and so parts
    /// ways with a stored one.
    ended: Option<u64>,
}

fn begin(seed: u64) -> (Arc<Work>, WallClock) {
    let work = Work {
        script: Script::new(seed),
        origin: Instant::now(),
        record: Mutex::default(),
    };
    (Arc::new(work), WallClock::starting_at(wall(0)))
}

async fn in_memory(seed: u64) -> Trace {
    let (work, clock) = begin(seed);
    let scheduler = Scheduler::builder().wall_clock(clock).build();
    let (script, mut events) = (&work.script, scheduler.events());
    let (mut answers, mut ended) = (Vec::new(), None);
    for &(now, edit) in &script.edits {
        sleep_until(work.origin + span(now)).await;
        match (edit, scheduler.get(NAME)) {
            (_, None) if now > 0 => ended = ended.or(Some(now)),
            (Edit::Declare(when), _) => {
                let job = scheduler
                    .job(schedule(when))
                    .name(NAME)
                    .missed(script.missed);
                let job = job.retry(Retry::fixed(span(RETRY_DELAY)));
                job.spawn_with(work.clone(), Work::run);
            }
            (Edit::Reschedule(when), Some(job)) => job.reschedule(schedule(when)),
            (Edit::RunNow, Some(job)) => job.run_now(),
            (Edit::Retry, Some(job)) => answers.push((now, job.retry())),
            (Edit::Abort, Some(job)) => answers.push((now, job.abort_run())),
            (Edit::Enable(true), Some(job)) => job.resume(),
            (Edit::Enable(false), Some(job)) => job.pause(),
            (Edit::Restart { .. } | Edit::Crash, _) | (_, None) => {}
        }
    }
    sleep_until(work.origin + span(script.end)).await;
    let mut skipped = 0;
    let mut next_event = || tokio::task::unconstrained(events.next()).now_or_never();
    while let Some(event) = next_event().flatten() {
        if let Event::Skipped { slots, .. } = event {
            skipped += slots;
        }
    }
    scheduler.shutdown().await;
    let attempts = work.record.lock().unwrap().attempts.clone();
    Trace {
        attempts,
        skipped,
        answers,
        ended,
    }
}

async fn start_worker(store: &Store, work: &Arc<Work>, clock: &WallClock) -> (Scheduler, Worker) {
    let scheduler = Scheduler::builder().wall_clock(clock.clone()).build();
    let handler = |work, (), run| Work::run(work, run);
    let worker = store.worker(&scheduler).lease(span(1000 * UNIT));
    let worker = worker.handler_with(NAME, work.clone(), handler).start();
    (scheduler, worker.await.unwrap())
}

async fn stored(site: &Site, seed: u64) -> Trace {
    let (work, clock) = begin(seed);
    let store = Store::builder().wall_clock(clock.clone()).open(&site.url);
    let (store, script) = (store.await.unwrap(), &work.script);
    store.remove(NAME).await.unwrap();
    store
        .set_limits("one", Limits::new().concurrency(1))
        .await
        .unwrap();
    let (mut scheduler, mut worker) = start_worker(&store, &work, &clock).await;
    let mut answers = Vec::new();
    for &(now, edit) in &script.edits {
        sleep_until(work.origin + span(now)).await;
        match edit {
            Edit::Declare(when) | Edit::Reschedule(when) => {
                let job = StoredJob::new(NAME, NAME, schedule(when)).missed(script.missed);
                let job = job.retry(Retry::fixed(span(RETRY_DELAY)));
                // A job that is alone in its group runs as it would with none, even if it changes
                // groups.
                let job = match (seed % 2, now % 2) {
                    (0, _) => job,
                    (_, 0) => job.group("one"),
                    _ => job.group("free").priority(1),
                };
                store.upsert(job).await.unwrap();
            }
            Edit::RunNow => assert!(store.run_now(NAME).await.unwrap()),
            Edit::Retry => answers.push((now, store.retry(NAME).await.unwrap())),
            Edit::Abort => answers.push((now, store.abort(NAME).await.unwrap())),
            Edit::Enable(on) => assert!(store.set_enabled(NAME, on).await.unwrap()),
            // An attempt that is cut short goes on only if the job is enabled and was not moved.
            // Memory has nothing like that, so the restart is left out then.
            Edit::Restart { .. } | Edit::Crash if !goes_on_after_restart(&work, now) => {}
            Edit::Restart { .. } | Edit::Crash => {
                {
                    let mut record = work.record.lock().unwrap();
                    record.is_cut_short = record.running > 0;
                }
                if edit == Edit::Crash {
                    // The claim becomes that of a worker with no lease, so its result is not
                    // written.
                    let disown = "UPDATE tickwheel.queue SET worker = -2, claim = -claim, revision = -revision
                                  WHERE claim IS NOT NULL";
                    frozen(site.sql(disown)).await;
                }
                if edit != (Edit::Restart { waits: true }) {
                    scheduler.shutdown_timeout(Duration::ZERO).await;
                }
                worker.shutdown().await;
                (scheduler, worker) = start_worker(&store, &work, &clock).await;
            }
        }
    }
    sleep_until(work.origin + span(script.end)).await;
    worker.shutdown().await;
    let skipped = store.get(NAME).await.unwrap().unwrap().skipped;
    let attempts = work.record.lock().unwrap().attempts.clone();
    Trace {
        attempts,
        skipped,
        answers,
        ended: None,
    }
}

fn goes_on_after_restart(work: &Work, now: u64) -> bool {
    let record = work.record.lock().unwrap();
    let Some(attempt) = record.attempts.last().filter(|_| record.running > 0) else {
        return true;
    };
    let (mut time, mut is_moved) = (None, false);
    for &(at, edit) in work.script.edits.iter().take_while(|(at, _)| *at < now) {
        if let Edit::Declare(When::At(new)) | Edit::Reschedule(When::At(new)) = edit {
            is_moved |= time.replace(new) != Some(new) && at > attempt.start;
        }
    }
    work.script.is_enabled(now) && !is_moved
}

/// Checks a trace against the script alone.
fn check(script: &Script, trace: &Trace) {
    let (attempts, slots) = (&trace.attempts, script.slots());
    let presses = |from, to| {
        let is_press = |edit: &Edit| matches!(edit, Edit::RunNow | Edit::Retry);
        let edits = script.edits.iter();
        edits
            .filter(|(at, edit)| (from..=to).contains(at) && is_press(edit))
            .count()
    };
    for (nth, attempt) in attempts
        .iter()
        .enumerate()
        .filter(|(nth, it)| it.run != *nth)
    {
        let before = &attempts[nth - 1];
        assert_eq!(
            (before.run, before.slot),
            (attempt.run, attempt.slot),
            "a key is shared"
        );
        let (ended, wait) = match before.end {
            Some((_, Ending::Success)) => panic!("a run went on after its success"),
            Some((end, Ending::Error)) => (end, Some(RETRY_DELAY)),
            Some((end, Ending::Snooze)) => (end, Some(SNOOZE)),
            Some((end, Ending::Permanent)) => (end, None),
            None => (script.abort_after(before.start), None),
        };
        let has_waited = wait.is_some_and(|wait| attempt.start >= ended + wait);
        assert!(
            has_waited || presses(ended, attempt.start) > 0,
            "attempt {nth} is early"
        );
        let ignored =
            (ended + 1..attempt.start).find(|&at| presses(at, at) > 0 && script.is_enabled(at));
        assert_eq!(
            ignored, None,
            "a press did not end the wait for attempt {nth}"
        );
    }

    // Each run is for a slot of its own, or else is an extra run that someone has asked for.
    let (mut ran, mut extra) = (BTreeSet::new(), 0);
    for (_, run) in attempts
        .iter()
        .enumerate()
        .filter(|(nth, it)| it.run == *nth)
    {
        if !(slots.contains(&run.slot) && ran.insert(run.slot)) {
            assert_eq!(run.slot, run.start, "a slot was made up, or has run twice");
            extra += 1;
        }
    }
    // A `run_now` adds a run unless it ends a wait, which the next attempt shows.
    let asked = script
        .edits
        .iter()
        .filter(|(_, edit)| *edit == Edit::RunNow);
    assert!(
        extra <= asked.clone().count(),
        "a run that nobody asked for"
    );
    if matches!(script.edits[0].1, Edit::Declare(When::Every(_))) {
        // An extra run that starts exactly on a slot is taken for it above.
        let is_unclear = |run: &&Attempt| run.slot == run.start && slots.contains(&run.slot);
        let unclear = attempts
            .iter()
            .filter(is_unclear)
            .count()
            .min(asked.count());
        let counted = ran.len() + trace.skipped as usize;
        let expected = slots.len()..=slots.len() + unclear;
        assert!(
            expected.contains(&counted),
            "{counted} slots ran or were counted, of {slots:?}"
        );
    }
}

/// Prints the case if the test fails.
struct Context(String);

impl Drop for Context {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0);
        }
    }
}

async fn jobs_in_memory_and_stored_jobs_follow_the_same_rules(site: Site) {
    paused(site.clone(), async move |_, _| compare(&site).await).await;
}

async fn compare(site: &Site) {
    let first = std::env::var("TICKWHEEL_SEED").map_or(0, |seed| seed.parse().unwrap());
    let (mut compared, mut repeated, mut skipped) = (0, 0, 0);
    for seed in first..first + 24 {
        let (script, memory, stored) = (
            Script::new(seed),
            in_memory(seed).await,
            stored(site, seed).await,
        );
        let _context = Context(format!(
            "{script:?}\nmemory: {memory:?}\nstored: {stored:?}"
        ));
        check(&script, &memory);
        check(&script, &stored);

        let until = memory.ended.unwrap_or(script.end);
        let comparable = |trace: &Trace| {
            let attempts = trace
                .attempts
                .iter()
                .filter(|attempt| attempt.start < until);
            let answers = trace.answers.iter().filter(|(time, _)| *time < until);
            (
                Vec::from_iter(attempts.cloned()),
                Vec::from_iter(answers.copied()),
            )
        };
        assert_eq!(comparable(&memory), comparable(&stored));
        assert!(memory.ended.is_some() || memory.skipped == stored.skipped);

        compared += memory.attempts.len();
        repeated += memory
            .attempts
            .windows(2)
            .filter(|pair| pair[0].run == pair[1].run)
            .count();
        skipped += memory.skipped;
    }
    assert!(
        compared > 150 && repeated > 40 && skipped > 20,
        "{compared} {repeated} {skipped}"
    );
}
