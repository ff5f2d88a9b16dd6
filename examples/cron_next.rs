//! Describes a cron expression, or any other schedule's text, and prints its next runs.
//!
//! ```text
//! cargo run --example cron_next -- 'TZ=Europe/Berlin 30 9 * * MON-FRI'
//! cargo run --example cron_next -- 'cron-celery 0 22-2 * * *'
//! ```
//!
//! An expression with no `TZ=` prefix is read in this machine's time zone.

use std::env;
use std::process::ExitCode;

use tickwheel::Schedule;
use tickwheel::jiff::ZonedDateTime;

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    let [text] = args.as_slice() else {
        eprintln!("usage: cron_next '<schedule in quotes>'");
        return ExitCode::from(2);
    };

    match text.parse::<Schedule>() {
        Ok(schedule) => {
            println!("{}", schedule.describe());
            for run in schedule.upcoming(&ZonedDateTime::now()).take(5) {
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
