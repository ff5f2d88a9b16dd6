//! Stands in where there is no timer finer than Tokio's.

use std::task::{Context, Poll};

use super::Host;
use crate::time::Time;

pub(super) enum PreciseTimer {}

impl PreciseTimer {
    pub(super) fn new() -> Option<PreciseTimer> {
        None
    }

    pub(super) fn poll_until(
        &mut self,
        _: Time,
        _: &Host,
        _: &mut Context<'_>,
    ) -> Option<Poll<()>> {
        match *self {}
    }
}
