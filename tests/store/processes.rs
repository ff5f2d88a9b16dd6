//! Real worker processes, which are killed and frozen while their database is restarted.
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
use tickwheel::{Missed, Outcome, Run, Schedule, Scheduler};
use tokio::time::sleep;

use crate::support::*;

const JOBS: usize = 6;
const SLOTS: u32 = 40;
const PERIOD: Duration = Duration::from_millis(150);
const LEASE: Duration = Duration::from_secs(3);

on_both!(no_job_is_lost_and_only_a_fault_repeats_a_slot);

async fn be_a_worker(url: String, log: String) -> ! {
    // The parent holds the other end, so no worker outlives it.
    std::thread::spawn(|| {
        let _ = std::io::read_to_string(std::io::stdin());
        std::process::exit(0)
    });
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
        worker.handler("work", handler.clone()).start().await
    };
    until(async || start().await.is_ok()).await;
    std::future::pending().await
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

/// For how long a worker, or with `None` every worker, could not renew its leases.
struct Harm {
    pid: Option<u32>,
    from: Timestamp,
    to: Timestamp,
}

async fn do_harm(site: &Site, workers: &mut [Process; 3], seed: u64) -> Vec<Harm> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut acts = ["kill", "kill", "kill", "freeze", "restart"];
    rng.shuffle(&mut acts);
    let mut harms = Vec::new();
    for act in acts {
        sleep(ms(rng.u64(200..600))).await;
        let (victim, from) = (rng.usize(..3), now());
        let mut pid = Some(workers[victim].0.id());
        match act {
            "kill" => workers[victim] = Process::start(site),
            "freeze" => {
                workers[victim].freeze(site).await;
                sleep(LEASE + ms(500)).await;
                workers[victim].signal("CONT");
            }
            // SQLite lives in its processes, so it restarts when all of them do.
            _ if site.is_sqlite() => {
                workers.iter().for_each(|worker| worker.signal("KILL"));
                *workers = [(); 3].map(|()| Process::start(site));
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
    if let Ok(url) = std::env::var("TICKWHEEL_TEST_WORKER") {
        be_a_worker(url, std::env::var("TICKWHEEL_TEST_LOG").unwrap()).await;
    }
    let _server = site.take_server().await;
    let seed = std::env::var("TICKWHEEL_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut workers = [(); 3].map(|()| Process::start(&site));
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
    let harms = do_harm(&site, &mut workers, seed).await;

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
