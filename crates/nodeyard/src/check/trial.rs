//! Tries the patches of each Piraeus resource on the objects that they are for.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use nodeyard_api::piraeus::{LinstorCluster, LinstorSatellite, LinstorSatelliteConfiguration};
use nodeyard_api::validate::Problem;
use nodeyard_storage::render::{self, Images, Rendered, Satellites, Settings};
use serde_json::Value;

use super::schema::{self, Validator};
use crate::manifests::{Findings, Manifest, Severity, of_kind};

const NODE: &str = "example-node";

type Outcome = Vec<(Severity, Problem)>;

pub fn try_patches(manifests: &[Manifest], findings: &mut Findings) {
    let mut trial = Trial {
        images: Images::builtin(),
        settings: Settings::new("default"),
        pod_template: schema::of::<PodTemplateSpec>(),
        validator: Validator::default(),
    };
    let clusters = of_kind::<LinstorCluster>(manifests, findings);
    let satellites = of_kind::<LinstorSatellite>(manifests, findings);
    let configurations = of_kind::<LinstorSatelliteConfiguration>(manifests, findings);
    let mut report = |manifest: &Manifest, outcome: Outcome| {
        outcome.iter().for_each(|(severity, problem)| findings.add(manifest.finding(*severity, problem)));
    };

    for (manifest, cluster) in &clusters {
        report(manifest, trial.cluster(cluster));
    }
    for (manifest, satellite) in &satellites {
        let rendered = render::satellite(satellite, "", &trial.images, &trial.settings);
        report(manifest, trial.judge(rendered, "spec.patches"));
    }
    // A patch may build on another configuration's, so what is wrong alone is excused if it is right among them all.
    let together = trial.configurations(configurations.iter().map(|(_, configuration)| configuration), "spec");
    let fail_together = together.iter().any(|(severity, _)| *severity == Severity::Error);
    for (manifest, configuration) in &configurations {
        let field = if configuration.spec.pod_template.is_some() { "spec.podTemplate" } else { "spec.patches" };
        let mut alone = trial.configurations([configuration], field);
        let is_confirmed =
            |problem: &Problem| together.iter().any(|(_, other)| without_indexes(other) == without_indexes(problem));
        alone.retain(|(severity, problem)| fail_together || *severity == Severity::Warning && is_confirmed(problem));
        report(manifest, alone);
    }
}

struct Trial {
    images: Images,
    settings: Settings,
    pod_template: Value,
    validator: Validator,
}

impl Trial {
    fn cluster(&mut self, cluster: &LinstorCluster) -> Outcome {
        let rendered = render::cluster(cluster, &self.images, &self.settings);
        let mut outcome: Outcome =
            rendered.groups.into_iter().flat_map(|group| self.judge(group.result, "spec")).collect();
        outcome.extend(rendered.errors.into_iter().map(|problem| (Severity::Error, problem)));
        outcome.extend(rendered.warnings.into_iter().map(|problem| (Severity::Warning, problem)));
        let satellite =
            Satellites::new(cluster, []).and_then(|all| all.render_with_all(NODE).map_err(|fault| fault.problem));
        outcome.extend(satellite.err().map(|problem| (Severity::Error, problem)));
        outcome
    }

    fn configurations<'a>(
        &mut self,
        configurations: impl IntoIterator<Item = &'a LinstorSatelliteConfiguration>,
        field: &str,
    ) -> Outcome {
        // Pools on different nodes may clash, which says nothing about the patches.
        let mut configurations: Vec<_> = configurations.into_iter().cloned().collect();
        configurations.iter_mut().for_each(|c| c.spec.storage_pools.retain(|pool| pool.source.is_none()));
        let cluster = LinstorCluster::new("example", Default::default());
        let satellites = Satellites::new(&cluster, &configurations);
        let merged = match satellites.and_then(|all| all.render_with_all(NODE).map_err(|fault| fault.problem)) {
            Ok(merged) => merged,
            Err(problem) => return vec![(Severity::Error, problem)],
        };
        let trace = |problem| merged.trace(problem).problem;
        let rendered = render::satellite(&merged.satellite, "", &self.images, &self.settings).map_err(trace);
        let traced =
            |rendered: Rendered| Rendered { warnings: rendered.warnings.into_iter().map(trace).collect(), ..rendered };
        self.judge(rendered.map(traced), field)
    }

    /// What is wrong in a rendered pod template is put down to `field`.
    fn judge(&mut self, rendered: Result<Rendered, Problem>, field: &str) -> Outcome {
        let Rendered { objects, warnings, .. } = match rendered {
            Ok(rendered) => rendered,
            Err(problem) => return vec![(Severity::Error, problem)],
        };
        let mut outcome: Outcome = warnings.into_iter().map(|problem| (Severity::Warning, problem)).collect();
        for mut object in objects {
            let name =
                object["metadata"]["labels"]["app.kubernetes.io/component"].as_str().unwrap_or_default().to_owned();
            let Some(template) = object.pointer_mut("/spec/template") else { continue };
            let mut problems = self.validator.run(template, &self.pod_template, "");
            problems.extend(pod_problems(&template["spec"]));
            outcome.extend(problems.into_iter().map(|problem| {
                // The cluster may be newer than the schema that we were built with.
                let is_unknown = problem.message.starts_with(schema::UNKNOWN_FIELD);
                let severity = if is_unknown { Severity::Warning } else { Severity::Error };
                (severity, Problem::new(field, format!("in the pods of {name}, {problem}")))
            }));
        }
        outcome
    }
}

/// Other configurations move containers to other places in their lists.
fn without_indexes(problem: &Problem) -> String {
    problem.message.replace(|c: char| c.is_ascii_digit(), "")
}

/// The mistakes that a merge makes easy, and that the API server refuses.
fn pod_problems(pod: &Value) -> Vec<Problem> {
    fn entries(list: &Value) -> impl Iterator<Item = (&str, &Value)> {
        list.as_array().into_iter().flatten().map(|entry| (entry["name"].as_str().unwrap_or_default(), entry))
    }
    let mut problems = Vec::new();
    for (name, volume) in entries(&pod["volumes"]) {
        if volume.as_object().is_some_and(|fields| fields.len() > 2) {
            problems.push(Problem::new(format!("volume {name}"), "has two sources; set the old one to null"));
        }
    }
    let volumes: HashSet<_> = entries(&pod["volumes"]).map(|(name, _)| name).collect();
    for (name, container) in entries(&pod["initContainers"]).chain(entries(&pod["containers"])) {
        let mut report = |message: String| problems.push(Problem::new(format!("container {name}"), message));
        if container["image"].is_null() {
            report("is new and has no image; is its name misspelt?".to_owned());
        }
        for (volume, _) in entries(&container["volumeMounts"]) {
            if !volumes.contains(volume) {
                report(format!("mounts the volume {volume:?}, which does not exist"));
            }
        }
        for (name, variable) in entries(&container["env"]) {
            if variable["value"].as_str().is_some_and(|value| !value.is_empty()) && !variable["valueFrom"].is_null() {
                report(format!("{name} has both value and valueFrom; set the old one to null"));
            }
        }
    }
    problems
}
