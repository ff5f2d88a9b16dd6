//! Results as Markdown.

use crate::case::{Row, Unit};
use crate::cli::Options;
use crate::results::Results;

/// Says how the figures were taken, so that a pasted table carries its conditions.
pub(crate) fn preamble(options: &Options) -> String {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let processor = processor().unwrap_or_else(|| std::env::consts::ARCH.to_owned());
    let mut text = format!(
        "{processor}, {cores} cores, {}. Each figure is the median of {} run(s).",
        std::env::consts::OS,
        options.runs,
    );
    if options.shrink > 1 {
        text += &format!(
            " **Smoke test: job counts are divided by {}.**",
            options.shrink
        );
    }
    if cfg!(debug_assertions) {
        text += " **Debug build: pass `--release`.**";
    }
    text
}

fn processor() -> Option<String> {
    let info = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = info.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

/// Renders one suite. A new table starts wherever a case brings an entrant that has no column.
pub(crate) fn render(suite: &[Results<'_>]) -> String {
    let mut text = String::new();
    let mut names = Vec::new();
    for results in suite {
        if !results
            .columns
            .iter()
            .all(|column| names.contains(&column.name))
        {
            names = results.columns.iter().map(|column| column.name).collect();
            let ratio = match results.case.variants_of {
                Some(_) => "Relative cost",
                None => "Against the better peer",
            };
            text += &format!(
                "\n| Workload | {} | {ratio} | Target |\n",
                names.join(" | ")
            );
            text += &format!("|---|{}---|\n", "--:|".repeat(names.len() + 1));
        }
        for row in &results.case.rows {
            let mut cells = vec![row.label.clone()];
            cells.extend(names.iter().map(|name| figure(results, row, name)));
            cells.push(results.ratio(row).map_or("-".into(), times));
            cells.push(target(results, row));
            text += &format!("| {} |\n", cells.join(" | "));
        }
    }
    text
}

fn figure(results: &Results<'_>, row: &Row, name: &str) -> String {
    match results.columns.iter().find(|column| column.name == name) {
        Some(column) if column.samples.is_none() => "failed".into(),
        column => column
            .and_then(|column| column.median(row))
            .map_or("-".into(), |value| quantity(value, row.unit)),
    }
}

fn target(results: &Results<'_>, row: &Row) -> String {
    let Some(target) = row.target else {
        return "-".into();
    };
    let bound = if results.case.variants_of.is_some() {
        "at most "
    } else {
        ""
    };
    let verdict = match results.meets_target(row) {
        Some(true) => ", met",
        Some(false) => ", **missed**",
        None => "",
    };
    let target = (target * 100.0).round() / 100.0;
    format!("{bound}{target}x{verdict}")
}

pub(crate) fn times(ratio: f64) -> String {
    format!("{}x", digits(ratio))
}

fn quantity(mut value: f64, unit: Unit) -> String {
    let (step, suffixes): (f64, &[&str]) = match unit {
        Unit::Nanos => (1000.0, &["ns", "µs", "ms", "s"]),
        Unit::Bytes => (1024.0, &["B", "KiB", "MiB", "GiB"]),
        Unit::Count => return digits(value),
    };
    let mut scale = 0;
    while value >= step && scale + 1 < suffixes.len() {
        value /= step;
        scale += 1;
    }
    format!("{} {}", digits(value), suffixes[scale])
}

/// About three significant digits: runs differ by more than a fourth would show.
fn digits(value: f64) -> String {
    match value {
        0.0 | 100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
