//! How many rows one transaction takes on.

use std::time::Duration;

/// A transaction should take no longer, since others wait for its locks.
const TARGET: Duration = Duration::from_millis(200);

/// A size that follows the time that transactions take. What a row costs cannot be told
/// beforehand: it depends on its bytes, its history, the disk and the network.
#[derive(Clone, Copy, Debug)]
pub(super) struct BatchSize {
    size: usize,
    most: usize,
}

impl BatchSize {
    /// Below this, a slow transaction is taken for a slow database, which fewer rows do not help.
    const SMALL: usize = 64;

    pub(super) fn new(first: usize, most: usize) -> BatchSize {
        BatchSize { size: first, most }
    }

    pub(super) fn get(self) -> usize {
        self.size
    }

    pub(super) fn on_success(&mut self, rows: usize, took: Duration) {
        let is_full = rows >= self.size;
        if self.size < BatchSize::SMALL || (is_full && took <= TARGET / 2) {
            self.size = self.most.min(self.size * 2);
        } else if took > TARGET && rows > self.size / 2 {
            self.size = BatchSize::SMALL.max(self.size / 2);
        }
    }

    pub(super) fn on_timeout(&mut self) {
        self.size = self.size.div_ceil(4);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_while_full_batches_are_quick_and_shrinks_when_they_are_slow() {
        let mut batch = BatchSize::new(256, 1000);
        let mut after = |rows, millis| {
            batch.on_success(rows, Duration::from_millis(millis));
            batch.get()
        };
        assert_eq!(
            [after(9, 1), after(256, 1), after(512, 1)],
            [256, 512, 1000]
        );
        assert_eq!([after(9, 900), after(1000, 900)], [1000, 500]);
        assert_eq!(
            [after(500, 900), after(250, 900), after(125, 900)],
            [250, 125, 64]
        );
    }

    #[test]
    fn timeouts_take_it_down_to_one_row_and_it_comes_back() {
        let mut batch = BatchSize::new(256, 1000);
        (0..9).for_each(|_| batch.on_timeout());
        assert_eq!(batch.get(), 1);
        (0..9).for_each(|_| batch.on_success(0, Duration::from_secs(1)));
        assert_eq!(batch.get(), 64);
    }
}
