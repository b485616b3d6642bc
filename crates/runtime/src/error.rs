//! Why a call to Kubernetes, or a look into a cache, gave no answer.

use kube::core::Status;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The API server answered, and said no.
    #[error("{} ({})", .0.message, .0.code)]
    Refused(Box<Status>),
    /// There was no usable answer, so a write may or may not have happened.
    #[error(transparent)]
    Unanswered(Box<kube::Error>),
    #[error("cannot build the request")]
    Request(#[from] kube::core::request::Error),
    #[error("cannot encode the request")]
    Encode(#[from] serde_json::Error),
    #[error("the watch on {0} objects is not up to date")]
    Stale(String),
}

impl Error {
    /// The HTTP status, if the API server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// A precondition failed: the object has changed, or is another one of the same name.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Unanswered(Box::new(other)),
        }
    }
}
