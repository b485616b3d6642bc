//! A resource's `spec.patches`.

use nodeyard_api::piraeus::{self, PatchTarget};
use nodeyard_api::validate::Problem;
use nodeyard_patch::{Error, Object, Options, Patch, Target};

pub struct Patches(Vec<Entry>);

struct Entry {
    /// For a patch that does not parse, one that changes nothing and matches whatever that one may be meant for.
    patch: Patch,
    parse_error: Option<Error>,
    is_for_pod: bool,
}

/// For each patch, whether it has met an object.
pub struct Matched(Vec<bool>);

impl Patches {
    pub fn new(patches: &[piraeus::Patch]) -> Self {
        Self(patches.iter().map(Entry::new).collect())
    }

    /// Satellites were once bare Pods, and patches for those still work.
    pub fn for_satellite(patches: &[piraeus::Patch]) -> Self {
        let reaim = |entry: Entry| match entry.patch.target() {
            Target { kind, name, .. } if kind == "Pod" && name == "satellite" => {
                let patch = entry.patch.into_pod_template("DaemonSet", "linstor-satellite");
                Entry { patch, is_for_pod: true, ..entry }
            }
            _ => entry,
        };
        Self(patches.iter().map(Entry::new).map(reaim).collect())
    }

    pub fn none_matched(&self) -> Matched {
        Matched(vec![false; self.0.len()])
    }

    pub fn apply(&self, objects: &mut Vec<Object>, matched: &mut Matched) -> Result<(), Problem> {
        let mut outcome = Ok(());
        for (index, entry) in self.0.iter().enumerate() {
            if !objects.iter().any(|object| entry.patch.matches(object)) {
                continue;
            }
            // Noted after a failure too, lest the later patches be reported as matching nothing.
            matched.0[index] = true;
            outcome = outcome.and_then(|()| match &entry.parse_error {
                Some(error) => Err(problem(index, error)),
                None => entry.patch.apply(objects).map(drop).map_err(|error| problem(index, &error)),
            });
        }
        outcome
    }

    /// Counts as matched the patches that are meant for objects rendered elsewhere.
    pub fn note_matches(&self, matched: &mut Matched, is_elsewhere: impl Fn(&Patch) -> bool) {
        matched.0.iter_mut().zip(&self.0).for_each(|(matched, entry)| *matched |= is_elsewhere(&entry.patch));
    }

    pub fn parse_errors(&self) -> impl Iterator<Item = Problem> {
        self.0.iter().enumerate().filter_map(|(index, entry)| Some(problem(index, entry.parse_error.as_ref()?)))
    }

    /// Fails on a patch that names its own object, which does not exist.
    pub fn require_own_objects(&self, matched: &Matched) -> Result<(), Problem> {
        let missing =
            self.0.iter().zip(&matched.0).position(|(entry, matched)| entry.patch.is_untargeted() && !matched);
        missing.map_or(Ok(()), |index| {
            let message = format!("has no `target`, and there is no object {}", self.0[index].patch.target());
            Err(Problem::new(format!("spec.patches[{index}]"), message))
        })
    }

    pub fn warnings(&self, matched: &Matched) -> Vec<Problem> {
        let warning = |(index, (entry, &matched)): (usize, (&Entry, &bool))| {
            let message = match &entry.parse_error {
                Some(_) => return None,
                _ if !matched => format!("matches nothing: {}", entry.patch.target()),
                _ if entry.is_for_pod => "is for a Pod, and is applied to the DaemonSet's pod template".to_owned(),
                _ => return None,
            };
            Some(Problem::new(format!("spec.patches[{index}]"), message))
        };
        self.0.iter().zip(&matched.0).enumerate().filter_map(warning).collect()
    }
}

impl Entry {
    fn new(given: &piraeus::Patch) -> Self {
        let target = || given.target.clone().map(target);
        let options =
            Options { allow_name_change: given.allows_name_change(), allow_kind_change: given.allows_kind_change() };
        let (patch, parse_error) = match Patch::parse(&given.patch, target(), options) {
            Ok(patch) => (patch, None),
            Err(error) => (Patch::empty(target()), Some(error)),
        };
        Self { patch, parse_error, is_for_pod: false }
    }
}

fn target(target: PatchTarget) -> Target {
    let PatchTarget { group, version, kind, name, namespace, label_selector, annotation_selector } = target;
    Target { group, version, kind, name, namespace, label_selector, annotation_selector }
}

fn problem(index: usize, error: &Error) -> Problem {
    match error {
        Error::Target { field, message } => Problem::new(format!("spec.patches[{index}].target.{field}"), message),
        _ => Problem::new(format!("spec.patches[{index}].patch"), error),
    }
}
