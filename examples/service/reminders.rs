//! Reminders, which are stored jobs.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use tickwheel::jiff::Timestamp;
use tickwheel::store::{HandlerError, RunRecord, Store, StoreError, StoredJob, StoredStatus};
use tickwheel::{Run, Schedule};

pub const HANDLER: &str = "remind";

/// Keeps a name that a client chooses from being that of one of the service's own jobs.
const PREFIX: &str = "reminder/";

const PAGE: usize = 100;

#[derive(Deserialize)]
struct Reminder {
    name: String,
    at: Timestamp,
    text: String,
}

pub type Reply<T> = Result<T, (StatusCode, String)>;

/// What it returns is kept in the reminder's history.
pub async fn send(text: String, run: Run) -> Result<String, HandlerError> {
    tracing::info!(text, key = run.idempotency_key(), "reminder");
    Ok(text)
}

pub fn routes(store: Store) -> Router {
    Router::new()
        .route("/reminders", post(set).get(list))
        .route("/reminders/{name}/runs", get(runs))
        .with_state(store)
}

async fn set(State(store): State<Store>, Json(reminder): Json<Reminder>) -> Reply<()> {
    let name = format!("{PREFIX}{}", reminder.name);
    let job = StoredJob::new(name, HANDLER, Schedule::once(reminder.at));
    store.upsert(job.args(reminder.text)).await.map_err(explain)
}

async fn list(State(store): State<Store>) -> Reply<Json<Vec<StoredStatus>>> {
    let reminders = store.select().prefix(PREFIX);
    reminders.list(None, PAGE).await.map(Json).map_err(explain)
}

async fn runs(State(store): State<Store>, Path(name): Path<String>) -> Reply<Json<Vec<RunRecord>>> {
    store
        .runs(format!("{PREFIX}{name}"), PAGE)
        .await
        .map(Json)
        .map_err(explain)
}

pub fn explain(error: StoreError) -> (StatusCode, String) {
    if error.is_invalid() {
        return (StatusCode::BAD_REQUEST, error.to_string());
    }
    tracing::error!(?error, "the store failed");
    (
        StatusCode::SERVICE_UNAVAILABLE,
        "try again later".to_owned(),
    )
}
