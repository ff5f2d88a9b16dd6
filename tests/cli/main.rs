//! The command, run as users run it. `scripts/with-postgres` runs the PostgreSQL half.

#![cfg(feature = "cli")]

mod jobs;
mod setup;
mod support;
mod ui;
