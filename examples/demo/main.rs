//! The dashboard over a made-up shop, with lively jobs of every kind.
//!
//! `cargo run --example demo --features dashboard,sqlite` prints its address. The jobs are kept in
//! a temporary file, and do nothing but wait and sometimes fail.

mod jobs;

use std::time::Duration;

use tickwheel::Scheduler;
use tickwheel::dashboard::{Access, Dashboard, Token};
use tickwheel::store::Store;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let store = Store::open(format!("sqlite://{}/jobs.db", folder.path().display())).await?;
    let scheduler = Scheduler::new(32);

    let token = Token::random();
    let dashboard = Dashboard::builder(Access::token(token.clone()))
        .scheduler(&scheduler)
        .store(&store)
        .show_data(true)
        .build();
    let app = axum::Router::new().nest_service("/jobs", dashboard);

    jobs::declare(&store).await?;
    jobs::spawn(&scheduler, &store)?;
    let worker = jobs::handlers(store.worker(&scheduler)).start().await?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    println!("The dashboard is at http://{address}/jobs/{token}");
    println!("Press Ctrl-C to stop.");
    tokio::select! {
        served = axum::serve(listener, app) => served?,
        pressed = tokio::signal::ctrl_c() => pressed?,
    }
    scheduler.shutdown_timeout(Duration::from_secs(1)).await;
    worker.shutdown().await;
    Ok(())
}
