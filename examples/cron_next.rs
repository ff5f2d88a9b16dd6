//! Describes a cron expression and prints its next runs.
//!
//! ```text
//! cargo run --example cron_next -- 'TZ=Europe/Berlin 30 9 * * MON-FRI'
//! cargo run --example cron_next -- --celery '0 22-2 * * *'
//! ```
//!
//! An expression with no `TZ=` prefix is read in this machine's time zone.

use std::env;
use std::process::ExitCode;

use tickwheel::jiff::ZonedDateTime;
use tickwheel::{Cron, Dialect};

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    let (dialect, text) = match args.as_slice() {
        [text] if !text.starts_with("--") => (Dialect::Standard, text),
        [flag, text] if flag == "--seconds-first" => (Dialect::SecondsFirst, text),
        [flag, text] if flag == "--celery" => (Dialect::Celery, text),
        _ => {
            eprintln!("usage: cron_next [--seconds-first | --celery] '<expression in quotes>'");
            return ExitCode::from(2);
        }
    };

    match Cron::parse_with(dialect, text) {
        Ok(cron) => {
            println!("{}", cron.describe());
            for run in cron.upcoming(&ZonedDateTime::now()).take(5) {
                println!("  {}", run.strftime("%a %F %T %Z"));
            }
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
