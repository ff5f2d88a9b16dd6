//! Headless Chromium, driven through `chromedriver`.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::process::{Child, Command, Stdio};

use futures::FutureExt;
use serde_json::{Value, json};
use tickwheel::dashboard::Dashboard;

use crate::app::{send, serve, until};

/// The key under which WebDriver names an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const TAB: &str = "\u{e004}";

pub struct Browser {
    driver: Child,
    address: SocketAddr,
    session: String,
    /// The address of the dashboard.
    base: String,
}

fn find_chromium() -> String {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let names = ["chromium", "chromium-browser", "google-chrome"];
    let mut places = std::env::split_paths(&path).flat_map(|dir| names.map(|name| dir.join(name)));
    let found = places.find(|place| place.is_file());
    found
        .expect("Chromium is not on PATH")
        .display()
        .to_string()
}

fn is_root() -> bool {
    let id = Command::new("id").arg("-u").output();
    id.is_ok_and(|id| id.stdout.trim_ascii() == b"0")
}

/// Serves the dashboard, and runs `test` with a browser whose user is in Tokyo. The test fails if
/// a page logs an error, such as a breach of its content security policy.
pub async fn with_browser(dashboard: Dashboard, test: impl AsyncFnOnce(&Browser)) {
    let site = serve(axum::Router::new().nest_service("/admin/jobs", dashboard)).await;
    let browser = Browser::start(format!("http://{site}/admin/jobs")).await;
    let result = AssertUnwindSafe(test(&browser)).catch_unwind().await;
    let errors = browser.take_errors().await;
    send(browser.address, "DELETE", &browser.session, String::new()).await;
    if let Err(panic) = result {
        std::panic::resume_unwind(panic);
    }
    assert_eq!(errors, json!([]));
}

impl Browser {
    async fn start(base: String) -> Browser {
        let mut driver = Command::new("chromedriver");
        let driver = driver
            .arg("--port=0")
            .env("TZ", "Asia/Tokyo")
            .stdout(Stdio::piped());
        let mut driver = driver.spawn().expect("chromedriver is not on PATH");
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines();
        let port = lines.find_map(|line| {
            let line = line.unwrap();
            line.split_once("successfully on port ")?
                .1
                .trim_end_matches('.')
                .parse()
                .ok()
        });
        let mut browser = Browser {
            driver,
            address: SocketAddr::from(([127, 0, 0, 1], port.expect("chromedriver did not start"))),
            session: "/session".to_owned(),
            base,
        };

        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1280,900",
        ];
        // Chromium refuses to start its sandbox as root.
        args.extend(is_root().then_some("--no-sandbox"));
        let wanted = json!({ "capabilities": { "alwaysMatch": {
            "goog:chromeOptions": { "binary": find_chromium(), "args": args },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        }}});
        let session = browser.call("", wanted).await;
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn try_call(&self, command: &str, body: Value) -> Result<Value, Value> {
        let uri = format!("{}/{command}", self.session);
        let response = send(
            self.address,
            "POST",
            uri.trim_end_matches('/'),
            body.to_string(),
        )
        .await;
        let value = serde_json::from_str::<Value>(response.body()).unwrap()["value"].take();
        if response.status().is_success() {
            Ok(value)
        } else {
            Err(value)
        }
    }

    async fn call(&self, command: &str, body: Value) -> Value {
        self.try_call(command, body).await.unwrap()
    }

    pub async fn take_errors(&self) -> Value {
        self.call("se/log", json!({ "type": "browser" })).await
    }

    /// Sends a command of Chromium's own protocol.
    pub async fn emulate(&self, command: &str, params: Value) {
        let body = json!({ "cmd": format!("Emulation.{command}"), "params": params });
        self.call("goog/cdp/execute", body).await;
    }

    pub async fn open(&self, query: &str) {
        self.call("url", json!({ "url": format!("{}{query}", self.base) }))
            .await;
    }

    /// The value of a JavaScript expression, or null while the next page is loading.
    pub async fn eval(&self, expression: &str) -> Value {
        let body = json!({ "script": format!("return {expression}"), "args": [] });
        self.try_call("execute/sync", body)
            .await
            .unwrap_or_default()
    }

    pub async fn text(&self, selector: &str) -> String {
        let text = format!("document.querySelector({selector:?})?.innerText");
        self.eval(&text)
            .await
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    /// Waits until the element shows `text`.
    pub async fn sees(&self, selector: &str, text: &str) {
        println!("waiting for {text:?} in {selector}");
        until(async || self.text(selector).await.contains(text)).await;
    }

    /// Clicks the link or button with this label. A refresh may replace it first, so it tries again.
    pub async fn click(&self, label: &str) {
        println!("clicking {label:?}");
        let path =
            format!("//*[self::a or self::button][normalize-space() = '{label}'][not(@disabled)]");
        until(async || {
            let found = self
                .try_call("element", json!({ "using": "xpath", "value": path }))
                .await;
            let Ok(found) = found else { return false };
            let click = format!("element/{}/click", found[ELEMENT].as_str().unwrap());
            self.try_call(&click, json!({})).await.is_ok()
        })
        .await;
    }

    /// Types into whatever has the focus.
    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| {
            ["keyDown", "keyUp"].map(|stroke| json!({ "type": stroke, "value": key }))
        });
        let keyboard = json!({ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) });
        self.call("actions", json!({ "actions": [keyboard] })).await;
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = self.driver.kill();
        _ = self.driver.wait();
    }
}
