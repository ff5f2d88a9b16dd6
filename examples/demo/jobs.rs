//! The shop's jobs.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tickwheel::jiff::{Timestamp, ToSpan};
use tickwheel::store::{Store, StoreError, StoredJob, WorkerBuilder};
use tickwheel::{Calendar, Limits, Permanent, Retry, Roll, Run, Schedule, Scheduler, Snooze};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

const TENANTS: [&str; 4] = ["acme", "globex", "initech", "umbrella"];

/// Stands in for real work.
async fn work(millis: Range<u64>) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(millis))).await;
}

fn one_in(chances: u32) -> bool {
    fastrand::u32(..chances) == 0
}

pub async fn declare(store: &Store) -> Result<()> {
    store
        .set_limits("tenant/*", Limits::new().concurrency(2))
        .await?;
    store
        .set_limits("mail", Limits::new().rate(5, SECOND))
        .await?;

    let cron =
        |name, handler, text| Schedule::cron(text).map(|it| StoredJob::new(name, handler, it));
    let payday = Schedule::cron("TZ=Europe/London 0 9 L * *")?.on(Calendar::weekdays(), Roll::Back);
    let signup = (Timestamp::now() + 7 * HOUR).round(tickwheel::jiff::Unit::Hour)?;
    let monthly = Schedule::every_span(1.month(), signup.in_tz("America/New_York")?);
    let mut jobs = vec![
        cron("report/sales", "report", "TZ=Europe/Berlin 30 9 * * *")?.args("sales"),
        cron("report/stock", "report", "TZ=Asia/Tokyo 0 */8 * * *")?.args("stock"),
        cron("report/churn", "report", "0 6 * * MON")?.enabled(false),
        cron(
            "backup/database",
            "backup",
            "TZ=America/New_York 0 2,14 * * *",
        )?
        .timeout(HOUR),
        cron(
            "prices/refresh",
            "prices",
            "TZ=Europe/London */10 8-17 * * *",
        )?,
        StoredJob::new("payroll", "report", payday).args("payroll"),
        StoredJob::new("invoice/acme", "charge", monthly).args(json!({ "cents": 49_900 })),
        StoredJob::new("invoice/globex", "charge", Schedule::after(2 * SECOND))
            .args(json!({ "cents": 12_500, "card": "expired" })),
        StoredJob::new("erp/sync", "erp", Schedule::fixed_delay(15 * SECOND))
            .start_at(Timestamp::now())
            .retry(Retry::exponential(SECOND).attempts(2)),
        // It runs until someone aborts it.
        StoredJob::new("export/catalog", "export", Schedule::after(SECOND)),
    ];
    for tenant in TENANTS {
        jobs.extend(["api", "shop", "search"].map(|site| {
            let name = format!("check/{tenant}/{site}");
            StoredJob::new(name, "check", Schedule::every(5 * SECOND))
                .group(format!("tenant/{tenant}"))
                .jitter(2 * SECOND)
                .retry(Retry::fixed(SECOND).attempts(3))
        }));
    }
    jobs.extend((1..=200).map(|cart| {
        let delay = MINUTE * (fastrand::u32(5..700) + fastrand::u32(..700));
        StoredJob::new(
            format!("reminder/cart-{cart:03}"),
            "remind",
            Schedule::after(delay),
        )
        .args(json!({ "cart": cart }))
    }));
    Ok(store.declare("shop", jobs).await?)
}

pub fn handlers(worker: WorkerBuilder) -> WorkerBuilder {
    let plain = async |_: Value, _: Run| -> Result<()> {
        work(50..400).await;
        Ok(())
    };
    worker
        .handler_fn("report", plain)
        .handler_fn("backup", plain)
        .handler_fn("prices", plain)
        .handler_fn("remind", plain)
        .handler_fn("check", check)
        .handler_fn("mail", mail)
        .handler_fn("charge", charge)
        .handler_fn("erp", async |(): (), _: Run| -> Result<()> {
            work(300..900).await;
            bail!("the ERP answered 503 Service Unavailable")
        })
        .handler_fn("export", async |(): (), run: Run| -> Result<()> {
            run.stopping().await;
            bail!("stopped before the end")
        })
}

async fn check((): (), _: Run) -> Result<Value> {
    work(200..2_500).await;
    ensure!(!one_in(14), "the connection was reset");
    Ok(json!({ "status": 200 }))
}

async fn mail(_order: u32, _: Run) -> Result<()> {
    work(30..200).await;
    ensure!(!one_in(25), Snooze::new(5 * SECOND));
    Ok(())
}

async fn charge(invoice: Value, _: Run) -> Result<Value> {
    work(200..600).await;
    ensure!(
        invoice["card"] != "expired",
        Permanent::new("the card has expired")
    );
    Ok(json!({ "charged": invoice["cents"] }))
}

/// The jobs that live in memory. One of them takes orders, whose receipts are stored.
pub fn spawn(scheduler: &Scheduler, store: &Store) -> Result<()> {
    scheduler.set_limits("images", Limits::new().concurrency(3));
    let images = scheduler.group("images");
    let uploads = scheduler
        .job(Schedule::every(3 * SECOND))
        .name("uploads/poll");
    uploads.spawn(move || {
        for _ in 0..fastrand::u32(..6) {
            images.spawn(work(500..2_500));
        }
        async {}
    });

    let cache = scheduler
        .job(Schedule::cron("15 * * * *")?)
        .name("cache/sweep");
    cache.spawn(|| work(20..80));

    let store = store.clone();
    let orders = scheduler
        .job(Schedule::every(2 * SECOND))
        .name("orders/import");
    orders.spawn(move || send_receipts(store.clone()));
    Ok(())
}

async fn send_receipts(store: Store) -> Result<(), StoreError> {
    let orders = if one_in(15) { 30 } else { fastrand::u32(..5) };
    let receipt = |_| {
        let order = fastrand::u32(100_000..1_000_000);
        StoredJob::new(
            format!("receipt/{order}"),
            "mail",
            Schedule::after(Duration::ZERO),
        )
        .args(order)
        .group("mail")
    };
    store
        .upsert_many(Vec::from_iter((0..orders).map(receipt)))
        .await
}
