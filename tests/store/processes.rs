//! Real worker processes, which upgrade their database, and are then killed and frozen while it is
//! restarted, their connections go silent, and another client locks a row.
//!
//! The workers are this test binary, started again with `TICKWHEEL_TEST_WORKER` set. They log each
//! attempt to a file, so the verdict does not rest on the store's own account.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tickwheel::jiff::Timestamp;
use tickwheel::store::Store;
use tickwheel::{Limits, Missed, Outcome, Run, Schedule, Scheduler};
use tokio::time::sleep;

use crate::support::*;

const JOBS: usize = 6;
const SLOTS: u32 = 60;
const PERIOD: Duration = Duration::from_millis(150);
const LEASE: Duration = Duration::from_secs(4);

on_both!(
    no_job_is_lost_and_only_a_fault_repeats_a_slot,
    a_limit_of_one_holds_through_kills_and_no_share_leaks,
);

/// In a child process it never returns.
async fn be_a_worker_if_child() {
    let Ok(url) = std::env::var("TICKWHEEL_TEST_WORKER") else {
        return;
    };
    let log = std::env::var("TICKWHEEL_TEST_LOG").unwrap();
    // The parent holds the other end, so no worker outlives it.
    std::thread::spawn(|| {
        let _ = std::io::read_to_string(std::io::stdin());
        std::process::exit(0)
    });
    let lock = PathBuf::from(&log).with_extension("lock");
    let handler = move |(), run: Run| {
        let log = File::options().append(true).create(true).open(&log);
        async move {
            let slot = Timestamp::try_from(run.slot())?;
            let (name, key) = (run.name().unwrap(), run.idempotency_key());
            let line = format!("{name} {slot} {key} {} {}\n", std::process::id(), now());
            log?.write_all(line.as_bytes())?;
            sleep(ms(100)).await;
            Ok(())
        }
    };
    let start = async || {
        let worker = Store::open(&url)
            .await?
            .worker(&Scheduler::new(3))
            .lease(LEASE);
        let worker = worker.handler_with("alone", lock.clone(), run_alone);
        worker.handler("work", handler.clone()).start().await
    };
    until(async || start().await.is_ok()).await;
    std::future::pending().await
}

/// Fails if another process, or another run in this one, is in here. A lock on a file ends with its
/// process, so a kill leaves no trace.
#[clippy::msrv = "1.94"]
async fn run_alone(path: PathBuf, (): (), _: Run) -> std::io::Result<u32> {
    let file = File::create(path)?;
    file.try_lock()?;
    sleep(ms(40)).await;
    Ok(std::process::id())
}

struct Process(Child);

impl Process {
    fn start(site: &Site) -> Process {
        let test = std::thread::current().name().unwrap().to_owned();
        let child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", &test, "--include-ignored"])
            .env("TICKWHEEL_TEST_WORKER", &site.url)
            .env("TICKWHEEL_TEST_LOG", log_path(site))
            .env("TMPDIR", site.folder())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn();
        Process(child.unwrap())
    }

    fn signal(&self, signal: &str) {
        let kill = format!("kill -s {signal} {}", self.0.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Freezes it between two transactions. Inside one, it would hold up the innocent as well.
    async fn freeze(&self, site: &Site) {
        let take_every_lock = match site.is_sqlite() {
            true => "PRAGMA busy_timeout = 200; BEGIN IMMEDIATE; COMMIT",
            false => "SET lock_timeout = 200; BEGIN; LOCK tickwheel.jobs IN EXCLUSIVE MODE; COMMIT",
        };
        loop {
            self.signal("STOP");
            if site.try_sql(take_every_lock).await.is_ok() {
                return;
            }
            self.signal("CONT");
            sleep(ms(10)).await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn log_path(site: &Site) -> PathBuf {
    site.folder().join("attempts.log")
}

/// The workers' way to the database, which to PostgreSQL is through a relay.
struct Route {
    site: Site,
    #[cfg(feature = "postgres")]
    relay: Option<Relay>,
}

impl Route {
    async fn new(site: &Site) -> Route {
        #[allow(unused_mut)]
        let mut route = Route {
            site: site.clone(),
            #[cfg(feature = "postgres")]
            relay: None,
        };
        #[cfg(feature = "postgres")]
        if !site.is_sqlite() {
            route.site.url = route.relay.insert(Relay::start(site).await).url.clone();
        }
        route
    }

    fn silence(&self) {
        #[cfg(feature = "postgres")]
        self.relay.iter().for_each(Relay::silence);
    }
}

/// For how long a worker, or with `None` every worker, could not renew its leases.
struct Harm {
    pid: Option<u32>,
    from: Timestamp,
    to: Timestamp,
}

async fn do_harm(site: &Site, route: &Route, workers: &mut [Process; 3], seed: u64) -> Vec<Harm> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut acts = vec!["kill", "kill", "kill", "freeze", "restart"];
    if !site.is_sqlite() {
        acts.extend(["silence", "lock"]);
    }
    rng.shuffle(&mut acts);
    let mut harms = Vec::new();
    for act in acts {
        sleep(ms(rng.u64(200..600))).await;
        let (victim, from) = (rng.usize(..3), now());
        let mut pid = Some(workers[victim].0.id());
        match act {
            "kill" => workers[victim] = Process::start(&route.site),
            "freeze" => {
                workers[victim].freeze(site).await;
                sleep(LEASE + ms(500)).await;
                workers[victim].signal("CONT");
            }
            // These two excuse nothing.
            "silence" => {
                route.silence();
                sleep(LEASE / 2).await;
                continue;
            }
            "lock" => {
                site.lock_job("job-0", sleep(LEASE / 3)).await;
                continue;
            }
            // SQLite lives in its processes, so it restarts when all of them do.
            _ if site.is_sqlite() => {
                workers.iter().for_each(|worker| worker.signal("KILL"));
                *workers = [(); 3].map(|()| Process::start(&route.site));
                pid = None;
            }
            _ => {
                let began = Instant::now();
                let restart = std::env::var("TICKWHEEL_POSTGRES_RESTART");
                let restart = restart.expect("run this under scripts/with-postgres");
                assert!(Command::new(restart).status().unwrap().success());
                // An outage that is well within the lease excuses nothing.
                if began.elapsed() < LEASE / 3 {
                    continue;
                }
                pid = None;
            }
        }
        harms.push(Harm {
            pid,
            from,
            to: now(),
        });
    }
    harms
}

async fn no_job_is_lost_and_only_a_fault_repeats_a_slot(site: Site) {
    be_a_worker_if_child().await;
    let _server = site.take_server().await;
    let seed = std::env::var("TICKWHEEL_SEED").map_or(1, |seed| seed.parse().unwrap());
    site.sql(site.version_1()).await;
    site.sql("DELETE FROM tickwheel.jobs").await;
    let route = Route::new(&site).await;
    let mut workers = [(); 3].map(|()| Process::start(&route.site));
    until(async || site.number("SELECT version FROM tickwheel.version").await == 3).await;
    let (store, start) = (site.open().await, now());
    let names = Vec::from_iter((0..JOBS).map(|n| format!("job-{n}")));
    for name in &names {
        let grid = job(name, Schedule::every(PERIOD)).missed(Missed::RunAll);
        store
            .upsert(grid.start_at(start).times(SLOTS.into()))
            .await
            .unwrap();
    }
    until(async || log_path(&site).exists()).await;
    let harms = do_harm(&site, &route, &mut workers, seed).await;

    let store = site.open().await;
    let grid = Vec::from_iter((0..SLOTS).map(|n| start + PERIOD * n));
    for name in &names {
        let history = finished(&store, name).await.into_iter();
        let successes = history.filter(|run| run.outcome == Outcome::Succeeded);
        assert_eq!(
            Vec::from_iter(successes.map(|run| run.slot)),
            grid,
            "{name}"
        );
    }

    let log = std::fs::read_to_string(log_path(&site)).unwrap();
    let mut slots: BTreeMap<_, Vec<(&str, u32, Timestamp)>> = BTreeMap::new();
    for line in log.lines() {
        let [name, slot, key, pid, time] = Vec::from_iter(line.split(' '))[..] else {
            panic!("a torn line: {line}");
        };
        let attempt = (key, pid.parse().unwrap(), time.parse().unwrap());
        slots.entry((name, slot)).or_default().push(attempt);
    }
    assert_eq!(slots.len(), JOBS * SLOTS as usize);
    let keys: HashSet<_> = slots.values().flatten().map(|(key, ..)| key).collect();
    assert_eq!(keys.len(), slots.len(), "one key for each slot");
    for (slot, attempts) in &slots {
        for pair in attempts.windows(2) {
            let ((_, pid, first), (_, _, again)) = (pair[0], pair[1]);
            let explains = |harm: &Harm| {
                harm.pid.is_none_or(|harmed| harmed == pid)
                    && first <= harm.to
                    && harm.from <= again
            };
            assert!(
                harms.iter().any(explains),
                "{slot:?} was repeated: {attempts:?}"
            );
        }
    }
}

async fn a_limit_of_one_holds_through_kills_and_no_share_leaks(site: Site) {
    be_a_worker_if_child().await;
    let store = site.open().await;
    store
        .set_limits("one", Limits::new().concurrency(1))
        .await
        .unwrap();
    let job = |n| tickwheel::store::StoredJob::new(format!("{n}"), "alone", Schedule::once(now()));
    store
        .upsert_many((0..60).map(|n| job(n).group("one")))
        .await
        .unwrap();
    let mut workers = [(); 3].map(|()| Process::start(&site));
    let count = async |outcome| {
        site.number(&format!(
            "SELECT count(*) FROM tickwheel.runs WHERE outcome = '{outcome}'"
        ))
        .await
    };
    for progress in [10, 30] {
        until(async || count("succeeded").await >= progress).await;
        // Whichever holds the share is among them.
        workers
            .iter_mut()
            .for_each(|worker| *worker = Process::start(&site));
    }
    until(async || count("succeeded").await + count("failed").await == 60).await;
    assert_eq!(count("failed").await, 0, "two ran at once");
    assert_eq!(
        site.number("SELECT count(lease) FROM tickwheel.jobs").await,
        0
    );
}
