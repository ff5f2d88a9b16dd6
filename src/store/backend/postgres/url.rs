//! Reading a PostgreSQL URL, so that it gives no less protection than libpq would.
//!
//! sqlx ignores the parameters that it does not know, and logs them with their values. So it gets
//! only those that it reads as libpq does.

use std::path::Path;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use crate::store::error::{Result, StoreError};

/// The parameters that are left to sqlx.
const PASSED_ON: &str = "application_name dbname host hostaddr options password port ssl-cert \
    ssl-key sslcert sslkey statement-cache-capacity user";

/// Parameters of libpq that sqlx lacks, and whose loss takes no protection away.
const HARMLESS: &str = "client_encoding connect_timeout fallback_application_name gssdelegation \
    gsslib keepalives keepalives_count keepalives_idle keepalives_interval krbsrvname \
    load_balance_hosts sslcompression sslnegotiation sslpassword sslsni tcp_user_timeout";

/// Protection that sqlx cannot give: its parameter, its variable in the environment, and the
/// values that do not insist on it.
const UNAVAILABLE: [(&str, &str, &str); 9] = [
    ("channel_binding", "PGCHANNELBINDING", "disable prefer"),
    ("gssencmode", "PGGSSENCMODE", "disable prefer"),
    ("require_auth", "PGREQUIREAUTH", ""),
    ("requirepeer", "PGREQUIREPEER", ""),
    // A service's file may ask for anything.
    ("service", "PGSERVICE", ""),
    (
        "ssl_min_protocol_version",
        "PGSSLMINPROTOCOLVERSION",
        "TLSv1 TLSv1.1 TLSv1.2",
    ),
    ("sslcertmode", "PGSSLCERTMODE", "allow"),
    ("sslcrl", "PGSSLCRL", ""),
    ("sslcrldir", "PGSSLCRLDIR", ""),
];

/// An unknown parameter with one of these in its name or value may be meant to ask for protection.
const SUSPICIOUS: &str = "ssl sll sls tls tsl cert crypt secur verif requir bind gss auth";

fn has_word(words: &str, word: &str) -> bool {
    words.split(' ').any(|listed| listed == word)
}

fn wrong(why: impl std::fmt::Display) -> StoreError {
    StoreError::invalid(format!("the PostgreSQL URL is wrong: {why}"))
}

/// `location` is the URL after `postgres:`. `env` reads the environment, which has the defaults.
pub(super) fn parse(
    location: &str,
    env: impl Fn(&str) -> Option<String>,
) -> Result<PgConnectOptions> {
    let env = |name: &str| env(name).filter(|value| !value.is_empty());
    let mut url = parse_syntax(location)?;
    let pairs = Vec::from_iter(url.query_pairs().into_owned());
    url.set_query(None);
    let mut tls = Tls {
        mode: env("PGSSLMODE"),
        root: env("PGSSLROOTCERT"),
        is_required: false,
    };
    for (key, value) in &pairs {
        if key != "password" && value.to_ascii_lowercase().contains("sslmode=") {
            return Err(wrong("parameters must be joined with `&`"));
        }
        match key.as_str() {
            "sslmode" | "ssl-mode" => tls.mode = Some(value.clone()),
            "sslrootcert" | "ssl-root-cert" | "ssl-ca" => tls.root = Some(value.clone()),
            "ssl" | "requiressl" => match value.to_ascii_lowercase().as_str() {
                "true" | "1" | "require" => tls.is_required = true,
                "false" | "0" => {}
                _ => return Err(wrong(format!("`{key}` must be `true` or `false`"))),
            },
            _ if is_passed_on(key) => drop(url.query_pairs_mut().append_pair(key, value)),
            _ if has_word(HARMLESS, key) || UNAVAILABLE.iter().any(|it| it.0 == key) => {}
            _ => check_unknown(key, value)?,
        }
    }
    for (key, variable, acceptable) in UNAVAILABLE {
        let given = pairs.iter().rfind(|pair| pair.0 == key);
        let (source, value) =
            given.map_or((variable, env(variable)), |it| (key, Some(it.1.clone())));
        if value.is_some_and(|value| !value.is_empty() && !has_word(acceptable, &value)) {
            return Err(StoreError::invalid(format!(
                "`{source}` asks for protection that the job store cannot give; \
                 to make sure of the server, use `sslmode=verify-full` instead"
            )));
        }
    }
    let default_root = env("HOME").map(|home| format!("{home}/.postgresql/root.crt"));
    tls.root = (tls.root.filter(|root| !root.is_empty()))
        .or(default_root.filter(|file| Path::new(file).exists()));
    // PgBouncer refuses a client that sets this, and the store reads no floats.
    let options = PgConnectOptions::from_url(&url).map_err(wrong)?;
    tls.apply(options.extra_float_digits(None))
}

fn is_passed_on(key: &str) -> bool {
    has_word(PASSED_ON, key) || key.starts_with("options[")
}

/// Refuses a URL in which part of the password would be read as something that errors quote.
fn parse_syntax(location: &str) -> Result<Url> {
    const ADVICE: &str = "in a password, write `/` as %2F, `?` as %3F, `#` as %23 and `@` as %40";
    let garbled = |why: &dyn std::fmt::Display| wrong(format!("{why}; {ADVICE}"));
    if !location.starts_with("//") {
        return Err(wrong("it must start with `postgres://`"));
    }
    let url = Url::parse(&format!("postgres:{location}")).map_err(|error| garbled(&error))?;
    let has_stray_at = url.path().contains('@')
        || (url.query_pairs())
            .any(|(key, value)| !is_passed_on(&key) && (key.contains('@') || value.contains('@')));
    if has_stray_at {
        Err(garbled(&"it has an `@` after the host"))
    } else if url.fragment().is_some() {
        Err(garbled(&"it has a `#`"))
    } else if url.path().contains('=') {
        Err(wrong("its parameters must follow a `?`"))
    } else {
        Ok(url)
    }
}

fn check_unknown(key: &str, value: &str) -> Result<()> {
    let pair = format!("{key}={value}").to_ascii_lowercase();
    if SUSPICIOUS.split(' ').any(|piece| pair.contains(piece)) {
        return Err(wrong(format!(
            "{key:?} is no known parameter, and may be meant to ask for protection; \
             TLS is set with `sslmode`, `sslrootcert`, `sslcert` and `sslkey`"
        )));
    }
    tracing::warn!(key, "ignoring an unknown parameter in the PostgreSQL URL");
    Ok(())
}

/// What the URL and the environment say about TLS.
struct Tls {
    mode: Option<String>,
    root: Option<String>,
    /// From `ssl=true`.
    is_required: bool,
}

impl Tls {
    fn apply(self, options: PgConnectOptions) -> Result<PgConnectOptions> {
        use PgSslMode::{Allow, Disable, Prefer, Require, VerifyCa, VerifyFull};

        let modes = "`sslmode` must be disable, allow, prefer, require, verify-ca or verify-full";
        let mode = self.mode.map(|mode| mode.parse().map_err(|_| wrong(modes)));
        let mode = match mode.transpose()? {
            None | Some(Disable | Allow | Prefer) if self.is_required => Some(Require),
            mode => mode,
        };
        let mode = match (mode, self.root.as_deref()) {
            (None | Some(VerifyFull), Some("system")) => VerifyFull,
            (_, Some("system")) => {
                return Err(wrong("`sslrootcert=system` needs `sslmode=verify-full`"));
            }
            (Some(VerifyCa), None) => return Err(wrong("`verify-ca` needs `sslrootcert`")),
            // libpq would trust the given authority alone. sqlx always adds the system's, which
            // sign for anyone who has a domain, so the server's name has to be checked as well.
            (Some(Require | VerifyCa), Some(_)) => VerifyFull,
            // For `allow`, sqlx would not use TLS even where the server insists.
            (None | Some(Allow), _) => Prefer,
            (Some(mode), _) => mode,
        };
        Ok(match self.root.filter(|root| root != "system") {
            Some(file) if matches!(mode, VerifyFull) && !is_certificate(&file) => {
                return Err(wrong(format!("`sslrootcert` names no file: {file:?}")));
            }
            Some(root) if root.starts_with(PEM) => options.ssl_root_cert_from_pem(root.into()),
            Some(file) => options.ssl_root_cert(file),
            None => options.ssl_root_cert_from_pem(Vec::new()),
        }
        .ssl_mode(mode))
    }
}

/// sqlx lets `PGSSLROOTCERT` hold the certificate itself.
const PEM: &str = "-----BEGIN";

fn is_certificate(root: &str) -> bool {
    root.starts_with(PEM) || Path::new(root).exists()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode(query: &str, variables: &[(&str, &str)]) -> std::result::Result<String, String> {
        let env = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        match parse(&format!("//me@localhost/app{query}"), env) {
            Ok(options) => Ok(format!("{:?}", options.get_ssl_mode())),
            Err(error) => Err(error.to_string()),
        }
    }

    #[test]
    fn the_environment_has_the_defaults_and_the_url_overrules_it() {
        let require = [("PGSSLMODE", "require")];
        assert_eq!(mode("", &[]).unwrap(), "Prefer");
        assert_eq!(mode("", &require).unwrap(), "Require");
        assert_eq!(mode("?sslmode=disable", &require).unwrap(), "Disable");
        assert_eq!(
            mode("", &[("PGSSLROOTCERT", "system")]).unwrap(),
            "VerifyFull"
        );
        assert!(mode("", &[("PGSSLMODE", "verify_full")]).is_err());

        let binding = [("PGCHANNELBINDING", "require")];
        assert!(mode("", &binding).unwrap_err().contains("PGCHANNELBINDING"));
        assert!(mode("?channel_binding=prefer", &binding).is_ok());
    }

    #[test]
    fn a_root_certificate_in_the_home_folder_is_checked() {
        let home = tempfile::tempdir().unwrap();
        let variables = [("HOME", home.path().to_str().unwrap())];
        assert_eq!(mode("?ssl=true", &variables).unwrap(), "Require");
        std::fs::create_dir(home.path().join(".postgresql")).unwrap();
        std::fs::write(home.path().join(".postgresql/root.crt"), "").unwrap();
        assert_eq!(mode("?ssl=true", &variables).unwrap(), "VerifyFull");
    }

    #[test]
    fn the_parameters_of_hosts_and_other_tools_are_accepted() {
        for query in [
            "?connect_timeout=10&keepalives=1&target_session_attrs=read-write",
            "?pgbouncer=true&connection_limit=1&schema=public",
            "?options=endpoint%3Dquiet-lake&application_name=auth@2",
            "?password=sslmode=a@b&",
            "?ssl=false&sslcompression=0&gssencmode=disable",
        ] {
            assert_eq!(mode(query, &[]).as_deref(), Ok("Prefer"), "{query}");
        }
    }
}
