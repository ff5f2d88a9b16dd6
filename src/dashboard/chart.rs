//! The charts of recent attempts and their lateness. Lengths are percentages of the drawing.

use std::time::Duration;

use jiff::Timestamp;

use super::format::{self, percent};
use super::model::Step;
use super::query::Range;

pub(super) struct Charts {
    pub(super) range: Range,
    pub(super) total: Step,
    pub(super) attempts: Chart,
    pub(super) lateness: Chart,
    /// The width at the left in which not all attempts were counted.
    pub(super) partial_width: f64,
    pub(super) start: Timestamp,
    pub(super) middle: Timestamp,
}

pub(super) struct Chart {
    /// The value at the top edge.
    pub(super) top: String,
    pub(super) bars: Vec<Bar>,
}

/// A bar, and a shorter one in front of it.
pub(super) struct Bar {
    pub(super) x: f64,
    pub(super) back: f64,
    pub(super) front: f64,
    pub(super) title: String,
}

/// The number of the step that `time` is in. Steps lie on a fixed grid, so that bars keep their
/// heights from one refresh to the next.
pub(super) fn step_number(range: Range, time: Timestamp) -> i64 {
    time.as_second().div_euclid(range.step().as_secs() as i64)
}

/// When the first step begins, if the last holds `now`.
pub(super) fn start(range: Range, now: Timestamp) -> Timestamp {
    let first = step_number(range, now) + 1 - Range::STEPS as i64;
    Timestamp::from_second(first * range.step().as_secs() as i64).unwrap_or(now)
}

impl Charts {
    pub(super) fn new(range: Range, steps: &[Step], now: Timestamp) -> Charts {
        let mut total = Step::default();
        steps.iter().for_each(|step| total.add(step));
        let partial = steps.iter().filter(|step| step.is_partial).count();
        let start = start(range, now);
        Charts {
            range,
            total,
            attempts: Chart::of_attempts(steps),
            lateness: Chart::of_lateness(steps, total.max_late),
            partial_width: percent(partial as f64, steps.len() as f64),
            start,
            middle: start + range.step() * Range::STEPS as u32 / 2,
        }
    }
}

impl Chart {
    fn of_attempts(steps: &[Step]) -> Chart {
        let top = round_up(steps.iter().map(|step| step.attempts).max().unwrap_or(0));
        let bars = bars(steps, top as f64, |step| {
            let attempts = format::counted(&step.attempts, "attempt");
            let title = format!("{attempts}, {} failed", format::number(&step.failures));
            (step.attempts as f64, step.failures as f64, title)
        });
        let top = format::number(&top);
        Chart { top, bars }
    }

    fn of_lateness(steps: &[Step], worst: Duration) -> Chart {
        let top = match worst.as_secs() {
            0..50 => Duration::from_millis(round_up(worst.as_millis() as u64 + 1)),
            seconds @ 50..3_000 => Duration::from_secs(round_up(seconds / 60 + 1) * 60),
            seconds => Duration::from_secs(round_up(seconds / 3_600 + 1) * 3_600),
        };
        let bars = bars(steps, top.as_secs_f64(), |step| {
            let (mean, worst) = (step.mean_late(), step.max_late);
            let [typical, most] = [mean, worst].map(|late| format::duration(&late));
            let title = format!("{typical} late on average, {most} at worst");
            (worst.as_secs_f64(), mean.as_secs_f64(), title)
        });
        let top = format::duration(&top);
        Chart { top, bars }
    }
}

fn bars(steps: &[Step], top: f64, measure: impl Fn(&Step) -> (f64, f64, String)) -> Vec<Bar> {
    // One failure among thousands must still be seen.
    let height = |value| match value > 0.0 {
        true => percent(value, top).max(1.5),
        false => 0.0,
    };
    let bar = |(index, step)| {
        let (back, front, title) = measure(step);
        Bar {
            x: percent(index as f64, steps.len() as f64),
            back: height(back),
            front: height(front),
            title,
        }
    };
    let steps = steps.iter().enumerate();
    steps
        .filter(|(_, step)| step.attempts > 0)
        .map(bar)
        .collect()
}

/// The least round number that is not below `value`.
fn round_up(value: u64) -> u64 {
    let unit = 10_u64.pow(value.max(1).ilog10());
    value.max(1).next_multiple_of(unit)
}
