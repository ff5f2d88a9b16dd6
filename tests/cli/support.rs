//! A database, and the real binary to run against it.

use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use tickwheel::store::Store;

pub struct Site {
    pub url: String,
    pub namespace: String,
    pub folder: TempDir,
}

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// The binary, with no database from whoever runs the tests.
pub fn tickwheel(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tickwheel"));
    command
        .env_remove("DATABASE_URL")
        .env_remove("TICKWHEEL_NAMESPACE");
    command.args(args);
    command
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let code = output.status.code().unwrap();
    Ran { code, out, err }
}

impl Site {
    pub fn sqlite() -> Site {
        let folder = TempDir::new().unwrap();
        Site {
            url: format!("sqlite://{}", folder.path().join("jobs.db").display()),
            namespace: "tickwheel".to_owned(),
            folder,
        }
    }

    pub fn postgres() -> Site {
        let url = std::env::var("TICKWHEEL_POSTGRES_URL");
        Site {
            url: url.expect("no server: run this under scripts/with-postgres"),
            namespace: format!("cli_{:x}", fastrand::u64(..)),
            ..Site::sqlite()
        }
    }

    pub async fn open(&self) -> Store {
        let builder = Store::builder().namespace(&self.namespace);
        builder.open(&self.url).await.unwrap()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = tickwheel(args);
        command
            .env("DATABASE_URL", &self.url)
            .env("TICKWHEEL_NAMESPACE", &self.namespace);
        command
    }

    /// What a command that succeeds prints.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        let ran = run(&mut self.command(args));
        assert_eq!(ran.code, 0, "{args:?}: {}", ran.err);
        ran.out
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[args, &["--json"]].concat())).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, args: &[&str], code: i32, reason: &str) {
        let ran = run(&mut self.command(args));
        assert_eq!((ran.code, &*ran.out), (code, ""), "{args:?}: {}", ran.err);
        assert!(ran.err.contains(reason), "{args:?}: {}", ran.err);
    }

    /// The names that `list` gives with these filters.
    #[track_caller]
    pub fn names(&self, filters: &[&str]) -> String {
        let jobs = self.json(&[&["list"], filters].concat());
        let names = jobs
            .as_array()
            .unwrap()
            .iter()
            .map(|job| job["name"].as_str().unwrap());
        Vec::from_iter(names).join(" ")
    }
}

/// The cells of each line, which two or more spaces keep apart.
pub fn cells(table: &str) -> Vec<Vec<&str>> {
    let rows = table.lines().map(|line| line.split("  ").map(str::trim));
    rows.map(|row| row.filter(|cell| !cell.is_empty()).collect())
        .collect()
}

pub async fn until(condition: impl AsyncFn() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let ended = tokio::time::timeout(Duration::from_secs(120), wait).await;
    ended.expect("the condition never held");
}

/// Makes a test on each database of each `async fn(Site)`.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::support::Site;

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                super::$test(Site::sqlite()).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs a server: run scripts/with-postgres"]
            async fn postgres() {
                super::$test(Site::postgres()).await;
            }
        }
    )*};
}
pub(crate) use on_both;
