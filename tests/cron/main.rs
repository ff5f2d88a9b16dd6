//! Cron expressions by themselves, with no scheduler.

#![cfg(feature = "cron")]

mod conformance;
mod model;
mod parse;
mod zones;
