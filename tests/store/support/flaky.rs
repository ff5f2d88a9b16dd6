//! A store whose database fails on request.
//!
//! On PostgreSQL a step is one write by the client, and a relay on loopback cuts the connection.
//! On SQLite a step is one commit, and hooks on the connection fail it or the call after it.

use std::sync::{Arc, Mutex};

use tickwheel::store::Store;

use super::Site;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The step fails, and has no effect.
    Before,
    /// The step has its effect, but is reported as failed.
    After,
    /// The step never arrives, and the connection stays open.
    #[cfg(feature = "postgres")]
    Hang,
}

#[derive(Clone, Default)]
pub struct Flaky(Arc<Mutex<Plan>>);

#[derive(Default)]
struct Plan {
    is_down: bool,
    /// How many steps succeed first.
    next: Option<(usize, Fault)>,
}

impl Flaky {
    pub async fn open(site: &Site) -> (Store, Flaky) {
        let flaky = Flaky::default();
        let store = match site.is_sqlite() {
            #[cfg(feature = "sqlite")]
            true => flaky.sqlite(site).await,
            #[cfg(feature = "postgres")]
            false => flaky.postgres(site).await,
            #[allow(unreachable_patterns)]
            _ => unreachable!("its feature is off"),
        };
        (store, flaky)
    }

    pub fn set_down(&self, is_down: bool) {
        self.0.lock().unwrap().is_down = is_down;
    }

    pub fn fail_step(&self, step: usize, fault: Fault) {
        self.0.lock().unwrap().next = Some((step, fault));
    }

    /// Calls off the planned fault. Returns whether it had already happened.
    pub fn disarm(&self) -> bool {
        self.0.lock().unwrap().next.take().is_none()
    }

    fn step(&self) -> Option<Fault> {
        let mut plan = self.0.lock().unwrap();
        match plan.next.take() {
            _ if plan.is_down => return Some(Fault::Before),
            Some((0, fault)) => return Some(fault),
            next => plan.next = next.map(|(steps, fault)| (steps - 1, fault)),
        }
        None
    }

    #[cfg(feature = "sqlite")]
    async fn sqlite(&self, site: &Site) -> Store {
        use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
        use tickwheel::store::sqlx::sqlite::{
            SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous,
        };

        site.open().await;
        let flaky = self.clone();
        let pool = SqlitePoolOptions::new().after_connect(move |connection, _| {
            let (flaky, interrupt) = (flaky.clone(), Arc::new(AtomicBool::new(false)));
            Box::pin(async move {
                let mut handle = connection.lock_handle().await?;
                let asked = Arc::clone(&interrupt);
                handle.set_progress_handler(1, move || !asked.swap(false, SeqCst));
                handle.set_commit_hook(move || {
                    let fault = flaky.step();
                    interrupt.store(fault == Some(Fault::After), SeqCst);
                    fault != Some(Fault::Before)
                });
                Ok(())
            })
        });
        let options: SqliteConnectOptions = site.url.parse().unwrap();
        let pool = pool.connect_with(options.synchronous(SqliteSynchronous::Normal));
        Store::from_sqlite(pool.await.unwrap()).await.unwrap()
    }

    #[cfg(feature = "postgres")]
    async fn postgres(&self, site: &Site) -> Store {
        let flaky = self.clone();
        let url = super::relay::listen(site, move |client, server| {
            flaky.clone().relay(client, server)
        });
        Store::open(url.await).await.unwrap()
    }

    #[cfg(feature = "postgres")]
    async fn relay(
        self,
        mut client: tokio::net::TcpStream,
        mut server: tokio::net::TcpStream,
    ) -> std::io::Result<()> {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};

        let (mut request, mut reply) = ([0; 16384], [0; 16384]);
        let mut fault = None;
        loop {
            tokio::select! {
                read = client.read(&mut request) => {
                    fault = fault.or_else(|| self.step());
                    if fault == Some(Fault::Hang) {
                        return std::future::pending().await;
                    }
                    match read? {
                        bytes @ 1.. if fault != Some(Fault::Before) => {
                            server.write_all(&request[..bytes]).await?;
                        }
                        _ => return Ok(()),
                    }
                }
                read = server.read(&mut reply) => match read? {
                    bytes @ 1.. if fault.is_none() => client.write_all(&reply[..bytes]).await?,
                    _ => return Ok(()),
                },
            }
        }
    }
}
