//! The command `tickwheel`, which shows and steers the jobs in a store.
//!
//! It uses only the crate's public interface.

#![forbid(unsafe_code)]

mod add;
mod args;
mod edit;
mod error;
mod limits;
mod next;
mod output;
mod parse;
mod read;
mod ui;

use std::process::ExitCode;

use clap::Parser;
use tickwheel::store::Store;

use args::{Cli, Command, StoreCommand};
use edit::Edit;
use error::{Error, Result};
use output::Output;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Cli::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error.report(),
    }
}

async fn run(cli: Cli) -> Result {
    let out = &Output::new(cli.json);
    let command = match cli.command {
        Command::Next(args) => return next::next(args, out),
        Command::Store(command) => command,
    };

    let url = cli.database.filter(|url| !url.trim().is_empty());
    let url =
        url.ok_or_else(|| Error::refused("no database: give --database, or set DATABASE_URL"))?;
    let builder = Store::builder().namespace(cli.namespace);
    let may_migrate = matches!(command, StoreCommand::Migrate);
    let store = &builder.migrate(may_migrate).open(url).await?;

    match command {
        StoreCommand::List(args) => read::list(store, args, out).await,
        StoreCommand::Show(args) => read::show(store, args, out).await,
        StoreCommand::Runs(args) => read::runs(store, args, out).await,
        StoreCommand::Summary => read::summary(store, out).await,
        StoreCommand::Add(args) => add::add(store, *args, out).await,
        StoreCommand::Enable(target) => edit::edit(store, Edit::Enable, target, out).await,
        StoreCommand::Disable(target) => edit::edit(store, Edit::Disable, target, out).await,
        StoreCommand::Retry(target) => edit::edit(store, Edit::Retry, target, out).await,
        StoreCommand::Remove { target, yes } => edit::remove(store, target, yes, out).await,
        StoreCommand::Run { name } => edit::run(store, &name, out).await,
        StoreCommand::Abort { name } => edit::abort(store, &name, out).await,
        StoreCommand::Limits(args) => limits::limits(store, args, out).await,
        StoreCommand::Migrate => out.result("ready", true, "The store is up to date."),
        StoreCommand::Ui(args) => ui::serve(store, args, out).await,
    }
}
