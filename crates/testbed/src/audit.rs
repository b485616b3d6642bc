//! Who asked the API server for what, from its audit log.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Cluster;

pub(crate) const LOG: &str = "audit.log";

/// The test bed's own clients. Nobody counts their requests, so they are not logged.
pub(crate) const ADMIN: &str = "admin";
pub(crate) const KUBELETS: &str = "kubelets";
pub(crate) const CONTROL_PLANE: &str = "control-plane";

pub(crate) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "users": [ADMIN, KUBELETS, CONTROL_PLANE, "system:apiserver"]},
            {"level": "Metadata"},
        ],
    })
}

/// One request to the API server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    pub group: String,
    /// As RBAC writes it: `nodes`, `pods/eviction`. Empty for discovery.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u16,
}

impl Request {
    /// Whether it tried to change something. Refused writes count; dry runs do not.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch") && !self.uri.contains("dryRun=")
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ({})", self.verb, self.uri, self.code)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    #[serde(rename = "auditID")]
    audit_id: String,
    verb: String,
    #[serde(rename = "requestURI")]
    request_uri: String,
    user: User,
    #[serde(default)]
    object_ref: ObjectRef,
    #[serde(default)]
    response_status: ResponseStatus,
}

#[derive(Deserialize)]
struct User {
    #[serde(default)]
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectRef {
    #[serde(rename = "apiGroup")]
    group: String,
    resource: String,
    subresource: Option<String>,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseStatus {
    code: u16,
}

/// The log as far as it has been read.
#[derive(Default)]
pub(crate) struct Trail {
    position: u64,
    /// A watch is logged twice, as it starts and as it ends.
    seen: HashSet<String>,
    by_user: HashMap<String, Vec<Request>>,
}

impl Trail {
    fn read_on(&mut self, log: &Path) -> Result<()> {
        let (mut log, mut line) = (BufReader::new(File::open(log)?), Vec::new());
        log.seek(SeekFrom::Start(self.position))?;
        // The last line may be half written.
        while log.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let event: Event = serde_json::from_slice(&line)?;
            self.position += line.len() as u64;
            line.clear();
            if self.seen.insert(event.audit_id) {
                let ObjectRef { group, resource, subresource, namespace, name } = event.object_ref;
                let resource = subresource.map_or(resource.clone(), |sub| format!("{resource}/{sub}"));
                let code = event.response_status.code;
                let request =
                    Request { verb: event.verb, group, resource, namespace, name, uri: event.request_uri, code };
                if let Some((_, account)) = event.user.username.rsplit_once(':') {
                    self.by_user.entry(account.into()).or_default().push(request.clone());
                }
                self.by_user.entry(event.user.username).or_default().push(request);
            }
        }
        Ok(())
    }
}

impl Cluster {
    /// Every request of `user` so far, in the order in which they were answered. A service account also goes by
    /// its name alone.
    pub fn requests(&self, user: &str) -> Result<Vec<Request>> {
        let mut trail = self.trail().lock();
        trail.read_on(&self.dir().join(LOG))?;
        Ok(trail.by_user.get(user).cloned().unwrap_or_default())
    }

    pub fn writes(&self, user: &str) -> Result<Vec<Request>> {
        Ok(self.requests(user)?.into_iter().filter(Request::is_write).collect())
    }
}
