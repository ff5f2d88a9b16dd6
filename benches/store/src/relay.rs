//! A relay on loopback that makes PostgreSQL seem far away.

#[path = "../../../tests/store/support/delay.rs"]
mod delay;

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

use delay::pass_on;

/// Returns a URL that leads to the same database as `url`, with `round_trip` added.
pub async fn start(url: &str, round_trip: Duration) -> String {
    let (user, rest) = url.rsplit_once('@').unwrap();
    let (address, database) = rest.split_once('/').unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("{user}@{}/{database}", listener.local_addr().unwrap());
    let address = address.to_owned();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(&address).await.unwrap();
            client.set_nodelay(true).unwrap();
            server.set_nodelay(true).unwrap();
            let (client, server) = (client.into_split(), server.into_split());
            tokio::spawn(pass_on(client.0, server.1, round_trip / 2, || {}));
            tokio::spawn(pass_on(server.0, client.1, round_trip / 2, || {}));
        }
    });
    url
}
