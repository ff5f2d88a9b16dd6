//! A service that exports Prometheus metrics, and continues each request's trace in its job.
//!
//! ```text
//! cargo run --example observing --features metrics,sqlite
//! curl -X POST localhost:3000/signups/ada \
//!     -H 'traceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01'
//! curl localhost:3000/metrics
//! ```
//!
//! It takes another address as its argument. To send the spans somewhere, give the tracer provider
//! an exporter.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use metrics_exporter_prometheus::PrometheusBuilder;
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{TraceContextExt, Tracer};
use opentelemetry::{Context, global};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tickwheel::store::{Store, StoredJob, Worker};
use tickwheel::{Run, Schedule, Scheduler};
use tokio::net::TcpListener;

/// Starts a span in the trace that the headers or the metadata name, or else in a new one.
fn continue_trace<'a>(name: &str, get: impl Fn(&str) -> Option<&'a str>) -> Context {
    let propagator = TraceContextPropagator::new();
    let field = |key: &str| Some((key.to_owned(), get(key)?.to_owned()));
    let carrier: HashMap<_, _> = propagator.fields().filter_map(field).collect();
    let parent = propagator.extract(&carrier);
    let span = global::tracer("observing").start_with_context(name.to_owned(), &parent);
    parent.with_span(span)
}

async fn sign_up(
    State(store): State<Store>,
    Path(user): Path<String>,
    headers: HeaderMap,
) -> StatusCode {
    let trace = continue_trace("sign up", |key| headers.get(key)?.to_str().ok());
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&trace, &mut carrier);

    let now = Schedule::after(Duration::ZERO);
    let mut job = StoredJob::new(format!("welcome/{user}"), "welcome", now).args(user);
    for (key, value) in carrier {
        job = job.metadata(key, value);
    }
    match store.insert(job).await {
        Ok(true) => StatusCode::ACCEPTED,
        Ok(false) => StatusCode::CONFLICT,
        Err(error) if error.is_invalid() => StatusCode::BAD_REQUEST,
        Err(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

/// Returns the trace that it ran in, which is then kept in the job's history.
async fn welcome(user: String, _: Run) -> anyhow::Result<String> {
    let trace = Context::current().span().span_context().trace_id();
    println!("welcoming {user:?} in trace {trace}");
    Ok(trace.to_string())
}

async fn start(store: &Store, scheduler: &Scheduler) -> anyhow::Result<(Router, Worker)> {
    global::set_tracer_provider(SdkTracerProvider::builder().build());
    let metrics = PrometheusBuilder::new()
        .set_buckets(&[0.001, 0.01, 0.1, 1.0, 10.0, 60.0, 600.0])?
        .install_recorder()?;
    // The exporter keeps every sample until it is scraped or tidied.
    let tidied = metrics.clone();
    scheduler.spawn_every(Duration::from_secs(5), move || {
        tidied.run_upkeep();
        async {}
    });

    let worker = store
        .worker(scheduler)
        .around(|run, attempt| {
            let name = run.handler().unwrap_or("job");
            attempt.with_context(continue_trace(name, |key| run.metadata(key)))
        })
        .handler_fn("welcome", welcome)
        .start()
        .await?;

    let routes = Router::new()
        .route("/signups/{user}", post(sign_up))
        .route("/metrics", get(async move || metrics.render()))
        .with_state(store.clone());
    Ok((routes, worker))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let address = std::env::args().nth(1);
    let listener = TcpListener::bind(address.as_deref().unwrap_or("127.0.0.1:3000")).await?;
    let (store, scheduler) = (Store::open("sqlite::memory:").await?, Scheduler::new(16));
    let (routes, worker) = start(&store, &scheduler).await?;

    println!("listening on {}", listener.local_addr()?);
    let stopped = async { _ = tokio::signal::ctrl_c().await };
    axum::serve(listener, routes)
        .with_graceful_shutdown(stopped)
        .await?;
    scheduler.shutdown_timeout(Duration::from_secs(10)).await;
    worker.shutdown().await;
    Ok(())
}
