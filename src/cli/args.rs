//! The command line, and the options that several commands share.

use clap::{Args, Parser, Subcommand, ValueEnum};
use tickwheel::jiff::tz::TimeZone;
use tickwheel::store::{Selection, Store};
use tickwheel::{Schedule, State};

use crate::error::{EXIT_CODES, Error, Result};
use crate::{add, edit, limits, next, parse, read, ui};

/// Shows and steers the jobs in a tickwheel store.
#[derive(Parser)]
#[command(name = "tickwheel", version, after_help = EXIT_CODES)]
pub struct Cli {
    /// The store, as sqlite://jobs.db or postgres://user@host/name
    #[arg(short, long, global = true, value_name = "URL", display_order = 100)]
    #[arg(env = "DATABASE_URL", hide_env_values = true)]
    pub database: Option<String>,
    /// The store's namespace within its database
    #[arg(long, global = true, value_name = "NAME", display_order = 101)]
    #[arg(env = "TICKWHEEL_NAMESPACE", default_value = "tickwheel")]
    pub namespace: String,
    /// Print JSON in place of tables and sentences
    #[arg(long, global = true, display_order = 102)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Store(StoreCommand),
    /// Describe a schedule and print its next runs; needs no database
    Next(next::NextArgs),
}

#[derive(Subcommand)]
pub enum StoreCommand {
    /// List jobs, in the order of their names
    List(read::ListArgs),
    /// Show one job
    Show(read::ShowArgs),
    /// List the latest attempts of one job, or of all
    Runs(read::RunsArgs),
    /// Count what is due, running and failed, and list the workers
    Summary,
    /// Add a job
    Add(Box<add::AddArgs>),
    /// Let a job run, or all that match
    Enable(edit::Target),
    /// Keep a job from starting, or all that match
    Disable(edit::Target),
    /// Ask for an extra run of a job
    Run {
        /// The job
        name: String,
    },
    /// Repeat a failed or waiting run under its idempotency key, for a job or all that match
    Retry(edit::Target),
    /// Stop a job's run in progress, on whichever worker has it
    Abort {
        /// The job
        name: String,
    },
    /// Delete a job and its history, or all that match
    Remove {
        #[command(flatten)]
        target: edit::Target,
        /// Confirm the removal of all that match
        #[arg(long)]
        yes: bool,
    },
    /// List or change the limits and pauses of groups
    Limits(limits::LimitsArgs),
    /// Create the store, or bring it up to date
    Migrate,
    /// Serve the dashboard on this machine, at a secret address
    Ui(ui::UiArgs),
}

/// Which jobs a command is about. A job must match all that is given.
#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Jobs whose name starts with this
    // An unset shell variable must not select every job.
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    prefix: Option<String>,
    /// Jobs of this handler
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    handler: Option<String>,
    /// Jobs in this group
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Jobs in this state
    #[arg(long, ignore_case = true)]
    state: Option<StateName>,
    /// Jobs whose latest run failed or was aborted
    #[arg(long)]
    failed: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum StateName {
    Idle,
    Queued,
    Running,
    #[value(alias = "disabled")]
    Paused,
    Finished,
}

impl Filter {
    /// The names of the fields, for clap's rules about which arguments go together.
    pub const IDS: [&str; 5] = ["prefix", "handler", "group", "state", "failed"];

    pub fn select(self, store: &Store) -> Selection {
        let mut jobs = store.select();
        if let Some(prefix) = self.prefix {
            jobs = jobs.prefix(prefix);
        }
        if let Some(handler) = self.handler {
            jobs = jobs.handler(handler);
        }
        if let Some(group) = self.group {
            jobs = jobs.group(group);
        }
        if let Some(state) = self.state {
            jobs = jobs.state(match state {
                StateName::Idle => State::Idle,
                StateName::Queued => State::Queued,
                StateName::Running => State::Running,
                StateName::Paused => State::Paused,
                StateName::Finished => State::Finished,
            });
        }
        if self.failed { jobs.failed() } else { jobs }
    }
}

/// How much of a job is shown, and how.
#[derive(Args)]
pub struct View {
    /// The time zone of the times in tables
    #[arg(long, default_value = "UTC", value_parser = parse::zone)]
    pub zone: TimeZone,
    /// Also show arguments, metadata and results, which may be private
    #[arg(long)]
    pub show_data: bool,
}

#[derive(Args)]
pub struct ScheduleArgs {
    /// In quotes: '0 9 * * MON-FRI', 'every 15m', 'after 1h', 'every 1mo from 2030-01-31[UTC]'
    schedule: String,
    /// The scheduler that a cron expression was written for
    #[arg(long, ignore_case = true)]
    dialect: Option<DialectName>,
}

#[derive(Clone, Copy, ValueEnum)]
enum DialectName {
    Standard,
    SecondsFirst,
    Celery,
    Quartz,
    Spring,
    Aws,
    CronCrate,
}

impl ScheduleArgs {
    pub fn read(&self) -> Result<Schedule> {
        let keyword = match self.dialect {
            None => "",
            Some(DialectName::Standard) => "cron ",
            Some(DialectName::SecondsFirst) => "cron-seconds-first ",
            Some(DialectName::Celery) => "cron-celery ",
            Some(DialectName::Quartz) => "cron-quartz ",
            Some(DialectName::Spring) => "cron-spring ",
            Some(DialectName::Aws) => "cron-aws ",
            Some(DialectName::CronCrate) => "cron-crate ",
        };
        (format!("{keyword}{}", self.schedule).parse()).map_err(Error::refused)
    }
}
