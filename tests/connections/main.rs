//! The store over TLS and through PgBouncer. `scripts/check-connections` starts the servers.

#![cfg(feature = "postgres")]

mod poolers;
#[allow(dead_code, unused_imports)]
#[path = "../store/support/mod.rs"]
mod support;
mod tls;

fn setting(name: &str) -> String {
    std::env::var(name).expect("no servers: run scripts/check-connections")
}
