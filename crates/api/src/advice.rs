//! What a person can do about each reason. No command here changes anything that cannot be changed back.

use serde::Serialize;

use crate::labels::is_dns_subdomain;

/// The object that reports a reason, and the node that it is about.
#[derive(Clone, Copy)]
pub struct About<'a> {
    pub kind: &'a str,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
    pub node: Option<&'a str>,
}

#[derive(Clone, Debug, Serialize)]
pub struct NextStep {
    pub advice: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

impl About<'_> {
    /// Such as `kubectl describe driverupgrade gpu`.
    pub fn kubectl(&self, verb: &str) -> Option<String> {
        let namespace = self.namespace.map_or(Some(String::new()), within)?;
        Some(format!("kubectl {verb} {} {}{namespace}", self.kind.to_lowercase(), word(self.name)?))
    }
}

/// `pod` is the one in the way, as `namespace/name`.
pub fn next_step(subject: About, reason: &str, pod: Option<&str>) -> NextStep {
    let node = subject.node.and_then(word);
    let on_subject = |verb| subject.kubectl(verb);
    let pod = pod.and_then(|pod| pod.split_once('/'));
    let describe_pod =
        || pod.and_then(|(space, name)| Some(format!("kubectl describe pod {}{}", word(name)?, within(space)?)));
    let on_node = |verb| node.map(|node| format!("kubectl {verb} {node}"));
    let pods_on_node = || node.map(|node| format!("kubectl get pods -A --field-selector spec.nodeName={node}"));
    let policies = || Some("kubectl get maintenancepolicies".to_owned());

    let (advice, command) = match reason {
        "Paused" => ("switch it back on when work may begin", None),
        "OutsideWindow" => ("nothing; work begins when the window opens", None),
        "Skipped" => ("remove the label when the node may be upgraded", None),
        "PolicyInvalid" => ("correct the policy", policies()),
        "BudgetExhausted" => ("bring back a node that is out, or raise the limit", None),
        "OtherZoneInProgress" => ("nothing; it follows when that zone is done", None),
        "HeldByOther" => ("let the other holder finish, or remove it", None),
        "StorageUnknown" => ("get the LINSTOR controller to answer", Some("kubectl get linstorclusters".into())),
        "LastHealthyReplica" | "WouldLoseQuorum" => ("let the other replicas recover, or bring back their nodes", None),
        "LastGoodCopy" => ("keep this node up until the other replicas have recovered", None),
        "Resyncing" => ("nothing; it goes on when the resync ends", None),
        "NowhereToEvacuate" => ("add a node or space with the same storage pool", None),
        "DisruptionBudget" => (
            "add or mend replicas of that workload, or relax its budget",
            pod.and_then(|(namespace, _)| Some(format!("kubectl get pdb{}", within(namespace)?))),
        ),
        "PodNotEvictable" | "EvictionRefused" => ("move the pod, or allow its eviction", describe_pod()),
        "WaitingForJobs" => ("let the job finish, or end it", describe_pod()),
        "Evicting" => ("nothing, unless the pod is stuck", describe_pod()),
        "Cordoning" | "Uncordoning" | "DriverRestarting" | "RevisionPending" | "Recovering" | "RepairQueued"
        | "Draining" | "Retiring" => ("nothing, unless it lasts", None),
        "DriverNotReady" | "PodNotReady" | "DriverMissing" | "ValidatorNotReady" | "ValidatorMissing" => {
            ("if it lasts, look at the pod", pods_on_node())
        }
        "RolloutStopped" => ("mend the satellite that has not recovered, or undo the change", None),
        "GuardNotRunning" => ("see why its pod does not run", on_subject("describe")),
        "NodeNotReady" => ("bring the node back", on_node("describe node")),
        "Uncordoned" => ("cordon it again to go on", on_node("cordon")),
        "NodeNotFound" => ("delete the maintenance", on_subject("delete")),
        "InvalidSpec" | "Unreadable" => ("correct it", on_subject("edit")),
        "NamespaceNotAllowed" => ("have the server's allowedTeams admit the namespace", on_subject("describe")),
        "WebhookRefused" | "WebhookOutsideServer" | "InvalidWebhook" => {
            ("put the team's webhook URL in its Secret", on_subject("describe"))
        }
        "Creating" | "Joining" | "JoinBackOff" | "WaitingForStorage" | "Evacuating" | "ConfirmingEmpty" => {
            ("nothing, unless it lasts", None)
        }
        "JoinFailed" => ("look at the VM's console on Harvester, and at the token", on_subject("describe")),
        "HarvesterRefused" => ("correct what Harvester names, in the pool or on Harvester", on_subject("edit")),
        "TooManyUnhealthy" => ("find what the nodes have in common, or raise the limit", on_subject("describe")),
        "StorageNotEvacuated" => ("move the node's replicas, and remove it from LINSTOR", None),
        "BlueprintNotFound" | "BlueprintNotReady" => ("mend the blueprint", Some("kubectl get hbp -A".into())),
        "NoStatus" => ("see whether the operator runs", None),
        "OperatorDown" => (
            "see why its pod does not run",
            subject.namespace.and_then(|namespace| Some(format!("kubectl get pods{}", within(namespace)?))),
        ),
        _ => ("see its conditions and events", on_subject("describe")),
    };
    NextStep { advice: advice.into(), command }
}

fn within(namespace: &str) -> Option<String> {
    Some(format!(" -n {}", word(namespace)?))
}

/// Only a name that means nothing to a shell goes into a command.
fn word(name: &str) -> Option<&str> {
    is_dns_subdomain(name).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_is_no_name_never_gets_into_a_command() {
        let about = |node| About { kind: "NodeMaintenance", namespace: None, name: "m", node: Some(node) };
        let command = |node, reason, pod| next_step(about(node), reason, pod).command;
        assert_eq!(command("a-1", "Uncordoned", None).unwrap(), "kubectl cordon a-1");
        assert_eq!(command("a; reboot", "Uncordoned", None), None);
        assert_eq!(command("a", "Evicting", Some("ns/p")).unwrap(), "kubectl describe pod p -n ns");
        assert_eq!(command("a", "Evicting", Some("ns/$(reboot)")), None);
    }
}
