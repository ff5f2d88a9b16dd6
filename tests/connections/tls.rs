//! The server offers TLS, with a certificate that names only `localhost`.

use std::process::Command;

use tickwheel::store::{Store, StoreError};

use crate::setting;
use crate::support::*;

fn certificate(name: &str) -> String {
    format!("{}/{name}.pem", setting("TICKWHEEL_POSTGRES_CERTS"))
}

fn by_name(site: &Site) -> String {
    site.url.replace("127.0.0.1", "localhost")
}

/// Runs a job by way of `url`, and says whether all of the store's connections had TLS.
async fn is_encrypted(site: &Site, url: &str) -> Result<bool, StoreError> {
    let tag = format!("test_{:x}", fastrand::u64(..));
    let joint = if url.contains('?') { '&' } else { '?' };
    let store = Store::open(format!("{url}{joint}application_name={tag}")).await?;
    let worker = Probe::new().start(&store).await;
    let_workers_look(&store).await;
    let count = async |has_tls| {
        let ours = format!("application_name = '{tag}' AND ssl = {has_tls}");
        let from = "pg_stat_activity JOIN pg_stat_ssl USING (pid)";
        site.number(&format!("SELECT count(*) FROM {from} WHERE {ours}"))
            .await
    };
    let (with, without) = (count(true).await, count(false).await);
    worker.shutdown().await;
    assert!((with == 0) != (without == 0), "{with} and {without}");
    Ok(with > 0)
}

#[tokio::test]
#[ignore = "needs servers: run scripts/check-connections"]
async fn a_url_gets_tls_unless_it_says_otherwise() {
    let site = Site::postgres().await;
    let ca = certificate("ca");
    for (query, expected) in [
        (String::new(), true),
        ("?sslmode=allow".into(), true),
        (
            "?sslmode=require&connect_timeout=5&keepalives=1".into(),
            true,
        ),
        ("?ssl=true".into(), true),
        ("?sslmode=disable&ssl=true".into(), true),
        ("?sslmode=require&channel_binding=prefer".into(), true),
        (format!("?sslmode=require&sslrootcert={ca}"), true),
        (format!("?sslmode=verify-ca&sslrootcert={ca}"), true),
        (format!("?sslmode=verify-full&sslrootcert={ca}"), true),
        ("?sslmode=disable".into(), false),
    ] {
        let url = by_name(&site) + &query;
        assert_eq!(
            is_encrypted(&site, &url).await.unwrap(),
            expected,
            "{query}"
        );
    }
}

#[tokio::test]
#[ignore = "needs servers: run scripts/check-connections"]
async fn a_server_that_cannot_prove_itself_is_refused() {
    let site = Site::postgres().await;
    let (ca, other) = (certificate("ca"), certificate("other-ca"));
    let (named, numbered) = (by_name(&site), &site.url);
    for (url, reason) in [
        (
            format!("{named}?sslmode=require&sslrootcert={other}"),
            "UnknownIssuer",
        ),
        (
            format!("{named}?ssl=true&sslrootcert={other}"),
            "UnknownIssuer",
        ),
        (
            format!("{named}?sslmode=verify-full&sslrootcert={other}"),
            "UnknownIssuer",
        ),
        (format!("{named}?sslmode=verify-full"), "UnknownIssuer"),
        (format!("{named}?sslrootcert=system"), "UnknownIssuer"),
        (
            format!("{numbered}?sslmode=verify-full&sslrootcert={ca}"),
            "not valid for name",
        ),
        (
            format!("{numbered}?sslmode=verify-ca&sslrootcert={ca}"),
            "not valid for name",
        ),
    ] {
        let error = Store::open(&url).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{url}: {error}");
    }
    // The way to reach a server by an address that its certificate lacks.
    let url = format!("{named}?hostaddr=127.0.0.1&sslmode=verify-ca&sslrootcert={ca}");
    assert!(is_encrypted(&site, &url).await.unwrap());
}

#[tokio::test]
#[ignore = "needs servers: run scripts/check-connections"]
async fn a_server_without_tls_is_refused_by_a_url_that_asks_for_it() {
    let site = Site::postgres().await;
    let url = crate::poolers::by_way_of(&site, "TICKWHEEL_SESSION_POOLER");
    for query in ["ssl=true", "sslmode=require", "requiressl=1"] {
        let error = Store::open(format!("{url}?{query}")).await.unwrap_err();
        assert!(error.to_string().contains("not support TLS"), "{error}");
    }
}

/// The system's authorities come from the environment, so the test runs again as a child with ours.
#[tokio::test]
#[ignore = "needs servers: run scripts/check-connections"]
async fn sslrootcert_system_trusts_the_systems_authorities() {
    if std::env::var("SSL_CERT_FILE").ok() == Some(certificate("ca")) {
        let site = Site::postgres().await;
        let url = by_name(&site) + "?sslrootcert=system";
        assert!(is_encrypted(&site, &url).await.unwrap());
        return;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--ignored", "sslrootcert_system"]);
    let output = child.env("SSL_CERT_FILE", certificate("ca")).output();
    let output = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(output.contains("ok. 1 passed"), "{output}");
}
