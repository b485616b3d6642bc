//! The truth about what would become of a volume, for judging a decision to take nodes away.

use crate::{
    Cluster,
    cluster::{Key, key},
    drbd::CONNECT_TIME,
    resource::Disk,
    satellite::Process,
};

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    /// No running node has every acknowledged write.
    NoCurrentCopy,
    /// Some do, and none of them has quorum.
    NoQuorum,
    Usable,
}

impl Cluster {
    /// How the volume would stand if those nodes went down now, and DRBD had noticed that and every other fault.
    pub fn outlook(&self, volume: &str, without: &[&str]) -> Outlook {
        let mut resource = self.resources[&key(volume)].clone();
        let runs = |node: &Key| {
            let up_at = resource.replicas[node].up_at;
            (up_at.is_zero() || up_at + CONNECT_TIME <= self.now)
                && self.satellites.get(node).is_some_and(|host| host.process != Process::PoweredOff)
                && !without.iter().any(|gone| gone.eq_ignore_ascii_case(node))
        };
        resource.sessions.retain(|link, _| runs(&link.0) && runs(&link.1) && !self.cut_links.contains(link));
        let current = resource.disks().filter(|(node, it)| runs(node) && it.data == resource.head && !it.failing);
        let outlook = |(node, _)| if resource.has_quorum(node) { Outlook::Usable } else { Outlook::NoQuorum };
        current.map(outlook).max().unwrap_or(Outlook::NoCurrentCopy)
    }

    /// The source and the target of each resync that is moving data.
    pub fn resyncs(&self, volume: &str) -> Vec<[String; 2]> {
        let resource = &self.resources[&key(volume)];
        let ends = resource.disks().filter_map(|(target, replica)| match &replica.disk {
            Disk::Syncing { source, .. } if resource.carries_data(source, target) => Some([source, target]),
            _ => None,
        });
        ends.map(|ends| ends.map(|node| self.nodes[node].name.clone())).collect()
    }

    /// Whether the replica's own satellite is online, or that of a peer that is connected to it.
    pub fn is_witnessed(&self, volume: &str, node: &str) -> bool {
        self.resources[&key(volume)].reach(&key(node)).any(|(witness, _)| self.is_online(witness))
    }

    /// Whether some satellite could tell of a resync into `target`: its own, or that of a whole disk connected to it.
    pub fn is_resync_witnessed(&self, volume: &str, target: &str) -> bool {
        let target = &key(target);
        let mut reached = self.resources[&key(volume)].reach(target);
        reached.any(|(witness, it)| (witness == target || it.disk == Disk::UpToDate) && self.is_online(witness))
    }

    /// Whether the disk fails, and DRBD has yet to find out.
    pub fn hides_failure(&self, volume: &str, node: &str) -> bool {
        let replica = self.resources.get(&key(volume)).and_then(|resource| resource.replicas.get(&key(node)));
        replica.is_some_and(|replica| replica.failing)
    }
}
