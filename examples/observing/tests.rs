use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

async fn request(address: std::net::SocketAddr, head: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let request = format!("{head}\r\nhost: localhost\r\nconnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

#[tokio::test]
async fn a_job_continues_its_requests_trace_and_shows_in_the_metrics() {
    let store = Store::open("sqlite::memory:").await.unwrap();
    let (routes, worker) = start(&store, &Scheduler::new(4)).await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, routes).into_future());

    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    let head = format!("POST /signups/ada HTTP/1.1\r\ntraceparent: 00-{trace}-00f067aa0ba902b7-01");
    assert!(request(address, &head).await.starts_with("HTTP/1.1 202"));
    let record = store.finished("welcome/ada").await.unwrap().unwrap();
    assert_eq!(record.value, Some(trace.into()));

    let metrics = request(address, "GET /metrics HTTP/1.1").await;
    let line = r#"tickwheel_attempts_total{handler="welcome",outcome="succeeded"} 1"#;
    assert!(metrics.contains(line), "{metrics}");
    worker.shutdown().await;
}
