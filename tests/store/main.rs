//! Stored jobs, on each database. `scripts/with-postgres` runs the PostgreSQL half.
//!
//! The tests run in real time, since the database keeps the clock. They wait for conditions and
//! assert no speeds.

#![cfg(any(feature = "sqlite", feature = "postgres"))]

/// Makes a test on each database of each `async fn(Site)`.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::support::Site;

            #[cfg(feature = "sqlite")]
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                Site::sqlite().test(super::$test).await;
            }

            #[cfg(feature = "postgres")]
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs a server: run scripts/with-postgres"]
            async fn postgres() {
                Site::postgres().await.test(super::$test).await;
            }
        }
    )*};
}

mod adding;
mod bounds;
mod connections;
mod crowding;
mod declaring;
mod editing;
mod failures;
mod fairness;
mod group_model;
mod groups;
mod hardships;
mod hooks;
mod leases;
mod model;
mod namespaces;
mod odd_rows;
mod opening;
mod order;
mod outages;
mod paused;
mod plans;
#[cfg(unix)]
mod processes;
mod running;
mod runtimes;
mod schedules;
mod selections;
#[cfg(feature = "postgres")]
mod slow_links;
mod stopping;
mod summary;
mod support;
mod upgrading;
mod within;
