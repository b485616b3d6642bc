//! The plan as a page: the summary, what it rests on, then each piece of work with what blocks it.

use jiff::Timestamp;
use nodeyard_storage::takeover::{Adopted, Obstacle, Preview};

use super::report::{Drain, Report, Rollout, Start, StorageBasis, Unchecked};
use crate::console::words::{counted, some_of, tally};
use crate::console::{Page, Screen, Tone, print_waits};

const MOST_LISTED: usize = 8;
/// What a wave's line takes besides the names of its nodes.
const WAVE_MARGIN: usize = 46;

pub fn page(report: &Report, screen: Screen) -> Page {
    let mut page = Page::new(screen);
    summary(&mut page, report);
    storage(&mut page, &report.storage);
    if let Some(preview) = &report.takeover {
        takeover(&mut page, preview);
    }
    drains(&mut page, &report.maintenances, report.time);
    for it in &report.rollouts {
        rollout(&mut page, it, screen.width.saturating_sub(WAVE_MARGIN), report.time);
    }
    if !report.notes.is_empty() {
        page.heading(Tone::Strong, "Notes");
        page.list(2, MOST_LISTED, &report.notes, |page, note| page.text(2, Tone::Plain, note));
    }
    page
}

fn summary(page: &mut Page, Report { maintenances, rollouts, takeover, .. }: &Report) {
    let held_drains = maintenances.iter().filter(|drain| drain.blocked.is_some()).count();
    let free = maintenances.len() - held_drains + rollouts.iter().map(Rollout::free_nodes).sum::<usize>();
    let blocked = held_drains + rollouts.iter().map(|rollout| rollout.blocked.len()).sum::<usize>();
    let on_hold = rollouts.iter().filter(|rollout| !rollout.holds.is_empty()).count();
    let hindrances =
        tally([(blocked, "blocked"), (on_hold, if on_hold == 1 { "rollout on hold" } else { "rollouts on hold" })]);
    let work = format!("{} would be worked on", counted(free, "node"));
    if let Some(obstacles) = takeover.as_ref().map(|it| it.obstacles.len()).filter(|&count| count > 0) {
        page.text(0, Tone::Warning, &format!("The takeover from Piraeus has {}", counted(obstacles, "obstacle")));
    }
    match (free, hindrances.is_empty()) {
        (0, true) if rollouts.iter().any(|it| it.kind == "LinstorCluster" && !it.effects.is_empty()) => {
            page.text(0, Tone::Warning, "Storage would change, with no satellite restarted");
        }
        (0, true) => page.text(0, Tone::Good, "No node would be taken out of service"),
        (_, true) => page.text(0, Tone::Good, &format!("{work}; nothing is in the way")),
        (_, false) => page.text(0, Tone::Warning, &format!("{work}; {hindrances}")),
    }
}

fn storage(page: &mut Page, StorageBasis { volumes_read, unchecked }: &StorageBasis) {
    if let Some(volumes) = volumes_read {
        let volumes = counted(*volumes, "volume");
        let text = format!("{volumes}, judged by a single reading; the operator waits for proof");
        page.labelled(0, "Storage  ", Tone::Plain, &text);
    }
    page.list(9, 3, unchecked, |page, Unchecked { nodes, cause }| {
        let text = format!("not read for {}, and will be checked at the time: {cause}", counted(*nodes, "node"));
        page.labelled(0, "Storage  ", Tone::Warning, &text);
    });
}

fn takeover(page: &mut Page, Preview { obstacles, images, adopted, created }: &Preview) {
    page.heading(Tone::Strong, "Takeover from Piraeus");
    page.list(2, MOST_LISTED, obstacles, |page, Obstacle { reason, message, remedy }| {
        page.text(2, Tone::Warning, reason);
        page.text(4, Tone::Plain, message);
        page.labelled(4, "next: ", Tone::Plain, remedy);
    });
    images.iter().for_each(|images| page.labelled(2, "Images   ", Tone::Plain, images));
    if !created.is_empty() {
        page.labelled(2, "Creates  ", Tone::Plain, &some_of(created, 200));
    }
    page.list(2, MOST_LISTED, adopted, |page, Adopted { workloads, deferred }| {
        let until = if deferred.is_empty() { "" } else { "; deferred until its next change:" };
        page.labelled(2, "Keeps    ", Tone::Plain, &(some_of(workloads, 40) + until));
        page.list(4, MOST_LISTED, deferred, |page, difference| page.text(4, Tone::Faint, &difference.to_string()));
    });
}

fn drains(page: &mut Page, drains: &[Drain], now: Timestamp) {
    if drains.is_empty() {
        return;
    }
    page.heading(Tone::Strong, "Drains");
    let free: Vec<_> = drains.iter().filter(|drain| drain.blocked.is_none()).collect();
    page.list(2, MOST_LISTED, &free, |page, drain| {
        let evictions = format!("goes ahead, and evicts {}", counted(drain.evictions.unwrap_or(0), "pod"));
        page.row(2, &[(Tone::Strong, &drain.node), (Tone::Plain, &evictions)]);
    });
    print_waits(page, drains.iter().filter_map(|drain| drain.blocked.as_ref()), now);
}

fn rollout(page: &mut Page, rollout: &Rollout, room: usize, now: Timestamp) {
    let Rollout { kind, name, nodes, current, holds, under_way, waves, later, blocked, effects } = rollout;
    page.heading(Tone::Strong, &format!("{kind} {name}: {current} of {} current", counted(*nodes, "node")));
    let label = |text: &str| format!("{text:9}");
    holds.iter().for_each(|hold| page.labelled(2, &label("On hold"), Tone::Warning, &hold.message));
    if !under_way.is_empty() {
        page.labelled(2, &label("Now"), Tone::Plain, &some_of(under_way, room));
    }
    for (number, wave) in (1..).zip(waves) {
        page.labelled(2, &label(&format!("Wave {number}")), Tone::Plain, &describe(wave, room));
    }
    if *later > 0 {
        let played: usize = waves.iter().map(Vec::len).sum();
        let pace = (later * waves.len()).div_ceil(played.max(1)).max(1);
        let text = format!("{}, in about {}", counted(*later, "more node"), counted(pace, "wave"));
        page.labelled(2, &label("Then"), Tone::Plain, &text);
    }
    effects.iter().for_each(|effect| page.labelled(2, &label("Also"), Tone::Plain, effect));
    if !blocked.is_empty() {
        page.heading(Tone::Warning, &format!("Blocked in {kind} {name}: {}", counted(blocked.len(), "node")));
        print_waits(page, blocked, now);
    }
}

fn describe(wave: &[Start], room: usize) -> String {
    let names = some_of(&wave.iter().map(|start| &start.node).collect::<Vec<_>>(), room);
    match wave.iter().map(|start| start.evictions).sum::<usize>() {
        0 if wave.iter().any(|start| start.drains_first) => format!("{names}; volumes in use, so drained first"),
        0 if wave.iter().any(|start| start.pauses_io) => format!("{names}; pauses the I/O of volumes in use"),
        0 => names,
        evictions => format!("{names}; evicts {}", counted(evictions, "pod")),
    }
}
