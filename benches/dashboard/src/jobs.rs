//! The million jobs, and the worker.
//!
//! Each kind of job has its own prefix, as in most applications. That is the hard case for a list
//! in the order of names, since a filter's matches then lie together behind many other jobs.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use tickwheel::store::{Store, StoredJob, Worker};
use tickwheel::{Limits, Run, Schedule, Scheduler};

const SECOND: Duration = Duration::from_secs(1);
const TICKS: u32 = 200;

pub async fn fill(store: &Store) -> Result<()> {
    ensure!(
        store.list(None, 1).await?.is_empty(),
        "the database must be empty"
    );
    let now = SystemTime::now();
    let add = async |count: u32, job: &dyn Fn(u32) -> StoredJob| {
        for first in (0..count).step_by(10_000) {
            store
                .upsert_many((first..count.min(first + 10_000)).map(job))
                .await?;
        }
        anyhow::Ok(())
    };

    // Jobs that have finished, one in twenty of them by failing.
    let cart = |n| StoredJob::new(format!("cart/{n:06}"), "cart", Schedule::once(now)).args(n);
    add(300_000, &cart).await?;
    let worker = store
        .worker(&Scheduler::new(1_024))
        .handler_fn("cart", async |n: u32, _: Run| {
            ensure!(!n.is_multiple_of(20), "the cart is gone");
            Ok(())
        });
    let worker = worker.start().await?;
    while store.summary().await?.handlers[0].due > 0 {
        tokio::time::sleep(SECOND).await;
    }
    worker.shutdown().await;

    // One-shots over the next month, some of them disabled.
    add(300_000, &|n| {
        let once = Schedule::once(now + SECOND * (3_600 + n * 8));
        let job = StoredJob::new(format!("invoice/{:02}/{n:06}", n % 6), "invoice", once);
        job.enabled(!n.is_multiple_of(29))
    })
    .await?;

    // A backlog that waits for its group's rate.
    store
        .set_limits("mail", Limits::new().rate(100, SECOND))
        .await?;
    let mail =
        |n| StoredJob::new(format!("mail/{n:06}"), "mail", Schedule::once(now)).group("mail");
    add(200_000, &mail).await?;

    // Twenty daily jobs for each of 10,000 tenants, none of them due for twelve hours.
    store
        .set_limits("tenant/*", Limits::new().concurrency(5))
        .await?;
    add(200_000, &|n| {
        let daily = format!("TZ=Europe/Berlin {} {} * * *", n % 60, n % 24);
        let daily = Schedule::cron(&daily).expect("it is valid");
        let job = StoredJob::new(format!("tenant/{}/{}", n / 20, n % 20), "report", daily);
        job.group(format!("tenant/{}", n / 20))
            .start_at(now + SECOND * 12 * 3_600)
    })
    .await?;

    // The jobs whose lateness is measured.
    add(TICKS, &|n| {
        let job = StoredJob::new(format!("tick/{n:03}"), "tick", Schedule::every(SECOND));
        job.start_at(now + SECOND * n / TICKS)
    })
    .await
}

/// A worker that makes about 300 runs a second, and one that never ends.
pub struct Work {
    pub scheduler: Scheduler,
    worker: Worker,
    lateness: Arc<Mutex<Vec<Duration>>>,
    /// How often the long run has been dropped.
    long_ends: Arc<AtomicUsize>,
}

/// Counts its own drop.
struct Counted(Arc<AtomicUsize>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

impl Work {
    pub async fn start(store: &Store) -> Result<Work> {
        let (scheduler, lateness) = (Scheduler::new(64), Arc::<Mutex<Vec<Duration>>>::default());
        let long_ends = Arc::<AtomicUsize>::default();
        store
            .upsert(StoredJob::new(
                "long",
                "long",
                Schedule::after(Duration::ZERO),
            ))
            .await?;
        let tick = async |lateness: Arc<Mutex<Vec<Duration>>>, (): (), run: Run| {
            lateness
                .lock()
                .unwrap()
                .push(run.slot().elapsed().unwrap_or_default());
            anyhow::Ok(())
        };
        let long = async |ends: Arc<AtomicUsize>, (): (), _: Run| {
            let _counted = Counted(ends);
            std::future::pending::<()>().await;
            anyhow::Ok(())
        };
        let worker = (store.worker(&scheduler))
            .handler("mail", |(): (), _| async { Ok(()) })
            .handler_with("tick", Arc::clone(&lateness), tick)
            .handler_with("long", Arc::clone(&long_ends), long)
            .start()
            .await?;
        // The first runs make up for the time since the last worker.
        tokio::time::sleep(2 * SECOND).await;
        Ok(Work {
            scheduler,
            worker,
            lateness,
            long_ends,
        })
    }

    /// Of the runs since the last call.
    pub fn take_lateness(&self) -> String {
        let mut all = std::mem::take(&mut *self.lateness.lock().unwrap());
        all.sort();
        let at = |percent| {
            all.get(all.len() * percent / 100)
                .copied()
                .unwrap_or_default()
        };
        format!(
            "p50 {:.1?}, p99 {:.1?} of {} runs",
            at(50),
            at(99),
            all.len()
        )
    }

    pub fn has_kept_its_lease(&self) -> bool {
        self.long_ends.load(Ordering::Relaxed) == 0
    }

    pub async fn stop(self) {
        self.scheduler.shutdown_timeout(Duration::ZERO).await;
        self.worker.shutdown().await;
    }
}
