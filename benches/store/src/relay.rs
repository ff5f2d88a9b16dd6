//! A relay on loopback that makes PostgreSQL seem far away.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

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
            tokio::spawn(pass_on(client.0, server.1, round_trip / 2));
            tokio::spawn(pass_on(server.0, client.1, round_trip / 2));
        }
    });
    url
}

/// Delays each chunk by itself, as a long wire does, so that the bandwidth stays as it is.
async fn pass_on(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    delay: Duration,
) -> io::Result<()> {
    let (sender, mut in_flight) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from.read(&mut buffer).await? {
            let _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
        Ok(())
    };
    let write = async {
        while let Some((arrival, chunk)) = in_flight.recv().await {
            sleep_until(arrival).await;
            to.write_all(&chunk).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}
