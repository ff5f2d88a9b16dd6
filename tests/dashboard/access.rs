//! Who gets in, who may act, and what stays hidden.

use axum::http::Request;
use tickwheel::State;
use tickwheel::dashboard::{Access, Role, Token};

use crate::app::{App, at_once, daily, get, page, post, until};

const PAUSE: &str = "/?page=job&kind=stored&name=a&action=pause";

#[tokio::test]
async fn the_role_is_asked_for_at_each_request() {
    let app = App::new().await;
    app.add([daily("a")]).await;
    let access = Access::from_fn(|request| *request.extensions.get().unwrap_or(&Role::None));
    let dashboard = app.builder(access).build();
    let status = async |role: Role, method, uri| {
        let request = Request::builder().method(method).uri(uri).extension(role);
        dashboard.handle(request.body(()).unwrap()).await.status()
    };

    assert_eq!(status(Role::Viewer, "GET", "/?page=jobs").await, 200);
    for uri in ["/", "/?page=jobs", "/?asset=style", "/?page=nonsense"] {
        assert_eq!(status(Role::None, "GET", uri).await, 403);
    }
    let bulk = "/?page=jobs&action=remove";
    let group = "/?page=groups&kind=stored&name=g&action=pause";
    for role in [Role::None, Role::Viewer] {
        for uri in [PAUSE, bulk, group] {
            assert_eq!(status(role, "POST", uri).await, 403);
        }
    }
    for (method, expected) in [("GET", 200), ("HEAD", 200), ("PUT", 405), ("DELETE", 405)] {
        assert_eq!(status(Role::Operator, method, PAUSE).await, expected);
    }
    assert!(app.status("a").await.enabled);
    assert_eq!(app.store.groups(None, 1).await.unwrap(), []);

    assert_eq!(status(Role::Operator, "POST", PAUSE).await, 303);
    assert!(!app.status("a").await.enabled);
}

#[tokio::test]
async fn only_the_secret_address_lets_in() {
    let (app, token) = (App::new().await, Token::random());
    let dashboard = app.builder(Access::token(token.clone())).build();
    for path in [format!("/{token}"), format!("/under/{token}/?page=jobs")] {
        assert_eq!(get(&dashboard, &path).await.status(), 200);
    }
    let (other, part) = (Token::random(), &token.to_string()[..31]);
    for path in [
        "/".to_owned(),
        format!("/{other}"),
        format!("/{part}"),
        format!("/?{token}"),
    ] {
        assert_eq!(get(&dashboard, &path).await.status(), 403);
    }
    assert!(!format!("{token:?} {dashboard:?}").contains(part));
}

#[tokio::test]
async fn an_action_from_another_origin_is_refused() {
    let app = App::new().await;
    let dashboard = app.dashboard(Role::Operator);
    let cases = [
        ("sec-fetch-site", "cross-site", false),
        ("sec-fetch-site", "same-site", false),
        ("origin", "https://other.example", false),
        ("origin", "https://app.example:8443", false),
        ("origin", "null", false),
        ("sec-fetch-site", "same-origin", true),
        ("origin", "http://app.example", true),
    ];
    for (header, value, is_allowed) in cases {
        app.add([daily("a").enabled(true)]).await;
        let request = Request::post(PAUSE).header("host", "app.example");
        let response = dashboard
            .handle(request.header(header, value).body(()).unwrap())
            .await;
        assert_eq!(
            response.status(),
            if is_allowed { 303 } else { 403 },
            "{value}"
        );
        assert_eq!(app.status("a").await.enabled, !is_allowed, "{value}");
    }
}

#[tokio::test]
async fn data_is_hidden_unless_it_is_shown_on_purpose() {
    let app = App::with_worker().await;
    let readable = at_once("a", "echo")
        .args("secret-argument")
        .metadata("k", "secret-metadata");
    app.add([readable, at_once("b", "hang").args("secret-unreadable")])
        .await;
    until(async || app.status("a").await.state == State::Finished).await;
    until(async || {
        app.status("b")
            .await
            .problem
            .is_some_and(|it| it.contains("secret"))
    })
    .await;

    let (a, b) = ("/?page=job&name=a", "/?page=job&name=b");
    let hiding = app.dashboard(Role::Operator);
    for uri in ["/", "/?page=jobs", a, b] {
        assert!(!page(&hiding, uri).await.contains("secret"), "{uri}");
    }
    assert!(page(&hiding, b).await.contains("It cannot run"));

    let showing = app
        .builder(Access::everyone(Role::Viewer))
        .show_data(true)
        .build();
    let shown = page(&showing, a).await;
    assert_eq!(
        shown.matches("secret-argument").count(),
        2,
        "as the argument and as the result"
    );
    assert!(shown.contains("secret-metadata"));
    assert!(page(&showing, b).await.contains("secret-unreadable"));
}

#[tokio::test]
async fn a_mistyped_request_is_refused_and_changes_nothing() {
    let app = App::new().await;
    app.add([daily("a")]).await;
    let dashboard = app.dashboard(Role::Operator);
    let refused = [
        "/?page=jobs&action=remove&state=faild",
        "/?page=jobs&action=remove&hanlder=other",
        "/?page=jobs&action=remove&name=%00",
        "/?page=jobs&action=abort",
        "/?action=remove",
        "/?page=job&name=a&action=remove",
        "/?page=job&kind=stored&name=a&action=reschedule&schedule=61+*+*+*+*",
        "/?page=groups&kind=memory&action=pause",
        "/?page=groups&kind=stored&action=pause",
    ];
    let before = app.status("a").await;
    for uri in refused {
        assert_eq!(post(&dashboard, uri).await.status(), 400, "{uri}");
    }
    assert_eq!(app.status("a").await, before);
    assert_eq!(get(&dashboard, "/?page=job&name=none").await.status(), 404);
    // Chat programs and mail add such things to links.
    assert_eq!(
        get(&dashboard, "/?page=jobs&source=chat").await.status(),
        200
    );
}

#[tokio::test]
async fn every_response_has_the_strict_policy() {
    let app = App::new().await;
    let dashboard = app.dashboard(Role::Operator);
    for uri in ["/", "/?asset=script", "/?asset=icon", "/?page=nonsense"] {
        let response = get(&dashboard, uri).await;
        let policy = response.headers()["content-security-policy"]
            .to_str()
            .unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        assert!(policy.contains("frame-ancestors 'none'"));
    }
}
