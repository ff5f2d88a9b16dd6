//! `ui`: the dashboard, for whoever ran the command.

use std::net::Ipv4Addr;

use clap::Args;
use tickwheel::dashboard::{Access, Dashboard, Token};
use tickwheel::store::Store;
use tokio::net::TcpListener;

use crate::error::{Error, Result};
use crate::output::Output;

#[derive(Args)]
pub struct UiArgs {
    /// The port on 127.0.0.1; any free one if left out
    #[arg(long)]
    port: Option<u16>,
    /// Also show arguments, metadata and results, which may be private
    #[arg(long)]
    show_data: bool,
}

/// Other users of this machine can reach loopback too, so the address holds a secret.
pub async fn serve(store: &Store, args: UiArgs, out: &Output) -> Result {
    let port = args.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener
        .map_err(|why| Error::failed(format_args!("cannot listen on port {port}: {why}")))?;

    let token = Token::random();
    let url = format!("http://{}/{token}", listener.local_addr()?);
    let dashboard = Dashboard::builder(Access::token(token)).store(store);
    let dashboard = dashboard.show_data(args.show_data).build();

    out.result("url", url.as_str(), &url)?;
    out.note("Whoever has this address can change jobs. Press Ctrl-C to stop.")?;
    Ok(axum::serve(listener, axum::Router::new().fallback_service(dashboard)).await?)
}
