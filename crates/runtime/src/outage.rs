//! Why a server outside the cluster gave no answer, in words that stay the same from one attempt to the next.

use std::error::Error;
use std::{io, iter};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outage {
    /// It answered, with a certificate that is not to be trusted.
    Certificate(String),
    Unreachable(String),
}

impl Outage {
    pub fn of(error: &(dyn Error + 'static)) -> Self {
        let causes = iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
            // Its `source` would skip the error that it wraps.
            Some(error) => error.get_ref().map(|inner| inner as _),
            None => error.source(),
        });
        let root = causes.last().unwrap_or(error);
        match root.downcast_ref() {
            Some(rustls::Error::InvalidCertificate(flaw)) => Self::Certificate(describe(flaw)),
            _ => Self::Unreachable(root.to_string()),
        }
    }
}

/// rustls's own words for the dates include the current time.
fn describe(flaw: &rustls::CertificateError) -> String {
    use rustls::CertificateError::*;
    match flaw {
        Expired | ExpiredContext { .. } => "it has expired".into(),
        NotValidYet | NotValidYetContext { .. } => "it is not valid yet".into(),
        UnknownIssuer | BadSignature => "no trusted authority signed it".into(),
        other => other.to_string(),
    }
}
