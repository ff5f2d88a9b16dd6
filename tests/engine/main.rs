//! The in-memory scheduler, through its public interface.

mod handles;
mod shutdown;
mod support;
mod timing;
