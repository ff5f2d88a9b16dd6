//! Interleaved runs of one case, and the medians and ratios that come from them.

use std::error::Error;
use std::time::Duration;

use crate::case::{Case, LeadTooShort, Params, Row, Sample};
use crate::cli::Options;
use crate::{child, quantile};

/// The lead starts short and grows for each entrant, so the fast do not wait as long as the slow.
const FIRST_LEAD: Duration = Duration::from_millis(500);
const LEAD_GROWTH: f64 = 1.6;
const MAX_LEAD: Duration = Duration::from_secs(90);

pub(crate) struct Results<'a> {
    pub(crate) case: &'a Case,
    /// In the order of the case's entrants, less those that `--only` left out.
    pub(crate) columns: Vec<Column>,
}

pub(crate) struct Column {
    pub(crate) name: &'static str,
    /// `None` once a run has failed: the median of the survivors would flatter.
    pub(crate) samples: Option<Vec<Sample>>,
    params: Params,
}

impl<'a> Results<'a> {
    pub(crate) fn measure(case: &'a Case, options: &Options) -> Self {
        eprintln!("measuring {}", case.id);
        let params = Params {
            lead: options.lead.unwrap_or(FIRST_LEAD),
            shrink: options.shrink,
        };
        let mut columns: Vec<_> = case
            .entrants
            .iter()
            .filter(|entrant| options.admits(case, entrant))
            .map(|entrant| Column {
                name: entrant.name,
                samples: Some(Vec::new()),
                params,
            })
            .collect();
        let count = columns.len();
        for run in 0..options.runs {
            // Another entrant goes first in each run.
            for turn in 0..count {
                columns[(run + turn) % count].measure(&case.id);
            }
        }
        Self { case, columns }
    }

    pub(crate) fn has_failure(&self) -> bool {
        self.columns.iter().any(|column| column.samples.is_none())
    }

    /// See [`Case::variants_of`] for the direction.
    pub(crate) fn ratio(&self, row: &Row) -> Option<f64> {
        let (subject, others) = self.columns.split_first()?;
        // An entrant that failed might have been the better one.
        if subject.name != self.case.entrants[0].name || self.has_failure() {
            return None;
        }
        let subject = subject.median(row)?;
        let best = others
            .iter()
            .filter_map(|other| other.median(row))
            .min_by(f64::total_cmp)?;
        let ratio = match self.case.variants_of {
            Some(_) => subject / best,
            None => best / subject,
        };
        ratio.is_normal().then_some(ratio)
    }

    pub(crate) fn meets_target(&self, row: &Row) -> Option<bool> {
        let (ratio, target) = (self.ratio(row)?, row.target?);
        Some(match self.case.variants_of {
            Some(_) => ratio <= target,
            None => ratio >= target,
        })
    }
}

impl Column {
    pub(crate) fn median(&self, row: &Row) -> Option<f64> {
        let samples = self.samples.iter().flatten();
        let mut values: Vec<_> = samples
            .filter_map(|s| s.0.get(row.metric).copied())
            .collect();
        quantile(&mut values, 0.5)
    }

    fn measure(&mut self, id: &str) {
        let Some(samples) = &mut self.samples else {
            return;
        };
        match sample(id, self.name, &mut self.params) {
            Ok(sample) => samples.push(sample),
            Err(error) => {
                eprintln!("{id} failed for {}: {error}", self.name);
                self.samples = None;
            }
        }
    }
}

fn sample(id: &str, name: &str, params: &mut Params) -> Result<Sample, Box<dyn Error>> {
    while params.lead <= MAX_LEAD {
        match child::spawn(id, name, *params)? {
            Ok(sample) => return Ok(sample),
            Err(LeadTooShort(taken)) => params.lead = taken.max(params.lead).mul_f64(LEAD_GROWTH),
        }
    }
    Err(format!("set-up needs a lead of more than {MAX_LEAD:?}").into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Unit;

    fn case() -> Case {
        let case = Case::new("suite/case").entrant("ours", |_| Ok(Sample::default()));
        case.row("cpu", Unit::Nanos, "CPU").target(1.5)
    }

    fn column(name: &'static str, runs: &[f64]) -> Column {
        Column {
            name,
            samples: Some(runs.iter().map(|&value| Sample::of("cpu", value)).collect()),
            params: Params {
                lead: FIRST_LEAD,
                shrink: 1,
            },
        }
    }

    fn judge(case: &Case, columns: Vec<Column>) -> Option<(f64, bool)> {
        let results = Results { case, columns };
        results
            .ratio(&case.rows[0])
            .zip(results.meets_target(&case.rows[0]))
    }

    #[test]
    fn the_median_is_compared_with_the_better_peer() {
        let columns = vec![
            column("ours", &[9.0, 1.0, 2.0]),
            column("a", &[8.0]),
            column("b", &[4.0]),
        ];
        assert_eq!(judge(&case(), columns), Some((2.0, true)));
    }

    #[test]
    fn variants_are_compared_by_cost() {
        let columns = vec![column("ours", &[4.0]), column("plain", &[2.0])];
        assert_eq!(
            judge(&case().variants_of("ours"), columns),
            Some((2.0, false))
        );
    }

    #[test]
    fn no_ratio_without_the_subject_or_after_a_failure() {
        assert_eq!(
            judge(&case(), vec![column("a", &[1.0]), column("b", &[2.0])]),
            None
        );
        let failed = Column {
            samples: None,
            ..column("b", &[])
        };
        assert_eq!(
            judge(
                &case(),
                vec![column("ours", &[1.0]), column("a", &[2.0]), failed]
            ),
            None
        );
    }
}
