//! Measures tickwheel beside its peers.
//!
//! ```text
//! cargo run --release --manifest-path benches/engine/Cargo.toml -- --help
//! ```
//!
//! CPU is the whole process's, from the first call until background work has ended. Memory is the
//! growth of the resident set, with the handles kept. Every workload counts its jobs.

mod contender;
mod job;
mod lateness;
mod runtime;
mod suite;
mod workload;

fn main() -> std::process::ExitCode {
    harness::main(&suite::all())
}
