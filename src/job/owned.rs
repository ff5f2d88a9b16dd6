//! State that a job keeps between its runs.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};

/// One attempt's exclusive access to the state of a [`spawn_mut`](crate::JobBuilder::spawn_mut)
/// job. It acts as a `&mut S` that can be held across an `.await`.
///
/// The job's next attempt waits until this is dropped.
#[derive(Debug)]
pub struct StateMut<S>(OwnedMutexGuard<S>);

impl<S> StateMut<S> {
    pub(crate) async fn lock(state: Arc<Mutex<S>>) -> StateMut<S> {
        StateMut(state.lock_owned().await)
    }
}

impl<S> Deref for StateMut<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.0
    }
}

impl<S> DerefMut for StateMut<S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.0
    }
}
