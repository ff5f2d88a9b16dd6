//! Who may read, and who may act.

use std::fmt;

use http::header::{HOST, ORIGIN};
use http::request::Parts;

/// What the sender of a request may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Nothing. Each request gets `403 Forbidden`.
    None,
    /// Read every page.
    Viewer,
    /// Read every page, and pause, run, edit and remove jobs.
    Operator,
}

/// Gives each request its [`Role`]. The dashboard asks on every request, and remembers nothing.
pub struct Access(Box<dyn Fn(&Parts) -> Role + Send + Sync>);

impl Access {
    /// Decides by the request's headers, or by what the application's own middleware has put in
    /// its extensions.
    ///
    /// ```
    /// use tickwheel::dashboard::{Access, Role};
    ///
    /// #[derive(Clone)]
    /// struct User {
    ///     is_on_call: bool,
    /// }
    ///
    /// let access = Access::from_fn(|request| match request.extensions.get::<User>() {
    ///     Some(user) if user.is_on_call => Role::Operator,
    ///     Some(_) => Role::Viewer,
    ///     None => Role::None,
    /// });
    /// ```
    pub fn from_fn(role: impl Fn(&Parts) -> Role + Send + Sync + 'static) -> Access {
        Access(Box::new(role))
    }

    /// Makes an operator of whoever has the secret address, whose path ends in `token`, and lets
    /// nobody else in.
    ///
    /// The address shows in browsers' histories and proxies' logs, so this suits loopback and
    /// tunnels best.
    pub fn token(token: Token) -> Access {
        Access::from_fn(move |request| {
            let last = request.uri.path().trim_end_matches('/').rsplit('/').next();
            // Compared as numbers, so the time taken does not tell how many digits were right.
            match last.map(|digits| u128::from_str_radix(digits, 16)) {
                Some(Ok(given)) if given == token.0 => Role::Operator,
                _ => Role::None,
            }
        })
    }

    /// Gives `role` to every request. For a dashboard behind a layer or a proxy that has already
    /// refused strangers.
    pub fn everyone(role: Role) -> Access {
        Access::from_fn(move |_| role)
    }

    pub(super) fn role(&self, request: &Parts) -> Role {
        (self.0)(request)
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").finish_non_exhaustive()
    }
}

/// A secret for [`Access::token`]. It displays as 32 hexadecimal digits, and `Debug` hides it.
#[derive(Clone)]
pub struct Token(u128);

impl Token {
    /// A new token from the operating system's random numbers.
    ///
    /// # Panics
    ///
    /// If the system has none to give.
    pub fn random() -> Token {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("the operating system gives random numbers");
        Token(u128::from_le_bytes(bytes))
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Token").finish_non_exhaustive()
    }
}

/// Whether a browser sent the request for a page of another origin.
///
/// Browsers send `Sec-Fetch-Site` over HTTPS and to loopback, and `Origin` with every POST. A
/// request with neither is not a browser's, so it has not borrowed anyone's cookies.
pub(super) fn is_cross_origin(request: &Parts) -> bool {
    if let Some(site) = request.headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let Some(origin) = request.headers.get(ORIGIN) else {
        return false;
    };
    let origin = origin.to_str().ok().and_then(|url| url.split_once("://"));
    // HTTP/2 has the host in the URI.
    let host = (request.headers.get(HOST))
        .and_then(|host| host.to_str().ok())
        .or(request.uri.authority().map(|host| host.as_str()));
    !matches!((origin, host), (Some((_, from)), Some(to)) if from.eq_ignore_ascii_case(to))
}
