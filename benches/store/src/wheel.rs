//! tickwheel, with its default settings, and the workloads that only it runs.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use harness::{Memory, Params, Sample, quantile};
use tickwheel::store::{Store, StoredJob};
use tickwheel::{Limits, Schedule, Scheduler};
use tokio::sync::mpsc;

use peers::contender::{CONCURRENCY, Contender, per_job, time_drain};
use peers::job::{self, Args};
use peers::site::{Pool, Site};

pub struct Wheel(Store);

fn once(customer: usize, when: SystemTime) -> StoredJob {
    StoredJob::unnamed("job", Schedule::once(when)).args(Args { customer })
}

fn due(customer: usize) -> StoredJob {
    once(customer, SystemTime::now())
}

impl Contender for Wheel {
    async fn open(site: &Site) -> Self {
        Wheel(Store::open(&site.url).await.unwrap())
    }

    async fn add(&self, customer: usize) {
        self.0.upsert(due(customer)).await.unwrap();
    }

    async fn add_many(&self, customers: Range<usize>) {
        self.0.upsert_many(customers.map(due)).await.unwrap();
    }

    async fn start(&self) {
        let worker = self.0.worker(&Scheduler::new(CONCURRENCY));
        let worker = worker.handler("job", |args, _| async {
            job::work(args).await;
            Ok(())
        });
        worker.start().await.unwrap();
    }

    async fn is_done(&self, site: &Site) -> bool {
        let table = match site.pool {
            Pool::Sqlite(_) => "tickwheel_job_data",
            Pool::Postgres(_) => "tickwheel.job_data",
        };
        let waiting = format!("{table} WHERE enabled AND due_at IS NOT NULL AND problem IS NULL");
        site.has_no(&format!("{waiting} AND group_name = '' AND priority = 0"))
            .await
            && site
                .has_no(&format!(
                    "{waiting} AND (group_name <> '' OR priority <> 0)"
                ))
                .await
    }
}

/// Drains jobs that are spread over 1,000 groups, each with a limit of five at once.
pub async fn drain_groups(site: &Site, jobs: usize) -> Sample {
    let wheel = Wheel::open(site).await;
    wheel
        .0
        .set_limits("tenant/*", Limits::new().concurrency(5))
        .await
        .unwrap();
    let job = |customer| due(customer).group(format!("tenant/{}", customer % 1000));
    wheel.0.upsert_many((0..jobs).map(job)).await.unwrap();
    time_drain(&wheel, site, jobs).await
}

pub async fn lateness(site: &Site, params: Params) -> Sample {
    let store = Store::open(&site.url).await.unwrap();
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let worker = store.worker(&Scheduler::new(CONCURRENCY));
    let worker = worker.handler("job", move |_: Args, run| {
        sender
            .send(run.slot().elapsed().expect("no run is early"))
            .unwrap();
        async { Ok(()) }
    });
    let _worker = worker.start().await.unwrap();
    let (first, jobs) = (
        SystemTime::now() + Duration::from_millis(300),
        params.size(200),
    );
    let job = |n| once(n, first + Duration::from_micros(20_137) * n as u32);
    store.upsert_many((0..jobs).map(job)).await.unwrap();
    let mut late = Vec::new();
    for _ in 0..jobs {
        late.push(receiver.recv().await.unwrap().as_nanos() as f64);
    }
    Sample::of("p50", quantile(&mut late, 0.5)).and("p99", quantile(&mut late, 0.99))
}

/// Jobs that a claim has to pass by.
#[derive(Clone, Copy)]
pub enum Crowd {
    /// They are due tomorrow.
    Future,
    /// They are due, and their group is full.
    Blocked,
}

/// One job that is always due, so that each run takes a transaction, beside `count` others.
pub async fn beside(site: &Site, params: Params, crowd: Crowd, count: usize) -> Sample {
    let wheel = Wheel::open(site).await;
    let (store, runs) = (&wheel.0, params.size(1000));
    let always = StoredJob::new("always", "job", Schedule::every(Duration::from_micros(1)));
    let mut always = always.args(Args { customer: 0 }).times(runs as u64);
    let others = 0..params.size(count);
    match crowd {
        Crowd::Future => {
            let tomorrow = SystemTime::now() + Duration::from_secs(86_400);
            store
                .upsert_many(others.map(|n| once(n, tomorrow)))
                .await
                .unwrap();
        }
        Crowd::Blocked => {
            fill_group(store, "full").await;
            store
                .upsert_many(others.map(|n| due(n).group("full")))
                .await
                .unwrap();
            always = always.group("free");
        }
    }
    store.upsert(always).await.unwrap();
    site.settle().await;

    let (memory, began, done) = (Memory::heap(), Instant::now(), job::runs_reach(runs));
    wheel.start().await;
    done.await;
    Sample::of("claim", per_job(began.elapsed(), runs)).and("memory", memory.growth())
}

/// Gives the group a limit of one, and a run that never ends.
async fn fill_group(store: &Store, group: &str) {
    store
        .set_limits(group, Limits::new().concurrency(1))
        .await
        .unwrap();
    let endless = StoredJob::new("endless", "endless", Schedule::after(Duration::ZERO));
    store.upsert(endless.group(group)).await.unwrap();
    let (has_started, mut started) = mpsc::unbounded_channel();
    let worker = store
        .worker(&Scheduler::new(1))
        .lease(Duration::from_secs(3600));
    let worker = worker.handler("endless", move |(), _| {
        has_started.send(()).unwrap();
        std::future::pending::<Result<(), _>>()
    });
    worker.start().await.unwrap();
    started.recv().await;
}
