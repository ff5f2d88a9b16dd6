//! How a command fails, and the exit code for each way.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use tickwheel::store::StoreError;

use crate::output::printable;

pub const EXIT_CODES: &str = "\
Exit codes:
  0  Done
  1  The database failed or could not be reached, or another failure
  2  The arguments were refused
  3  There is no such job
  4  Nothing changed: the name is taken, or there is no such run
  5  The store is missing, or its version is not this command's";

pub type Result<T = ()> = std::result::Result<T, Error>;

pub struct Error {
    code: Code,
    message: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Code {
    /// Whoever reads the output has seen enough, as `head` has after its lines.
    OutputClosed = 0,
    Failed = 1,
    Refused = 2,
    NoSuchJob = 3,
    Unchanged = 4,
    WrongVersion = 5,
}

impl Error {
    fn new(code: Code, message: impl Display) -> Error {
        let message = message.to_string();
        Error { code, message }
    }

    pub fn failed(why: impl Display) -> Error {
        Error::new(Code::Failed, why)
    }

    pub fn refused(why: impl Display) -> Error {
        Error::new(Code::Refused, why)
    }

    pub fn no_such_job(name: &str) -> Error {
        Error::new(Code::NoSuchJob, format_args!("there is no job {name:?}"))
    }

    pub fn unchanged(why: impl Display) -> Error {
        Error::new(Code::Unchanged, why)
    }

    pub fn report(self) -> ExitCode {
        if self.code != Code::OutputClosed {
            // With nowhere to write to, the exit code still tells.
            let _ = writeln!(io::stderr(), "error: {}", printable(&self.message));
        }
        ExitCode::from(self.code as u8)
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Error {
        if error.is_not_set_up() {
            let advice = "if this is the right database, run `tickwheel migrate`";
            Error::new(Code::WrongVersion, format_args!("{error}; {advice}"))
        } else if error.is_newer_schema() {
            Error::new(Code::WrongVersion, error)
        } else if error.is_invalid() {
            Error::refused(error)
        } else {
            Error::failed(error)
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Error::new(Code::OutputClosed, error),
            _ => Error::failed(error),
        }
    }
}
