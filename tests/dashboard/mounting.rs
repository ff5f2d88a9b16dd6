//! The dashboard under any path, of axum or of hyper alone.

use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tickwheel::dashboard::Role;
use tokio::net::TcpListener;

use crate::app::{App, daily, send, serve};

#[tokio::test]
async fn links_and_redirects_keep_whatever_path_it_has() {
    let app = App::new().await;
    app.add([daily("a")]).await;
    let dashboard = app.dashboard(Role::Operator);
    let nested = axum::Router::new().nest_service("/admin/jobs", dashboard.clone());
    let axum = serve(nested).await;

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hyper = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let service = TowerToHyperService::new(dashboard.clone());
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });

    for (address, path) in [
        (axum, "/admin/jobs"),
        (axum, "/admin/jobs/"),
        (hyper, "/x/y"),
    ] {
        let page = send(
            address,
            "GET",
            &format!("{path}?page=job&name=a"),
            String::new(),
        )
        .await;
        assert_eq!(page.status(), 200);
        for attribute in [" href=\"", " src=\"", " action=\""] {
            let mut targets = page.body().split(attribute).skip(1).peekable();
            assert!(targets.peek().is_some());
            assert!(targets.all(|target| target.starts_with(['?', '#'])));
        }
        let action = format!("{path}?page=job&kind=stored&name=a&action=pause");
        let response = send(address, "POST", &action, String::new()).await;
        let next = "?page=job&kind=stored&name=a&done=pause&changed=1";
        assert_eq!(response.headers()["location"], next);
    }
}
