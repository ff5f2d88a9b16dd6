//! What the benchmark packages share.
//!
//! A package describes its [`Case`]s and hands them to [`main`]. Every measurement runs in a
//! fresh child process, so no entrant inherits a warm heap or another's background work.
//! Entrants take turns, so a change in the machine's load reaches all of them.
//!
//! CPU readings need Unix. Memory readings need Linux, and are left out elsewhere.

mod case;
mod chart;
mod child;
mod cli;
mod meter;
mod results;
mod stats;
mod table;

use std::error::Error;
use std::process::ExitCode;

pub use case::{Case, LeadTooShort, Outcome, Params, Sample, Unit};
pub use meter::{Cpu, Memory};
pub use stats::quantile;

use cli::{Command, Options};
use results::Results;

/// Runs what the command line asks for. With no filter, that is the first case's suite.
///
/// A failed measurement fails the process. A missed target is only reported.
pub fn main(cases: &[Case]) -> ExitCode {
    match run(cases) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(cases: &[Case]) -> Result<(), Box<dyn Error>> {
    let options = Options::parse(std::env::args().skip(1))?;
    match &options.command {
        Command::Help => print!("{}", cli::USAGE),
        Command::List => {
            for case in cases {
                let names: Vec<_> = case.entrants.iter().map(|entrant| entrant.name).collect();
                println!("{:<36} {}", case.id, names.join(" "));
            }
        }
        Command::Child { case, entrant } => child::serve(cases, case, entrant, &options)?,
        Command::Compare => compare(&options.select(cases)?, &options)?,
    }
    Ok(())
}

fn compare(cases: &[&Case], options: &Options) -> Result<(), Box<dyn Error>> {
    println!("{}", table::preamble(options));
    let mut all = Vec::new();
    for suite in cases.chunk_by(|a, b| a.suite() == b.suite()) {
        let results: Vec<_> = suite
            .iter()
            .map(|case| Results::measure(case, options))
            .collect();
        print!("\n## {}\n{}", suite[0].suite(), table::render(&results));
        all.extend(results);
    }
    if let Some(path) = &options.chart {
        std::fs::write(path, chart::render(&all))
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    if all.iter().any(Results::has_failure) {
        return Err("some measurements failed".into());
    }
    Ok(())
}
