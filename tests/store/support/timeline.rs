//! A handler that notes when each attempt starts and ends.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tickwheel::store::{HandlerError, Store, Worker};
use tickwheel::{Run, Scheduler, Snooze};
use tokio::time::Instant;

#[derive(Clone, Debug)]
pub struct Span {
    pub name: String,
    /// Empty for none.
    pub group: String,
    pub start: Instant,
    pub end: Option<Instant>,
    /// How many of its group ran once it had started.
    pub together: usize,
}

/// Its handler sleeps for as many milliseconds as its argument says. A job whose name has `fails`
/// in it fails its first attempt, and one with `snoozes` snoozes the first time that it starts.
#[derive(Clone, Default)]
pub struct Timeline(Arc<Mutex<Vec<Span>>>);

/// Notes the end, even of an attempt that is aborted.
struct Running(Timeline, usize);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.0.lock().unwrap()[self.1].end = Some(Instant::now());
    }
}

impl Timeline {
    pub async fn start(&self, store: &Store, scheduler: &Scheduler, handlers: &[&str]) -> Worker {
        let mut worker = store.worker(scheduler);
        for &handler in handlers {
            worker = worker.handler_with(handler, self.clone(), Timeline::run);
        }
        worker.start().await.unwrap()
    }

    async fn run(self, millis: Option<u64>, run: Run) -> Result<(), HandlerError> {
        let (name, group) = (run.name().unwrap(), run.group().unwrap_or_default());
        let (_running, is_first) = {
            let (start, mut spans) = (Instant::now(), self.0.lock().unwrap());
            let together = spans
                .iter()
                .filter(|it| it.end.is_none() && it.group == group)
                .count()
                + 1;
            let is_first = spans.iter().all(|span| span.name != name);
            let (name, group) = (name.to_owned(), group.to_owned());
            spans.push(Span {
                name,
                group,
                start,
                end: None,
                together,
            });
            (Running(self.clone(), spans.len() - 1), is_first)
        };
        if let Some(millis) = millis {
            tokio::time::sleep(Duration::from_millis(millis)).await;
        }
        if name.contains("fails") && run.attempt() == 1 {
            return Err("no luck".into());
        } else if name.contains("snoozes") && is_first {
            return Err(Snooze::new(Duration::from_secs(1)).into());
        }
        Ok(())
    }

    pub fn all(&self) -> Vec<Span> {
        self.0.lock().unwrap().clone()
    }

    pub fn of(&self, group: &str) -> Vec<Span> {
        Vec::from_iter(self.all().into_iter().filter(|span| span.group == group))
    }

    pub fn names(&self) -> Vec<String> {
        Vec::from_iter(self.all().into_iter().map(|span| span.name))
    }

    /// The most of the group that have run at once.
    pub fn peak(&self, group: &str) -> usize {
        self.of(group)
            .iter()
            .map(|span| span.together)
            .max()
            .unwrap_or(0)
    }

    /// The shortest time in which the group has made more than `count` starts.
    pub fn tightest(&self, group: &str, count: usize) -> Duration {
        let spans = self.of(group);
        let lengths = spans
            .windows(count + 1)
            .map(|spans| spans[count].start - spans[0].start);
        lengths.min().unwrap_or(Duration::MAX)
    }
}
