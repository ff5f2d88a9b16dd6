//! Endpoints for an operator, over the jobs in memory.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use tickwheel::{Scheduler, Stats, Status};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Pause,
    Resume,
    Run,
}

pub fn routes(scheduler: Scheduler) -> Router {
    Router::new()
        .route("/jobs", get(list))
        .route("/jobs/{name}/{action}", post(act))
        .route("/stats", get(stats))
        .with_state(scheduler)
}

async fn list(State(scheduler): State<Scheduler>) -> Json<Vec<Status>> {
    Json(scheduler.jobs())
}

async fn stats(State(scheduler): State<Scheduler>) -> Json<Stats> {
    Json(scheduler.stats())
}

async fn act(
    State(scheduler): State<Scheduler>,
    Path((name, action)): Path<(String, Action)>,
) -> Result<Json<Status>, StatusCode> {
    let job = scheduler.get(&name).ok_or(StatusCode::NOT_FOUND)?;
    match action {
        Action::Pause => job.pause(),
        Action::Resume => job.resume(),
        Action::Run => job.run_now(),
    }
    Ok(Json(job.status()))
}
