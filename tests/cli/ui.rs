//! The dashboard behind `ui`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use crate::support::*;

/// A running `ui`, and the two parts of the address that it printed.
struct Ui {
    child: Child,
    host: String,
    token: String,
}

impl Ui {
    fn start(site: &Site) -> Ui {
        let mut command = site.command(&["ui"]);
        let child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (host, token) = Default::default();
        let mut ui = Ui { child, host, token };
        let mut url = String::new();
        BufReader::new(ui.child.stdout.take().unwrap())
            .read_line(&mut url)
            .unwrap();
        let address = url.trim().strip_prefix("http://").expect(&url);
        let (host, token) = address.split_once('/').unwrap();
        (ui.host, ui.token) = (host.to_owned(), token.to_owned());
        ui
    }

    fn request(&self, method: &str, path: &str) -> String {
        let mut stream = TcpStream::connect(&self.host).unwrap();
        let head = format!(
            "{method} /{path} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n\r\n",
            self.host
        );
        stream.write_all(head.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }
}

impl Drop for Ui {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

#[test]
fn only_the_printed_address_gets_in() {
    let site = Site::sqlite();
    site.ok(&["migrate"]);
    site.ok(&["add", "report", "make-report", "@hourly"]);
    let (ui, other) = (Ui::start(&site), Ui::start(&site));
    assert!(ui.host.starts_with("127.0.0.1:"), "{}", ui.host);

    let page = ui.request("GET", &ui.token);
    assert!(
        page.starts_with("HTTP/1.1 200") && page.contains("make-report"),
        "{page}"
    );
    for path in ["", &other.token, &ui.token[1..]] {
        for method in ["GET", "POST"] {
            let page = ui.request(method, path);
            assert!(
                page.starts_with("HTTP/1.1 403") && !page.contains("report"),
                "{page}"
            );
        }
    }

    let (_, port) = ui.host.split_once(':').unwrap();
    site.fails(&["ui", "--port", port], 1, "cannot listen");
}
