//! Cron expressions, spans, calendars and the text of a schedule.

#![cfg(feature = "cron")]

mod calendars;
mod conformance;
mod dialects;
mod model;
mod parse;
mod scheduler;
mod text;
mod zones;
