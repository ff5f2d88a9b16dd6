//! Stands in where there is no timer finer than Tokio's.

use std::task::{Context, Poll};

use super::TokioRuntime;
use crate::time::Time;

pub(crate) enum PreciseTimer {}

impl PreciseTimer {
    pub(crate) fn new() -> Option<PreciseTimer> {
        None
    }

    pub(crate) fn poll_until(
        &mut self,
        _: Time,
        _: &TokioRuntime,
        _: &mut Context<'_>,
    ) -> Option<Poll<()>> {
        match *self {}
    }
}
