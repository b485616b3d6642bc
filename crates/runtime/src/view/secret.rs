//! The Secrets of the operator's namespace, and who may have them used.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1 as core;
use secrecy::SecretString;
use serde::Deserialize;

use super::{Meta, Scope, View};

/// On a Secret: the namespaces, separated by commas, on whose behalf it may be used; `*` for all.
pub const ALLOWED_NAMESPACES: &str = "nodeyard.dev/allowed-namespaces";

/// Deliberately not `Debug`.
#[derive(Clone, Deserialize)]
pub struct Secret {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    #[serde(default)]
    data: BTreeMap<String, ByteString>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SecretError {
    #[error(
        "Secret {secret} may not be used for namespace {namespace}; add that to its annotation {ALLOWED_NAMESPACES}"
    )]
    NotGranted { secret: String, namespace: String },
    #[error("Secret {secret} has no key {key:?}")]
    KeyMissing { secret: String, key: String },
    #[error("key {key:?} of Secret {secret} is empty")]
    KeyEmpty { secret: String, key: String },
    #[error("key {key:?} of Secret {secret} is not text")]
    NotText { secret: String, key: String },
}

impl SecretError {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NotGranted { .. } => "SecretNotGranted",
            Self::KeyMissing { .. } => "SecretKeyMissing",
            Self::KeyEmpty { .. } => "SecretKeyEmpty",
            Self::NotText { .. } => "SecretKeyInvalid",
        }
    }
}

impl Secret {
    /// Whether the content may be used for an object in `namespace`. Cluster-scoped objects always may.
    pub fn check_granted(&self, namespace: Option<&str>) -> Result<(), SecretError> {
        let Some(namespace) = namespace.filter(|_| namespace != self.meta.namespace()) else { return Ok(()) };
        let allowed = self.meta.annotations.get(ALLOWED_NAMESPACES).unwrap_or_default();
        if allowed.split(',').map(str::trim).any(|entry| entry == "*" || entry == namespace) {
            return Ok(());
        }
        Err(SecretError::NotGranted { secret: self.meta.key().to_string(), namespace: namespace.into() })
    }

    /// The text under `key`, without the newline that editors and `echo` add. It checks no grant.
    pub fn text(&self, key: &str) -> Result<SecretString, SecretError> {
        let (secret, key) = (self.meta.key().to_string(), key.to_owned());
        match self.data.get(&key).map(|bytes| str::from_utf8(&bytes.0).map(str::trim_end)) {
            None => Err(SecretError::KeyMissing { secret, key }),
            Some(Err(_)) => Err(SecretError::NotText { secret, key }),
            Some(Ok("")) => Err(SecretError::KeyEmpty { secret, key }),
            Some(Ok(text)) => Ok(text.into()),
        }
    }
}

impl View for Secret {
    type Kind = core::Secret;

    const SCOPE: Scope = Scope::OperatorNamespace;
    // Helm keeps each release, up to a megabyte, in a Secret.
    const FIELD_SELECTOR: Option<&str> = Some("type!=helm.sh/release.v1");

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn another_namespace_needs_a_grant() {
        let granted = |allowed: &str, namespace| {
            let metadata = json!({"namespace": "own", "name": "s", "annotations": {ALLOWED_NAMESPACES: allowed}});
            serde_json::from_value::<Secret>(json!({"metadata": metadata})).unwrap().check_granted(namespace).is_ok()
        };
        assert!(granted("", None));
        assert!(granted("", Some("own")));
        assert!(granted("a, team", Some("team")));
        assert!(granted("*", Some("team")));
        assert!(!granted("", Some("team")));
        assert!(!granted("teams", Some("team")));
    }
}
