//! A relay on loopback in front of PostgreSQL, which can act out a silent failover or a slow link.

#![allow(dead_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::Site;
use super::delay::pass_on;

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

/// A relay that adds to each round trip, and counts them.
#[derive(Clone)]
pub struct SlowLink {
    /// The site, by way of the relay.
    pub site: Site,
    round_trips: Arc<AtomicUsize>,
}

impl SlowLink {
    pub async fn start(site: &Site, round_trip: Duration) -> SlowLink {
        let (round_trips, mut far) = (Arc::new(AtomicUsize::new(0)), site.clone());
        let count = Arc::clone(&round_trips);
        let url = listen(site, move |mut client, mut server| {
            let count = Arc::clone(&count);
            async move {
                let (client, server, has_asked) =
                    (client.split(), server.split(), AtomicBool::new(false));
                let ask = || has_asked.store(true, SeqCst);
                let answer = || _ = count.fetch_add(has_asked.swap(false, SeqCst).into(), SeqCst);
                tokio::select! {
                    end = pass_on(client.0, server.1, round_trip / 2, ask) => end,
                    end = pass_on(server.0, client.1, round_trip / 2, answer) => end,
                }
            }
        });
        far.url = url.await;
        SlowLink {
            site: far,
            round_trips,
        }
    }

    /// How many round trips all connections make while `work` lasts.
    pub async fn count(&self, work: impl Future<Output = ()>) -> usize {
        let before = self.round_trips.load(SeqCst);
        work.await;
        self.round_trips.load(SeqCst) - before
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
