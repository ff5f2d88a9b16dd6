//! The next 24 hours, as lanes of quarter hours.

use std::time::Duration;

use jiff::Timestamp;

use super::format::percent;
use super::model::{Count, Job};
use super::query::Query;

pub(super) const CELL: Duration = Duration::from_secs(15 * 60);
pub(super) const CELLS: usize = 96;

/// A job, or many jobs of one handler.
pub(super) struct Lane {
    pub(super) name: String,
    pub(super) link: Query,
    pub(super) caption: String,
    pub(super) next_run: Option<Timestamp>,
    /// It is one job, whose latest run failed.
    pub(super) has_failed: bool,
    /// How many of its jobs are due in each quarter hour.
    pub(super) cells: [u64; CELLS],
}

/// A stretch of cells that look the same. Lengths are percentages of the lane.
pub(super) struct Mark {
    pub(super) x: f64,
    pub(super) width: f64,
    pub(super) height: f64,
    pub(super) at: Timestamp,
}

/// When the first cell begins: at the last quarter of an hour.
pub(super) fn start(now: Timestamp) -> Timestamp {
    let second = now.as_second() - now.as_second().rem_euclid(CELL.as_secs() as i64);
    Timestamp::from_second(second).unwrap_or(now)
}

/// Every third full hour, with its place in the lane.
pub(super) fn ticks(start: Timestamp) -> Vec<(f64, Timestamp)> {
    let cells = (3..CELLS - 2).map(|cell| (place(cell), start + CELL * cell as u32));
    Vec::from_iter(cells.filter(|(_, time)| time.as_second() % (3 * 3_600) == 0))
}

fn place(cell: usize) -> f64 {
    percent(cell as f64, CELLS as f64)
}

impl Lane {
    pub(super) fn of_job(job: &Job, start: Timestamp) -> Lane {
        Lane {
            caption: job.schedule_in_brief(),
            has_failed: job.has_failed,
            ..Lane::of_jobs(
                &job.name,
                job.link.clone(),
                std::slice::from_ref(job),
                1.into(),
                start,
            )
        }
    }

    pub(super) fn of_jobs(
        name: &str,
        link: Query,
        jobs: &[Job],
        total: Count,
        start: Timestamp,
    ) -> Lane {
        let mut lane = Lane {
            name: name.to_owned(),
            link,
            caption: total.of_jobs(),
            next_run: jobs.iter().filter_map(|job| job.next_run).min(),
            has_failed: false,
            cells: [0; CELLS],
        };
        jobs.iter().for_each(|job| lane.add(job, start));
        lane
    }

    /// Takes a step or two for each cell, however often the job runs.
    fn add(&mut self, job: &Job, start: Timestamp) {
        let cell_of = |time: Timestamp| {
            time.duration_since(start).as_secs().max(0) as usize / CELL.as_secs() as usize
        };
        // A bound on the runs can only be followed by counting them.
        let last =
            (job.runs_left.filter(|&runs| runs <= 1_440)).and_then(|_| job.next_runs().last());
        let is_wanted =
            |run: &Timestamp| cell_of(*run) < CELLS && last.is_none_or(|end| *run <= end);
        let mut next = job.next_run;
        while let Some(run) = next.filter(is_wanted) {
            let cell = cell_of(run);
            self.cells[cell] += 1;
            next = job.slot_after_run(run);
            if next.is_some_and(|slot| cell_of(slot) <= cell) {
                let cell_end = start + CELL * (cell as u32 + 1);
                next = job.slot_after(cell_end - Duration::from_nanos(1));
                next = next.filter(|&slot| cell_of(slot) > cell);
            }
        }
    }

    /// Whether every quarter hour is alike. The first may be nearly over.
    pub(super) fn is_full(&self) -> bool {
        self.cells[1..]
            .iter()
            .all(|&jobs| jobs > 0 && jobs == self.cells[1])
    }

    pub(super) fn is_empty(&self) -> bool {
        self.cells.iter().all(|&jobs| jobs == 0)
    }

    pub(super) fn marks(&self, start: &Timestamp) -> Vec<Mark> {
        let most = self.cells.iter().copied().max().unwrap_or(0);
        let mut marks = Vec::new();
        let mut first = 0;
        for stretch in self.cells.chunk_by(|a, b| a == b) {
            if stretch[0] > 0 {
                marks.push(Mark {
                    x: place(first),
                    width: place(stretch.len()),
                    height: if self.is_full() {
                        22.0
                    } else {
                        (18 + 42 * stretch[0] / most) as f64
                    },
                    at: *start + CELL * first as u32,
                });
            }
            first += stretch.len();
        }
        marks
    }
}
