//! Web pages that show and steer jobs, for an application to mount under any path.
//!
//! ```
//! use tickwheel::Scheduler;
//! use tickwheel::dashboard::{Access, Dashboard, Token};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let scheduler = Scheduler::new(16);
//!
//! let token = Token::random();
//! println!("the dashboard is at /jobs/{token}");
//! let dashboard = Dashboard::builder(Access::token(token)).scheduler(&scheduler).build();
//! let app = axum::Router::new().nest_service("/jobs", dashboard);
//! # let _: axum::Router = app;
//! # }
//! ```
//!
//! [`Access`] says who may read and who may act. The pages load nothing from elsewhere, and work
//! without JavaScript, which only refreshes them and shows times in the viewer's zone.

// A request becomes a `Query`. `pages` answers it from each `Source`, which gives in-memory and
// stored jobs the one shape of `model`. Only the crate's public interface is used.
mod access;
mod chart;
mod format;
mod model;
mod pages;
mod query;
mod respond;
mod source;
mod timeline;

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Request, Response};

pub use access::{Access, Role, Token};

use crate::Scheduler;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
use crate::store::Store;
use source::Source;

/// The dashboard, as a tower [`Service`](tower_service::Service). Clones are cheap.
///
/// It answers at whatever path it is given: each link changes only the query string, so it needs
/// no prefix to be set, behind a proxy either.
#[derive(Clone)]
pub struct Dashboard(Arc<Shared>);

struct Shared {
    access: Access,
    title: String,
    sources: Vec<Box<dyn Source>>,
}

/// Chooses what a [`Dashboard`] shows.
#[derive(Debug)]
#[must_use = "a builder does nothing until `build`"]
pub struct DashboardBuilder {
    access: Access,
    title: String,
    scheduler: Option<Scheduler>,
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    store: Option<Store>,
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    shows_data: bool,
}

impl Dashboard {
    /// Begins a dashboard that lets in whom `access` says.
    pub fn builder(access: Access) -> DashboardBuilder {
        DashboardBuilder {
            access,
            title: "tickwheel".to_owned(),
            scheduler: None,
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            store: None,
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            shows_data: false,
        }
    }

    /// Answers one request, for a server that does not use tower. The body is never read.
    pub fn handle<B>(
        &self,
        request: Request<B>,
    ) -> impl Future<Output = Response<String>> + Send + use<B> {
        let (shared, (request, _body)) = (Arc::clone(&self.0), request.into_parts());
        async move { respond::respond(&shared, &request).await }
    }
}

impl DashboardBuilder {
    /// Shows this scheduler's in-memory jobs and groups.
    ///
    /// Their history starts at [`build`](Self::build), from when the dashboard listens to
    /// [`Scheduler::events`].
    pub fn scheduler(mut self, scheduler: &Scheduler) -> Self {
        self.scheduler = Some(scheduler.clone());
        self
    }

    /// Shows this store's jobs, groups and workers.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn store(mut self, store: &Store) -> Self {
        self.store = Some(store.clone());
        self
    }

    /// Whether everyone who may read sees the arguments, metadata and results of stored jobs.
    /// They are hidden by default. Names and errors are always shown.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn show_data(mut self, shows_data: bool) -> Self {
        self.shows_data = shows_data;
        self
    }

    /// The name at the top of each page, such as `billing (production)`.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.title = title.into();
        self
    }

    /// Makes the dashboard.
    ///
    /// # Panics
    ///
    /// If it has neither a scheduler nor a store, or has a scheduler and is called outside a Tokio
    /// runtime.
    #[track_caller]
    pub fn build(self) -> Dashboard {
        let mut sources = Vec::<Box<dyn Source>>::new();
        // The store comes first, so that an action on both changes nothing if the store refuses.
        #[cfg(any(feature = "sqlite", feature = "postgres"))]
        if let Some(store) = self.store {
            sources.push(Box::new(source::Stored::new(store, self.shows_data)));
        }
        if let Some(scheduler) = self.scheduler {
            let has_store = !sources.is_empty();
            sources.push(Box::new(source::Memory::new(scheduler, has_store)));
        }
        assert!(
            !sources.is_empty(),
            "a dashboard needs something to show; call `scheduler` or `store` before `build`"
        );
        Dashboard(Arc::new(Shared {
            access: self.access,
            title: self.title,
            sources,
        }))
    }
}

impl<B: 'static> tower_service::Service<Request<B>> for Dashboard {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<String>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.handle(request).map(Ok).boxed()
    }
}

#[cfg(all(doctest, feature = "sqlite"))]
#[doc = include_str!("../../docs/dashboard.md")]
struct Manual;

impl fmt::Debug for Dashboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dashboard")
            .field("title", &self.0.title)
            .finish_non_exhaustive()
    }
}
