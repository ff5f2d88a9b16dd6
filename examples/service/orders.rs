//! Orders that expire unless they are paid in time. They live in memory, as their timeouts do.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Serialize;
use tickwheel::{JobHandle, Scheduler};

#[derive(Clone)]
pub struct Orders {
    scheduler: Scheduler,
    time_to_pay: Duration,
    book: Arc<Mutex<Vec<Order>>>,
}

struct Order {
    stage: Stage,
    timeout: JobHandle<()>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Open,
    Paid,
    Expired,
}

impl Orders {
    pub fn new(scheduler: &Scheduler, time_to_pay: Duration) -> Orders {
        Orders {
            scheduler: scheduler.clone(),
            time_to_pay,
            book: Arc::default(),
        }
    }

    pub fn count_paid(&self) -> usize {
        let book = self.book.lock().unwrap();
        book.iter()
            .filter(|order| order.stage == Stage::Paid)
            .count()
    }
}

pub fn routes(orders: Orders) -> Router {
    Router::new()
        .route("/orders", post(place))
        .route("/orders/{id}", get(stage))
        .route("/orders/{id}/pay", post(pay))
        .with_state(orders)
}

async fn place(State(orders): State<Orders>) -> Json<usize> {
    let (mut book, shared) = (orders.book.lock().unwrap(), Arc::clone(&orders.book));
    let (id, stage) = (book.len(), Stage::Open);
    let timeout = orders
        .scheduler
        .spawn_after(orders.time_to_pay, async move {
            shared.lock().unwrap()[id].stage = Stage::Expired;
            tracing::info!(id, "order expired");
        });
    book.push(Order { stage, timeout });
    Json(id)
}

async fn stage(
    State(orders): State<Orders>,
    Path(id): Path<usize>,
) -> Result<Json<Stage>, StatusCode> {
    let book = orders.book.lock().unwrap();
    Ok(Json(book.get(id).ok_or(StatusCode::NOT_FOUND)?.stage))
}

async fn pay(State(orders): State<Orders>, Path(id): Path<usize>) -> Result<(), StatusCode> {
    let mut book = orders.book.lock().unwrap();
    let order = book.get_mut(id).ok_or(StatusCode::NOT_FOUND)?;
    // Of a payment and the timeout, exactly one wins.
    if !order.timeout.cancel() {
        return Err(StatusCode::CONFLICT);
    }
    order.stage = Stage::Paid;
    Ok(())
}
