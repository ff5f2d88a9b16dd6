//! What is measured. Each workload is written once, for all contenders.

pub mod awaiting;
pub mod calls;
pub mod control;
pub mod cron;
pub mod firing;
pub mod groups;
pub mod holding;
pub mod recurring;

use std::time::Duration;

use tokio::time::Instant;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// Returns the `index`th of a fixed series of offsets that look random and lie within `span`.
///
/// Computed, because a table of deadlines would add its own cache misses to every contender.
fn scatter(index: usize, span: Duration) -> Duration {
    // The finalizer of SplitMix64.
    let mut bits = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^= bits >> 31;
    Duration::from_nanos(((u128::from(bits) * span.as_nanos()) >> 64) as u64)
}

/// Returns a deadline 1 to 60 minutes after `now`, which no measurement lasts long enough to see.
fn distant(now: Instant, index: usize) -> Instant {
    now + (MINUTE + scatter(index, HOUR - MINUTE))
}
