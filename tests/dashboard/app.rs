//! An application with a store, a scheduler and a few jobs.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use axum::http::{Request, Response};
use tempfile::TempDir;
use tickwheel::dashboard::{Access, Dashboard, DashboardBuilder, Role};
use tickwheel::store::sqlx::SqlitePool;
use tickwheel::store::{Store, StoredJob, StoredStatus};
use tickwheel::{Run, Schedule, Scheduler};
use tokio::net::{TcpListener, TcpStream};

pub const DAY: Duration = Duration::from_secs(24 * 3600);

pub struct App {
    pub store: Store,
    pub pool: SqlitePool,
    pub scheduler: Scheduler,
    _folder: TempDir,
}

impl App {
    pub async fn new() -> App {
        let folder = TempDir::new().unwrap();
        let url = format!("sqlite://{}/jobs.db", folder.path().display());
        Store::open(&url).await.unwrap();
        let pool = SqlitePool::connect(&url).await.unwrap();
        App {
            store: Store::from_sqlite(pool.clone()).await.unwrap(),
            pool,
            scheduler: Scheduler::new(8),
            _folder: folder,
        }
    }

    /// `echo` returns its argument, `fail` fails with it at the first attempt, and `hang` never ends.
    pub async fn with_worker() -> App {
        let app = App::new().await;
        let fail = |text: String, run: Run| async move {
            match run.attempt() {
                1 => Err(text.into()),
                _ => Ok(()),
            }
        };
        let worker = (app.store.worker(&app.scheduler))
            .handler("echo", |text: Option<String>, _| async { Ok(text) })
            .handler("fail", fail)
            .handler("hang", |(): (), _| async {
                std::future::pending::<()>().await;
                Ok(())
            });
        worker.start().await.unwrap();
        app
    }

    pub fn builder(&self, access: Access) -> DashboardBuilder {
        let builder = Dashboard::builder(access).scheduler(&self.scheduler);
        builder.store(&self.store)
    }

    pub fn dashboard(&self, role: Role) -> Dashboard {
        self.builder(Access::everyone(role)).build()
    }

    pub async fn add(&self, jobs: impl IntoIterator<Item = StoredJob>) {
        self.store.upsert_many(jobs).await.unwrap();
    }

    pub async fn status(&self, name: &str) -> StoredStatus {
        self.store.get(name).await.unwrap().expect("the job exists")
    }
}

pub fn daily(name: &str) -> StoredJob {
    StoredJob::new(name, "echo", Schedule::every(DAY))
}

pub fn at_once(name: &str, handler: &str) -> StoredJob {
    StoredJob::new(name, handler, Schedule::after(Duration::ZERO))
}

pub async fn get(dashboard: &Dashboard, uri: &str) -> Response<String> {
    dashboard.handle(Request::get(uri).body(()).unwrap()).await
}

pub async fn post(dashboard: &Dashboard, uri: &str) -> Response<String> {
    dashboard.handle(Request::post(uri).body(()).unwrap()).await
}

pub async fn page(dashboard: &Dashboard, uri: &str) -> String {
    let response = get(dashboard, uri).await;
    assert_eq!(response.status(), 200, "{uri}: {}", response.body());
    response.into_body()
}

pub async fn serve(router: axum::Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, router).into_future());
    address
}

/// Sends one request over the network.
pub async fn send(address: SocketAddr, method: &str, uri: &str, body: String) -> Response<String> {
    let stream = hyper_util::rt::TokioIo::new(TcpStream::connect(address).await.unwrap());
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let request = Request::builder().method(method).uri(uri);
    let request = request.header("host", address.to_string()).body(body);
    let (head, body) = sender
        .send_request(request.unwrap())
        .await
        .unwrap()
        .into_parts();
    let body = axum::body::to_bytes(axum::body::Body::new(body), usize::MAX).await;
    Response::from_parts(head, String::from_utf8(body.unwrap().into()).unwrap())
}

#[track_caller]
pub fn until(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    let give_up = Instant::now() + Duration::from_secs(60);
    async move {
        while !condition().await {
            assert!(Instant::now() < give_up, "waited in vain at {caller}");
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
    }
}
