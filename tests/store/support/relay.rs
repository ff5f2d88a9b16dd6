//! A relay on loopback in front of PostgreSQL, which can act out a silent failover.

#![allow(dead_code)]

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::Site;

pub struct Relay {
    /// The site's URL, by way of the relay.
    pub url: String,
    silence: watch::Sender<()>,
}

impl Relay {
    pub async fn start(site: &Site) -> Relay {
        let silence = watch::Sender::new(());
        let sender = silence.clone();
        let url = listen(site, move |mut client, mut server| {
            let mut silenced = sender.subscribe();
            async move {
                tokio::select! {
                    biased;
                    // Both sockets stay open, so neither end learns that the other is gone.
                    _ = silenced.changed() => std::future::pending().await,
                    copied = copy_bidirectional(&mut client, &mut server) => copied.map(drop),
                }
            }
        });
        let url = url.await;
        Relay { url, silence }
    }

    /// Makes the connections that are open now pass nothing more. New ones work.
    pub fn silence(&self) {
        self.silence.send_replace(());
    }
}

/// Gives `serve` each client, with a new connection to the site's server. Returns the clients' URL.
pub(super) async fn listen<F>(
    site: &Site,
    serve: impl Fn(TcpStream, TcpStream) -> F + Send + 'static,
) -> String
where
    F: Future<Output = std::io::Result<()>> + Send + 'static,
{
    let (user, rest) = site.url.rsplit_once('@').unwrap();
    let (address, database) = rest.split_once('/').unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("{user}@{}/{database}", listener.local_addr().unwrap());
    let address = address.to_owned();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            // The server may be restarting.
            let Ok(server) = TcpStream::connect(&address).await else {
                continue;
            };
            for socket in [&client, &server] {
                socket.set_nodelay(true).unwrap();
            }
            tokio::spawn(serve(client, server));
        }
    });
    url
}
