//! Free trials. A user and that user's mails are written in one transaction.

use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use serde::{Deserialize, Serialize};
use tickwheel::store::sqlx::{self, SqlitePool};
use tickwheel::store::{HandlerError, Store, StoreError, StoredJob};
use tickwheel::{CronError, Retry, Run, Schedule};

use crate::reminders::{Reply, explain};

pub const MAIL: &str = "mail";

const TRIAL: Duration = Duration::from_secs(14 * 24 * 3600);

#[derive(Serialize, Deserialize)]
pub struct Mail {
    to: String,
    subject: String,
}

pub async fn mail(mail: Mail, run: Run) -> Result<(), HandlerError> {
    tracing::info!(mail.to, mail.subject, key = run.idempotency_key(), "mail");
    Ok(())
}

fn mail_job(name: String, schedule: Schedule, to: &str, subject: &str) -> StoredJob {
    let (to, subject) = (to.to_owned(), subject.to_owned());
    StoredJob::new(name, MAIL, schedule)
        .args(Mail { to, subject })
        .retry(Retry::exponential(Duration::from_secs(60)))
}

pub fn weekly_digest() -> Result<StoredJob, CronError> {
    let mondays = Schedule::cron("TZ=Etc/UTC 0 8 * * MON")?;
    Ok(mail_job(
        "digest".into(),
        mondays,
        "sales@example.com",
        "This week's trials",
    ))
}

#[derive(Clone)]
pub struct Trials {
    pool: SqlitePool,
    pub store: Store,
}

impl Trials {
    pub async fn new(pool: SqlitePool, store: Store) -> sqlx::Result<Trials> {
        let create = "CREATE TABLE IF NOT EXISTS users (email TEXT PRIMARY KEY, pays BOOLEAN)";
        sqlx::query(create).execute(&pool).await?;
        Ok(Trials { pool, store })
    }

    /// `false` if the user has signed up before.
    pub async fn sign_up(&self, email: &str) -> Result<bool, StoreError> {
        let mut tx = self.pool.begin().await?;
        let mails = [
            ("welcome", Duration::ZERO, "Welcome"),
            ("trial", TRIAL, "Your trial has ended"),
        ];
        let mails = mails.map(|(kind, delay, subject)| {
            mail_job(
                format!("{kind}/{email}"),
                Schedule::after(delay),
                email,
                subject,
            )
        });
        self.store.within(&mut tx).upsert_many(mails).await?;
        let insert = sqlx::query("INSERT OR IGNORE INTO users VALUES ($1, false)").bind(email);
        if insert.execute(&mut *tx).await?.rows_affected() == 0 {
            // The mails go with it.
            tx.rollback().await?;
            return Ok(false);
        }
        tx.commit().await?;
        Ok(true)
    }

    /// `false` if there is no such user.
    pub async fn subscribe(&self, email: &str) -> Result<bool, StoreError> {
        let mut tx = self.pool.begin().await?;
        let update = sqlx::query("UPDATE users SET pays = true WHERE email = $1").bind(email);
        let is_user = update.execute(&mut *tx).await?.rows_affected() == 1;
        let reminder = format!("trial/{email}");
        self.store.within(&mut tx).remove(reminder).await?;
        tx.commit().await?;
        Ok(is_user)
    }
}

pub fn routes(trials: Trials) -> Router {
    Router::new()
        .route("/trials/{email}", post(sign_up))
        .route("/trials/{email}/subscribe", post(subscribe))
        .with_state(trials)
}

async fn sign_up(State(trials): State<Trials>, Path(email): Path<String>) -> Reply<StatusCode> {
    let is_new = trials.sign_up(&email).await.map_err(explain)?;
    Ok(if is_new {
        StatusCode::OK
    } else {
        StatusCode::CONFLICT
    })
}

async fn subscribe(State(trials): State<Trials>, Path(email): Path<String>) -> Reply<StatusCode> {
    let is_user = trials.subscribe(&email).await.map_err(explain)?;
    Ok(if is_user {
        StatusCode::OK
    } else {
        StatusCode::NOT_FOUND
    })
}
