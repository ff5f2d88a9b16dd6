//! How the rest of the engine gets a runner's attention.

use std::task::Waker;

use crate::sync::{AtomicU8, Ordering};

const QUIET: u8 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    /// Drop the task that you are running.
    Abort = 1,
    /// Stop resting: tasks are ready.
    Work,
    /// Stop resting and end.
    Leave,
}

/// One for each runner. It lies either with the task being run or among the resting, so there is
/// never more than one order.
#[derive(Debug)]
pub(super) struct Signal {
    order: AtomicU8,
    waker: Waker,
}

impl Signal {
    pub(super) fn new(waker: Waker) -> Signal {
        Signal {
            order: AtomicU8::new(QUIET),
            waker,
        }
    }

    /// Called under the lock that the signal was found under. `wake` follows outside it.
    pub(super) fn set(&self, order: Order) {
        // Relaxed: the order carries no data, and the wake-up makes it visible.
        self.order.store(order as u8, Ordering::Relaxed);
    }

    pub(super) fn wake(&self) {
        self.waker.wake_by_ref();
    }

    pub(super) fn get(&self) -> Option<Order> {
        let order = self.order.load(Ordering::Relaxed);
        let mut orders = [Order::Abort, Order::Work, Order::Leave].into_iter();
        orders.find(|&known| known as u8 == order)
    }

    /// Called by the runner while nobody else can reach the signal.
    pub(super) fn clear(&self) {
        self.order.store(QUIET, Ordering::Relaxed);
    }
}
