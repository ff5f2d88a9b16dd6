//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::case::{Case, Entrant};

pub(crate) const USAGE: &str = "\
Arguments: [FILTER]... [OPTION]...

A filter is a suite, a case, a part of a case's name, or `all`. The default is the first suite.

  --list                 Show the cases and their entrants
  --runs N               Report the median of N runs (default 3)
  --only CONTENDER       Leave out the other contenders; may be repeated
  --chart FILE           Write the ratios against peers as an SVG bar chart
  --shrink N             Divide job counts by N, for a smoke test
  --child CASE ENTRANT   Measure once in this process, as under a profiler
  --lead MS              Time allowed for scheduling before the first deadline
";

pub(crate) enum Command {
    Compare,
    Child { case: String, entrant: String },
    List,
    Help,
}

pub(crate) struct Options {
    pub(crate) command: Command,
    pub(crate) runs: usize,
    pub(crate) shrink: usize,
    pub(crate) lead: Option<Duration>,
    pub(crate) chart: Option<PathBuf>,
    filters: Vec<String>,
    only: Vec<String>,
}

impl Options {
    pub(crate) fn parse(mut args: impl Iterator<Item = String>) -> Result<Self, String> {
        let mut options = Self {
            command: Command::Compare,
            runs: 3,
            shrink: 1,
            lead: None,
            chart: None,
            filters: Vec::new(),
            only: Vec::new(),
        };
        while let Some(arg) = args.next() {
            let mut value = || args.next().ok_or_else(|| format!("{arg} needs a value"));
            match arg.as_str() {
                "--help" | "-h" => options.command = Command::Help,
                "--list" => options.command = Command::List,
                "--child" => {
                    options.command = Command::Child {
                        case: value()?,
                        entrant: value()?,
                    }
                }
                "--runs" => options.runs = positive(&arg, &value()?)?,
                "--shrink" => options.shrink = positive(&arg, &value()?)?,
                "--lead" => {
                    options.lead = Some(Duration::from_millis(positive(&arg, &value()?)? as u64));
                }
                "--chart" => options.chart = Some(value()?.into()),
                "--only" => options.only.push(value()?),
                _ if arg.starts_with('-') => {
                    return Err(format!("unknown option {arg}; try --help"));
                }
                _ => options.filters.push(arg),
            }
        }
        Ok(options)
    }

    /// Returns the cases to run, in the order of their declaration.
    pub(crate) fn select<'a>(&self, cases: &'a [Case]) -> Result<Vec<&'a Case>, String> {
        let matches = |filter: &str, case: &Case| {
            if cases.iter().any(|case| case.suite() == filter) {
                case.suite() == filter
            } else if cases.iter().any(|case| case.id == filter) {
                case.id == filter
            } else {
                filter == "all" || case.id.contains(filter)
            }
        };
        for filter in &self.filters {
            if !cases.iter().any(|case| matches(filter, case)) {
                return Err(format!("no case matches `{filter}`; try --list"));
            }
        }
        let selected: Vec<_> = cases
            .iter()
            .filter(|case| match &self.filters[..] {
                [] => case.suite() == cases[0].suite(),
                filters => filters.iter().any(|filter| matches(filter, case)),
            })
            .filter(|case| {
                case.entrants
                    .iter()
                    .any(|entrant| self.admits(case, entrant))
            })
            .collect();
        if selected.is_empty() {
            return Err("--only leaves nothing to run; try --list".into());
        }
        Ok(selected)
    }

    pub(crate) fn admits(&self, case: &Case, entrant: &Entrant) -> bool {
        let named = |name: &String| name == entrant.name || case.variants_of == Some(name);
        self.only.is_empty() || self.only.iter().any(named)
    }
}

fn positive(option: &str, value: &str) -> Result<usize, String> {
    NonZeroUsize::from_str(value)
        .map(NonZeroUsize::get)
        .map_err(|_| format!("{option} needs a positive whole number, not `{value}`"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Sample;

    fn select(line: &str) -> Result<String, String> {
        let cases = ["core/hold", "core/hold-two", "scale/hold", "scale/core"]
            .map(|id| Case::new(id).entrant("ours", |_| Ok(Sample::default())));
        let selected = Options::parse(line.split_whitespace().map(String::from))?.select(&cases)?;
        Ok(selected
            .iter()
            .map(|case| &*case.id)
            .collect::<Vec<_>>()
            .join(" "))
    }

    #[test]
    fn whole_names_win_over_parts() {
        assert_eq!(select("").unwrap(), "core/hold core/hold-two");
        assert_eq!(select("core").unwrap(), "core/hold core/hold-two");
        assert_eq!(select("core/hold").unwrap(), "core/hold");
        assert_eq!(
            select("hold").unwrap(),
            "core/hold core/hold-two scale/hold"
        );
    }

    #[test]
    fn mistakes_are_refused() {
        for line in ["core typo", "--only typo", "--runs 0", "--runs", "--typo"] {
            assert!(select(line).is_err(), "{line}");
        }
    }
}
