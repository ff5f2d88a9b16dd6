//! How a benchmark describes what to measure.

use std::collections::BTreeMap;
use std::time::Duration;

/// One workload, those who run it, and the table rows that it yields.
///
/// The first entrant is the subject. Each row compares it with the lowest of the others.
pub struct Case {
    pub(crate) id: String,
    pub(crate) entrants: Vec<Entrant>,
    pub(crate) rows: Vec<Row>,
    pub(crate) variants_of: Option<&'static str>,
}

pub(crate) struct Entrant {
    pub(crate) name: &'static str,
    pub(crate) run: Box<dyn Fn(Params) -> Outcome>,
}

pub(crate) struct Row {
    pub(crate) metric: &'static str,
    pub(crate) unit: Unit,
    pub(crate) label: String,
    pub(crate) target: Option<f64>,
}

impl Case {
    /// Starts a case whose `id` has the form `suite/name`.
    pub fn new(id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            entrants: Vec::new(),
            rows: Vec::new(),
            variants_of: None,
        }
    }

    /// Adds an entrant. `run` is called in a child process, and panics if its work was not done.
    pub fn entrant(
        mut self,
        name: &'static str,
        run: impl Fn(Params) -> Outcome + 'static,
    ) -> Self {
        self.entrants.push(Entrant {
            name,
            run: Box::new(run),
        });
        self
    }

    /// Says that the entrants are one contender under different conditions.
    ///
    /// The ratio is then a cost, the subject over the others, and a target is its ceiling.
    /// Otherwise it is an advantage, the better peer over the subject, and a target is its floor.
    pub fn variants_of(mut self, contender: &'static str) -> Self {
        self.variants_of = Some(contender);
        self
    }

    /// Adds a row that shows `metric` from each entrant's [`Sample`].
    pub fn row(mut self, metric: &'static str, unit: Unit, label: impl Into<String>) -> Self {
        self.rows.push(Row {
            metric,
            unit,
            label: label.into(),
            target: None,
        });
        self
    }

    /// Sets the ratio that the row added last should reach.
    #[track_caller]
    pub fn target(mut self, ratio: f64) -> Self {
        self.rows
            .last_mut()
            .expect("a target follows its row")
            .target = Some(ratio);
        self
    }

    pub(crate) fn suite(&self) -> &str {
        self.id.split_once('/').map_or(&self.id, |(suite, _)| suite)
    }
}

/// What a metric's number means.
#[derive(Clone, Copy, Debug)]
pub enum Unit {
    Nanos,
    Bytes,
    Count,
}

/// The settings of one measurement.
#[derive(Clone, Copy, Debug)]
pub struct Params {
    /// The time that a workload may spend scheduling before its first deadline.
    pub lead: Duration,
    pub(crate) shrink: usize,
}

impl Params {
    /// Returns `full`, or less under `--shrink`. Sizes up to ten are left alone.
    pub fn size(self, full: usize) -> usize {
        (full / self.shrink).max(full.min(10))
    }
}

/// The result of one measurement.
pub type Outcome = Result<Sample, LeadTooShort>;

/// Set-up was still going on after this long, so the run is repeated with a longer lead.
#[derive(Debug)]
pub struct LeadTooShort(pub Duration);

/// The figures from one measurement, by metric.
#[derive(Debug, Default)]
pub struct Sample(pub(crate) BTreeMap<String, f64>);

impl Sample {
    /// Starts a sample with one figure.
    pub fn of(metric: &str, value: impl Into<Option<f64>>) -> Self {
        Self::default().and(metric, value)
    }

    /// Adds a figure. `None` stands for one that this platform cannot give.
    pub fn and(mut self, metric: &str, value: impl Into<Option<f64>>) -> Self {
        self.0
            .extend(value.into().map(|value| (metric.to_owned(), value)));
        self
    }
}
