//! A worker's chores: saying that it runs, pruning, and mending what a wrong clock has left.

use std::time::Duration;

use tokio::time::Instant;

use super::batch_size::BatchSize;
use super::planner::YEAR;
use super::{POLL, Setup};
use crate::schedule::CORRECTION;
use crate::store::db::{Access, Announcement, Tx, Wakeup};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::random;

const INTERVAL: Duration = Duration::from_secs(20);

/// How long a worker counts as running after its chores. It may miss two rounds.
pub(super) const ALIVE: Duration = Duration::from_secs(65);

/// What the chores carry from one round to the next.
pub(super) struct Upkeep {
    /// The machine and the process.
    name: String,
    started_at: Option<Micros>,
    /// It starts small, since one job can have a gigabyte of history.
    batch: BatchSize,
    /// The group at which the sweep of the wake-ups goes on.
    sweep_from: String,
}

impl Upkeep {
    pub(super) fn new() -> Upkeep {
        let host = std::fs::read_to_string("/etc/hostname").or_else(|_| std::env::var("HOSTNAME"));
        let host = host
            .or_else(|_| std::env::var("COMPUTERNAME"))
            .unwrap_or_default();
        Upkeep {
            name: format!(
                "{}:{}",
                super::handler::storable(host.trim()),
                std::process::id()
            ),
            started_at: None,
            batch: BatchSize::new(64, 4096),
            sweep_from: String::new(),
        }
    }

    /// Returns the wait until the next round.
    pub(super) async fn run(&mut self, setup: &Setup, time_limit: Duration) -> Result<Duration> {
        let began = Instant::now();
        let chores = self.chores(setup, time_limit).await;
        let (most, wait) = chores.inspect_err(|error| {
            if error.is_timeout() {
                self.batch.on_timeout();
            }
        })?;
        let (has_more, took) = (most >= self.batch.get(), began.elapsed());
        self.batch.on_success(most, took);
        // While chores are left they get a third of the time, and jobs the rest.
        Ok(if has_more { 2 * took } else { wait })
    }

    /// Returns the most rows that any chore had, and the wait if none has more.
    async fn chores(&mut self, setup: &Setup, time_limit: Duration) -> Result<(usize, Duration)> {
        let mut tx = setup
            .database
            .begin_with_limit(Access::Write, time_limit)
            .await?;
        let (now, limit) = (tx.start_time(), self.batch.get());
        tx.version().await?;

        let cutoff = now.before(setup.keep_finished);
        let (mut pruned, mut first_left) = (0, now);
        for handler in setup.handlers.keys() {
            pruned += tx
                .prune_finished(handler, cutoff, limit - pruned, now)
                .await?;
            if setup.is_time_paused() {
                let first = tx.first_finished_after(handler, cutoff).await?;
                first_left = first_left.min(first.unwrap_or(now));
            }
        }
        let counts = [
            pruned,
            tx.prune_removed(limit, now).await?,
            tx.prune_rates(limit, now).await?,
            correct_clocks(&mut tx, limit, now).await?,
            self.sweep(&mut tx, limit, now).await?,
        ];

        let mut wait = setup.keep_finished.clamp(POLL, INTERVAL);
        // A virtual month must not take a hundred thousand rounds.
        if setup.is_time_paused() {
            wait = first_left.since(cutoff).clamp(wait, YEAR);
        }
        let announcement = Announcement {
            id: setup.id,
            name: &self.name,
            handlers: setup.handlers.keys().map(String::as_str).collect(),
            concurrency: setup.scheduler.max_concurrency(),
            started_at: *self.started_at.get_or_insert(now),
            alive_until: now + wait.saturating_sub(INTERVAL) + ALIVE,
        };
        tx.announce(&announcement, now).await?;
        tx.commit().await?;
        Ok((counts.into_iter().max().unwrap_or(0), wait))
    }

    /// Goes through the next page of wake-ups. It deletes those of queues with no job, and adds one
    /// where a job is due before them, as after a wrong clock or an edit by hand. Returns `limit` if
    /// the next page may be worth reading at once.
    async fn sweep(&mut self, tx: &mut Tx<'_>, limit: usize, now: Micros) -> Result<usize> {
        let page = tx.wakeups_from(&self.sweep_from, limit.max(1000)).await?;
        let last = page.iter().map(|wakeup| &wakeup.queue.group).max();
        // No name holds a NUL, so this comes next after the last.
        self.sweep_from = last
            .map(|group| format!("{group}\u{1}"))
            .unwrap_or_default();

        let queues = Vec::from_iter(page.iter().map(|wakeup| &wakeup.queue));
        let heads = tx.heads(&queues, now).await?;
        let (mut empty, mut earlier) = (Vec::new(), Vec::new());
        for wakeup in &page {
            let is_paused = wakeup.at == Micros::MAX;
            match heads.get(&wakeup.queue).map(|&head| head.max(now)) {
                None => empty.push(&wakeup.queue),
                Some(at) if wakeup.at > at + INTERVAL && !is_paused => earlier.push(Wakeup {
                    at,
                    ..wakeup.clone()
                }),
                Some(_) => {}
            }
        }
        tx.prune_wakeups(&empty).await?;
        tx.add_wakeups(&earlier).await?;
        let mended = empty.len() + earlier.len();
        if tx.wakeups_from(&self.sweep_from, 1).await?.is_empty() {
            self.sweep_from.clear();
            return Ok(0);
        }
        Ok(if 2 * mended > page.len() { limit } else { 0 })
    }
}

/// Plans anew the jobs that were planned under a clock that was far ahead. Returns how many.
async fn correct_clocks(tx: &mut Tx<'_>, limit: usize, now: Micros) -> Result<usize> {
    let olds = tx.lock_planned_from(now + CORRECTION, limit).await?;
    let mut news = olds.clone();
    for row in &mut news {
        match row.timing() {
            Ok(timing) => row.correct_clock(&timing, now),
            Err(_) => row.progress.planned_at = None,
        }
    }
    let changes = Vec::from_iter(olds.iter().zip(&news).filter(|(old, new)| old != new));
    tx.update_jobs(&changes, random(), now).await?;
    Ok(changes.len())
}

impl Setup {
    pub(super) async fn sign_off(&self, time_limit: Duration) -> Result<()> {
        let mut tx = self
            .database
            .begin_with_limit(Access::Write, time_limit)
            .await?;
        tx.forget_workers(self.id, tx.start_time()).await?;
        tx.commit().await
    }
}
