//! tickwheel, with its default settings, and the workloads that only it runs.

use std::ops::Range;
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use harness::{Memory, Params, Sample, quantile};
use tickwheel::store::{Store, StoredJob, Worker, sqlx};
use tickwheel::{Limits, Retry, Schedule, Scheduler, State};
use tokio::sync::mpsc;

use peers::contender::{CONCURRENCY, Contender, per_job, time_drain};
use peers::job::{self, Args, Mixed};
use peers::site::{Pool, Site};

use crate::relay;

/// The handlers of a mixed backlog. All other workloads use the first.
const HANDLERS: [&str; 9] = [
    "job", "mail", "invoice", "export", "resize", "sync", "index", "notify", "audit",
];

pub struct Wheel {
    store: Store,
    concurrency: usize,
    worker: OnceLock<Worker>,
}

impl Wheel {
    async fn at(url: &str, concurrency: usize) -> Wheel {
        Wheel {
            store: Store::open(url).await.unwrap(),
            concurrency,
            worker: OnceLock::new(),
        }
    }
}

fn once(customer: usize, when: SystemTime) -> StoredJob {
    StoredJob::unnamed("job", Schedule::once(when)).args(Args::small(customer))
}

fn due(customer: usize) -> StoredJob {
    once(customer, SystemTime::now())
}

impl Contender for Wheel {
    async fn open(site: &Site) -> Self {
        Wheel::at(&site.url, CONCURRENCY).await
    }

    async fn add(&self, customer: usize) {
        self.store.upsert(due(customer)).await.unwrap();
    }

    async fn add_many(&self, customers: Range<usize>) {
        self.store.upsert_many(customers.map(due)).await.unwrap();
    }

    async fn add_mixed(&self, jobs: Vec<Mixed>) {
        let job = |Mixed { id, due, args }| {
            let handler = HANDLERS[id as usize % HANDLERS.len()];
            let job = StoredJob::new(format!("{id:016x}"), handler, Schedule::once(due));
            job.args(args).retry(Retry::fixed(Duration::from_millis(1)))
        };
        let jobs = jobs.into_iter().map(job);
        self.store.upsert_many(jobs).await.unwrap();
    }

    async fn start(&self) {
        let mut worker = self.store.worker(&Scheduler::new(self.concurrency));
        for handler in HANDLERS {
            worker = worker.handler_fn(handler, |args, _| job::work(args));
        }
        self.worker.set(worker.start().await.unwrap()).unwrap();
    }

    /// A claim counts until its result is written, and a job that waits for a retry is queued.
    async fn is_done(&self, _: &Site) -> bool {
        let queued = self.store.select().state(State::Queued);
        self.worker.get().unwrap().health().claims == 0 && queued.count_up_to(1).await.unwrap() == 0
    }
}

/// Jobs that are always due again, so that the worker runs them as fast as it can.
pub async fn recurring(site: &Site, jobs: usize) -> Sample {
    const RUNS: usize = 5;
    let wheel = Wheel::open(site).await;
    let job = |n| {
        let period = Duration::from_millis(1 + n as u64 % 20);
        let job = StoredJob::new(format!("check/{n}"), "job", Schedule::every(period));
        job.args(Args::small(n)).times(RUNS as u64)
    };
    wheel.store.upsert_many((0..jobs).map(job)).await.unwrap();
    time_drain(&wheel, site, RUNS * jobs).await
}

/// Drains `jobs` that are spread over this many priorities, none of which is 0.
pub async fn drain_priorities(site: &Site, jobs: usize, priorities: usize) -> Sample {
    let wheel = Wheel::open(site).await;
    let job = |customer| due(customer).priority((1 + customer % priorities) as i16);
    wheel.store.upsert_many((0..jobs).map(job)).await.unwrap();
    time_drain(&wheel, site, jobs).await
}

/// Drains jobs with 64 at once, over a link with this `round_trip`. With `limits` they are in a group,
/// and the time counts from the first run.
pub async fn drain_far_away(
    site: &Site,
    round_trip: Duration,
    jobs: usize,
    limits: Option<Limits>,
) -> Sample {
    let near = Store::open(&site.url).await.unwrap();
    let job = |customer| match limits {
        Some(_) => due(customer).group("limited"),
        None => due(customer),
    };
    let group_limits = limits.unwrap_or_default();
    near.set_limits("limited", group_limits).await.unwrap();
    near.upsert_many((0..jobs).map(job)).await.unwrap();
    let far = Wheel::at(&relay::start(&site.url, round_trip).await, 64).await;
    if limits.is_none() {
        return time_drain(&far, site, jobs).await;
    }
    // Connecting over such a link takes seconds, which are no part of what a group gets.
    let first_run = job::runs_reach(1);
    far.start().await;
    first_run.await;
    let (began, runs_before) = (Instant::now(), job::runs());
    while job::runs() < jobs {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Sample::of("time", per_job(began.elapsed(), jobs - runs_before))
}

/// Drains jobs that are spread over 1,000 groups, each with a limit of five at once.
pub async fn drain_groups(site: &Site, jobs: usize) -> Sample {
    let wheel = Wheel::open(site).await;
    wheel
        .store
        .set_limits("tenant/*", Limits::new().concurrency(5))
        .await
        .unwrap();
    let job = |customer| due(customer).group(format!("tenant/{}", customer % 1000));
    wheel.store.upsert_many((0..jobs).map(job)).await.unwrap();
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

/// The bytes that the database grows by for each job, and for each attempt of a recurring job.
pub async fn size(site: &Site, jobs: usize) -> Sample {
    const RUNS: usize = 50;
    let wheel = Wheel::open(site).await;
    let job = |n| {
        let schedule = Schedule::every(Duration::from_millis(1));
        let job = StoredJob::new(format!("check/{n}"), "job", schedule);
        job.args(Args::small(n)).times(RUNS as u64)
    };
    let empty = bytes_used(site).await;
    wheel.store.upsert_many((0..jobs).map(job)).await.unwrap();
    let with_jobs = bytes_used(site).await;
    time_drain(&wheel, site, RUNS * jobs).await;
    let history = match site.pool {
        Pool::Sqlite(_) => bytes_used(site).await - with_jobs,
        // The queue is bloated by now, until a vacuum lets its space be used again.
        Pool::Postgres(_) => number(site, "pg_total_relation_size('tickwheel.history')").await,
    };
    let per_job = (with_jobs - empty) / jobs as f64;
    Sample::of("job", per_job).and("attempt", history / (RUNS * jobs) as f64)
}

async fn bytes_used(site: &Site) -> f64 {
    let sql = match site.pool {
        Pool::Sqlite(_) => "page_count * page_size FROM pragma_page_count, pragma_page_size",
        Pool::Postgres(_) => "pg_database_size(current_database())",
    };
    number(site, sql).await
}

async fn number(site: &Site, selected: &str) -> f64 {
    let sql = sqlx::AssertSqlSafe(format!("SELECT {selected}"));
    let number: sqlx::Result<i64> = match &site.pool {
        Pool::Sqlite(pool) => sqlx::query_scalar(sql).fetch_one(pool).await,
        Pool::Postgres(pool) => sqlx::query_scalar(sql).fetch_one(pool).await,
    };
    number.unwrap() as f64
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
    let (store, runs) = (&wheel.store, params.size(1000));
    let always = StoredJob::new("always", "job", Schedule::every(Duration::from_micros(1)));
    let mut always = always.args(Args::small(0)).times(runs as u64);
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
