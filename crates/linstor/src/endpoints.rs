use std::{fmt, str::FromStr};

use url::Url;

/// The addresses of one LINSTOR controller, in the syntax of `LS_CONTROLLERS`: comma-separated,
/// with the scheme `http`, `https`, `linstor`, `linstor+ssl` or none, and LINSTOR's default ports.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoints(Vec<Url>);

/// Names the address by its position, because a mistyped one may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("controller address {position} {problem}")]
pub struct InvalidEndpoint {
    position: usize,
    problem: String,
}

impl Endpoints {
    /// At least one.
    pub fn urls(&self) -> &[Url] {
        &self.0
    }

    pub fn uses_tls(&self) -> bool {
        self.0.iter().any(|url| url.scheme() == "https")
    }
}

impl FromStr for Endpoints {
    type Err = InvalidEndpoint;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        (1..)
            .zip(list.split(','))
            .map(|(position, text)| parse(text.trim()).map_err(|problem| InvalidEndpoint { position, problem }))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

fn parse(text: &str) -> Result<Url, String> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
    let (scheme, default_port) = match scheme.to_ascii_lowercase().as_str() {
        "http" | "linstor" => ("http", 3370),
        "https" | "linstor+ssl" => ("https", 3371),
        _ => return Err("must have the scheme http, https, linstor or linstor+ssl".into()),
    };
    let malformed = |error| format!("is not a URL: {error}");
    // Under `http`, an explicit port 80 could not be told from no port.
    let written = Url::parse(&format!("linstor://{rest}")).map_err(malformed)?;
    if !written.username().is_empty() || written.password().is_some() {
        return Err("must not hold a user name or password".into());
    }
    if written.query().is_some() || written.fragment().is_some() {
        return Err("must not have a query or fragment".into());
    }
    let host = written.host_str().ok_or("has no host")?;
    let port = written.port().unwrap_or(default_port);
    Url::parse(&format!("{scheme}://{host}:{port}{}", written.path())).map_err(malformed)
}

impl fmt::Display for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let urls: Vec<_> = self.0.iter().map(|url| url.as_str().trim_end_matches('/')).collect();
        f.write_str(&urls.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_in_scheme_and_port() {
        for (written, meant) in [
            ("ctl", "http://ctl:3370"),
            ("ctl:99", "http://ctl:99"),
            ("http://ctl:80", "http://ctl"),
            ("linstor://[fd00::1]", "http://[fd00::1]:3370"),
            ("linstor+ssl://a, https://b/", "https://a:3371,https://b:3371"),
        ] {
            assert_eq!(written.parse::<Endpoints>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn refuses_without_repeating_the_text() {
        for written in ["", "a,,b", "ftp://a", "a:port", "http://me:hunter2@a", "a?hunter2"] {
            let error = written.parse::<Endpoints>().unwrap_err().to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
