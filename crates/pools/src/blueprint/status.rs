//! From what Harvester has to a blueprint's status.

use jiff::Timestamp;
use nodeyard_api::condition::{ConditionStatus, Finding, READY, STALLED};
use nodeyard_api::harvester::{HarvesterBlueprint, HarvesterBlueprintStatus, Reference};
use nodeyard_api::pool::BlueprintReference;

use crate::fault::Fault;
use crate::harvester::{Found, Harvester, Image, Object, Survey};

const CONNECTED: &str = "Connected";
const PARTS: [&str; 3] = ["NamespaceReady", "ImageReady", "NetworkReady"];

/// Every user of Harvester may read its Secrets, and a VM's cloud-init Secret holds the token to join the cluster.
const PUBLIC_NAMESPACE: &str = "harvester-public";
const NETWORK_READY: &str = "network.harvesterhci.io/ready";

/// What is well with a thing, or what is wrong.
type Verdict = Result<String, Fault>;

pub fn status(
    blueprint: &HarvesterBlueprint,
    survey: Result<Survey, Fault>,
    now: Timestamp,
) -> HarvesterBlueprintStatus {
    let verdicts = match survey {
        Ok(survey) => judge(&survey).into(),
        Err(fault) => vec![Err(fault)],
    };
    let faults = || verdicts.iter().filter_map(|verdict| verdict.as_ref().err());

    let ready = match faults().next() {
        None => Finding::new(READY, true, "Verified", "the namespace, image and network are usable"),
        Some(first) => {
            let messages: Vec<_> = faults().map(|fault| fault.message.as_str()).collect();
            Finding::new(READY, false, first.reason, messages.join("; "))
        }
    };
    let parts = [CONNECTED].into_iter().chain(PARTS).enumerate().map(|(index, kind)| match verdicts.get(index) {
        Some(Ok(message)) => Finding::new(kind, true, "Verified", message),
        Some(Err(fault)) => Finding::new(kind, false, fault.reason, &fault.message),
        None => Finding::new(kind, ConditionStatus::Unknown, "NotChecked", "Harvester could not be asked"),
    });
    let stalled = faults().find(|fault| fault.needs_person);
    let stalled = stalled.map(|fault| Finding::new(STALLED, true, fault.reason, &fault.message));

    let generation = blueprint.metadata.generation;
    let before = blueprint.status.clone().unwrap_or_default();
    HarvesterBlueprintStatus {
        ready: Some(faults().next().is_none()),
        conditions: before.conditions.updated([ready].into_iter().chain(parts).chain(stalled), generation, now),
        observed_generation: generation,
    }
}

/// Why a pool may not go by the blueprint that it names.
pub fn unusable(
    BlueprintReference { namespace, name }: &BlueprintReference,
    blueprint: Option<&HarvesterBlueprint>,
) -> Option<Fault> {
    let Some(HarvesterBlueprint { metadata, status, .. }) = blueprint else {
        return Some(Fault::new("BlueprintNotFound", format!("there is no HarvesterBlueprint {namespace}/{name}")));
    };
    let ready = status.as_ref().and_then(|status| status.conditions.get(READY));
    let cause = match ready.filter(|ready| ready.observed_generation == metadata.generation) {
        Some(ready) if ready.status == ConditionStatus::True => return None,
        Some(ready) => ready.message.as_str(),
        None => "it has yet to be checked",
    };
    Some(Fault::passing("BlueprintNotReady", format!("HarvesterBlueprint {namespace}/{name} is not ready: {cause}")))
}

/// The image, if all that the blueprint names is usable.
pub fn usable_image(survey: Survey) -> Result<Image, Fault> {
    judge(&survey).into_iter().try_for_each(|verdict| verdict.map(drop))?;
    match survey.image {
        Found::Is(image) => Ok(image),
        Found::Missing | Found::Forbidden => Err(no_image(&survey.target.image)),
    }
}

fn judge(
    Survey { target, harvester: Harvester { server, secret, .. }, image, network, namespace }: &Survey,
) -> [Verdict; 4] {
    [
        Ok(format!("{server} answers to the credential in Secret {secret}")),
        judge_namespace(&target.namespace, namespace),
        judge_image(&target.image, image),
        judge_network(&target.network, network),
    ]
}

fn no_image(wanted: &Reference) -> Fault {
    Fault::new("ImageNotFound", format!("Harvester has no image {wanted}"))
}

fn denied(what: String) -> Fault {
    Fault::new("PermissionDenied", format!("the credential may not {what}"))
}

fn judge_namespace(name: &str, found: &Found<Option<Object>>) -> Verdict {
    match found {
        _ if name == PUBLIC_NAMESPACE => {
            let message = format!("every user of Harvester can read the Secrets in {name}; choose another vmNamespace");
            Err(Fault::new("NamespacePublic", message))
        }
        Found::Missing => Err(Fault::new("NamespaceNotFound", format!("Harvester has no namespace {name}"))),
        Found::Forbidden => Err(denied(format!("get namespace {name} or list its virtualmachines; it may not exist"))),
        Found::Is(Some(namespace)) if namespace.metadata.is_deleting() => {
            Err(Fault::new("NamespaceNotFound", format!("namespace {name} is being deleted")))
        }
        Found::Is(_) => Ok(format!("namespace {name} exists")),
    }
}

fn judge_image(wanted: &Reference, found: &Found<Image>) -> Verdict {
    let Image { metadata, status, .. } = match found {
        Found::Is(image) => image,
        Found::Missing => return Err(no_image(wanted)),
        Found::Forbidden => return Err(denied(format!("get and list virtualmachineimages in {}", wanted.namespace))),
    };
    let image = metadata.key();
    let with = |kind, value| status.conditions.iter().find(|found| found.kind == kind && found.status == value);
    let gave_up = with("RetryLimitExceeded", "True");

    if metadata.is_deleting() {
        Err(Fault::new("ImageNotFound", format!("image {image} is being deleted")))
    } else if with("Imported", "True").is_some() && !status.storage_class_name.is_empty() {
        Ok(format!("image {image} is imported"))
    } else if let Some(failure) = gave_up.or(with("Imported", "False")).or(with("Initialized", "False")) {
        Err(Fault::new("ImageImportFailed", format!("image {image} failed to import: {}", failure.message)))
    } else {
        Err(Fault::passing("ImageImporting", format!("image {image} is {}% imported", status.progress)))
    }
}

fn judge_network(wanted: &Reference, found: &Found<Object>) -> Verdict {
    match found {
        Found::Missing => Err(Fault::new("NetworkNotFound", format!("Harvester has no network {wanted}"))),
        Found::Forbidden => Err(denied(format!("get network-attachment-definitions in {}", wanted.namespace))),
        Found::Is(network) if network.metadata.is_deleting() => {
            Err(Fault::new("NetworkNotFound", format!("network {wanted} is being deleted")))
        }
        Found::Is(network) if network.metadata.labels.get(NETWORK_READY) == Some("false") => {
            Err(Fault::passing("NetworkNotReady", format!("the cluster network under {wanted} is not ready")))
        }
        Found::Is(_) => Ok(format!("network {wanted} exists")),
    }
}
