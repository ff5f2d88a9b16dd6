//! Drives the service over HTTP, through two lives that each end with a real SIGTERM, and follows
//! its trials on paused time.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{self, Command};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tickwheel::jiff::Timestamp;
use tickwheel::{Outcome, Scheduler};
use tokio::net::TcpListener;

struct Client(SocketAddr);

impl Client {
    fn request(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let (mut stream, body) = (TcpStream::connect(self.0).unwrap(), body.to_string());
        let request = format!(
            "{method} {path} HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        (status, serde_json::from_str(body).unwrap_or_default())
    }

    fn post(&self, path: &str) -> (u16, Value) {
        self.request("POST", path, &Value::Null)
    }

    fn remind(&self, name: &str, at: Timestamp) -> u16 {
        self.request(
            "POST",
            "/reminders",
            &json!({"name": name, "at": at, "text": "Tea!"}),
        )
        .0
    }

    /// Waits until the part of the reply that `pointer` names is `expected`.
    fn wait_for(&self, path: &str, pointer: &str, expected: impl Into<Value>) {
        let (began, expected) = (Instant::now(), expected.into());
        while let (_, reply) = self.request("GET", path, &Value::Null)
            && reply.pointer(pointer) != Some(&expected)
        {
            assert!(began.elapsed() < Duration::from_secs(30), "{path}: {reply}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

async fn one_life(database: &str, time_to_pay: Duration, test: fn(&Client)) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client(listener.local_addr().unwrap());
    let drive = async {
        tokio::task::spawn_blocking(move || test(&client))
            .await
            .unwrap();
        let kill = format!("kill -TERM {}", process::id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    };
    let (served, ()) = tokio::join!(super::serve(listener, database, time_to_pay), drive);
    served.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_service_works_and_keeps_its_reminders() {
    let folder = tempfile::tempdir().unwrap();
    let database = format!("sqlite://{}", folder.path().join("service.db").display());

    one_life(&database, Duration::from_secs(3600), |client| {
        assert_eq!([client.post("/orders").1, client.post("/orders").1], [0, 1]);
        let payments = [0, 0, 7].map(|id| client.post(&format!("/orders/{id}/pay")).0);
        assert_eq!(payments, [200, 409, 404]);
        client.wait_for("/orders/0", "", "paid");
        client.wait_for("/orders/1", "", "open");

        assert_eq!(client.post("/jobs/report/pause").1["state"], "paused");
        assert_eq!(client.post("/jobs/report/run").1["runs"], 0);
        assert_eq!(client.post("/jobs/report/resume").0, 200);
        client.wait_for("/jobs", "/0/runs", 1);
        client.wait_for("/stats", "/succeeded", 1);
        assert_eq!(client.post("/jobs/other/run").0, 404);

        assert_eq!(client.remind("\0", Timestamp::now()), 400);
        assert_eq!(
            client.remind("later", Timestamp::now() + Duration::from_secs(3600)),
            200
        );
        let signups = [(); 2].map(|()| client.post("/trials/ada@example.com").0);
        assert_eq!(signups, [200, 409]);
        assert_eq!(client.post("/trials/ada@example.com/subscribe").0, 200);
        assert_eq!(client.post("/trials/bob@example.com/subscribe").0, 404);

        assert_eq!(client.remind("now", Timestamp::now()), 200);
        client.wait_for("/reminders/now/runs", "/0/value", "Tea!");
    })
    .await;

    one_life(&database, Duration::from_millis(20), |client| {
        assert_eq!(client.post("/orders").1, 0);
        client.wait_for("/orders/0", "", "expired");
        assert_eq!(client.post("/orders/0/pay").0, 409);

        client.wait_for("/reminders", "/0/state", "idle");
        client.wait_for("/reminders", "/1/state", "finished");
    })
    .await;
}

/// Keeps paused time still until `queries` has ended. The store does that for its own calls, but
/// Tokio would leap ahead while the service's own queries wait.
async fn frozen<T>(queries: impl Future<Output = T>) -> T {
    let (_release, released) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || released.recv());
    queries.await
}

#[tokio::test(start_paused = true)]
async fn only_a_user_who_has_not_subscribed_is_reminded_after_14_days() {
    const DAY: Duration = Duration::from_secs(24 * 3600);
    let folder = tempfile::tempdir().unwrap();
    let database = format!("sqlite://{}", folder.path().join("service.db").display());
    let scheduler = Scheduler::new(4);
    let started = frozen(super::start_stored_jobs(&database, &scheduler)).await;
    let (trials, worker) = started.unwrap();
    let mails = async |job: &str| {
        scheduler.idle().await;
        let attempts = trials.store.runs(job, 9).await.unwrap();
        assert!(attempts.iter().all(|it| it.outcome == Outcome::Succeeded));
        attempts.len()
    };

    for email in ["ada", "bob"] {
        assert!(frozen(trials.sign_up(email)).await.unwrap());
    }
    assert_eq!(
        [mails("welcome/ada").await, mails("welcome/bob").await],
        [1, 1]
    );

    tokio::time::sleep(13 * DAY).await;
    assert!(frozen(trials.subscribe("bob")).await.unwrap());
    // A second signup rolls back, and so does not put the reminder off.
    assert!(!frozen(trials.sign_up("ada")).await.unwrap());
    assert_eq!(mails("trial/ada").await, 0);

    tokio::time::sleep(DAY).await;
    assert_eq!([mails("trial/ada").await, mails("trial/bob").await], [1, 0]);
    assert_eq!(mails("digest").await, 2);
    worker.shutdown().await;
}
