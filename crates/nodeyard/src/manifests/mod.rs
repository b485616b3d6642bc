//! Reading the files given with `-f`, as kubectl reads them.

mod finding;
mod outline;

use std::cell::OnceCell;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Context;
use nodeyard_api::validate::Problem;
use nodeyard_patch::yaml::{self, Booleans, Limits};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

pub use self::finding::{Finding, Findings, Severity};
use self::outline::Outline;

/// `kubectl get nodes -o yaml` prints about 15 kB a node.
const LIMITS: Limits = Limits { bytes: 128 << 20, nodes: 16_000_000, aliased_nodes: 250_000 };

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(clap::Args)]
pub struct Files {
    /// YAML or JSON files, directories of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1.., required = true)]
    pub paths: Vec<PathBuf>,
}

/// One object of a file.
pub struct Manifest {
    pub object: Value,
    source: Rc<Source>,
    document: usize,
    /// Where the object is in its document: empty, or such as `items[2]`.
    path: String,
}

struct Source {
    name: String,
    text: String,
    /// As opposed to found in a directory, where other tools keep their YAML too.
    was_named: bool,
    /// Made only once there is something to report.
    outlines: OnceCell<Vec<Outline>>,
}

impl Files {
    /// A file that cannot be read or parsed becomes a finding, and the others are still read.
    pub fn read(&self, findings: &mut Findings) -> anyhow::Result<Vec<Manifest>> {
        let mut manifests = Vec::new();
        for path in &self.paths {
            let is_directory = path.is_dir() && path != Path::new("-");
            let files = if is_directory { files_under(path)? } else { vec![path.clone()] };
            anyhow::ensure!(!files.is_empty(), "{path:?} has no .yaml, .yml or .json files");
            for file in files {
                let name = if file == Path::new("-") { "<stdin>".to_owned() } else { file.display().to_string() };
                match read_text(&file).and_then(|text| Ok((yaml::values(&text, &LIMITS, Booleans::Yaml11)?, text))) {
                    Ok((documents, text)) => {
                        let source =
                            Rc::new(Source { name, text, was_named: !is_directory, outlines: OnceCell::new() });
                        for (document, object) in documents.into_iter().enumerate() {
                            Manifest { object, source: source.clone(), document, path: String::new() }
                                .unlist(&mut manifests);
                        }
                    }
                    Err(yaml::Error { line, message }) => {
                        findings.add(Finding { file: name, line, severity: Severity::Error, message });
                    }
                }
            }
        }
        anyhow::ensure!(!manifests.is_empty() || findings.count(Severity::Error) > 0, "the files hold no objects");
        Ok(manifests)
    }
}

impl Manifest {
    pub fn api_version(&self) -> &str {
        self.object["apiVersion"].as_str().unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.object["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.object["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn file_was_named(&self) -> bool {
        self.source.was_named
    }

    /// Places `problem` at the line of its field or, if that is absent, of the nearest parent.
    pub fn finding(&self, severity: Severity, problem: &Problem) -> Finding {
        let Source { name, text, outlines, .. } = &*self.source;
        let outlines = outlines.get_or_init(|| yaml::documents(text, &LIMITS, Booleans::Yaml11).unwrap_or_default());
        let path = format!("{}.{}", self.path, problem.field);
        let object = format!("{} {}", self.kind(), self.name());
        let parts = [object.trim(), &problem.field, &problem.message];
        Finding {
            file: name.clone(),
            line: outlines.get(self.document).map_or(1, |outline| outline.line_of(&path)),
            severity,
            message: parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "),
        }
    }

    /// A `List`, or a list of one kind as the API server returns it, stands for its items.
    fn unlist(mut self, manifests: &mut Vec<Self>) {
        let item_kind = self.kind().strip_suffix("List").map(str::to_owned);
        let (Some(item_kind), Some(items)) = (item_kind, self.object.get_mut("items").and_then(Value::as_array_mut))
        else {
            return manifests.push(self);
        };
        for (index, mut object) in std::mem::take(items).into_iter().enumerate() {
            if let Some(fields) = object.as_object_mut().filter(|_| !item_kind.is_empty()) {
                fields.entry("kind").or_insert_with(|| item_kind.as_str().into());
                fields.entry("apiVersion").or_insert_with(|| self.api_version().into());
            }
            let path = format!("{}.items[{index}]", self.path);
            Self { object, source: self.source.clone(), document: self.document, path }.unlist(manifests);
        }
    }
}

/// The objects of one kind, typed.
pub fn of_kind<'a, K: kube::Resource<DynamicType = ()> + DeserializeOwned>(
    manifests: impl IntoIterator<Item = &'a Manifest>,
    findings: &mut Findings,
) -> Vec<(&'a Manifest, K)> {
    let is_of_kind =
        |manifest: &&Manifest| manifest.kind() == K::kind(&()) && manifest.api_version() == K::api_version(&());
    let decode = |manifest: &'a Manifest| {
        let report = |error| findings.add(manifest.finding(Severity::Error, &Problem::new("", error)));
        Some((manifest, K::deserialize(&manifest.object).map_err(report).ok()?))
    };
    manifests.into_iter().filter(is_of_kind).filter_map(decode).collect()
}

/// In the order of their names. Hidden entries and links to directories are left out.
fn files_under(directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.with_context(|| format!("reading {directory:?}"))?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            files.extend(files_under(&path)?);
        } else if path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)))
        {
            files.push(path);
        }
    }
    Ok(files)
}

fn read_text(path: &Path) -> Result<String, yaml::Error> {
    let reader: io::Result<Box<dyn Read>> = if path == Path::new("-") {
        Ok(Box::new(io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    let mut bytes = Vec::new();
    let read = reader.and_then(|reader| reader.take(LIMITS.bytes as u64 + 1).read_to_end(&mut bytes));
    LIMITS.check_size(read.map_err(|error| yaml::Error { line: 1, message: error.to_string() })?)?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(part_json_stream(text.into_owned())),
        (text, _, true) => Err(yaml::Error {
            line: 1 + text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() as u64,
            message: "not valid UTF-8; save the file as UTF-8".to_owned(),
        }),
    }
}

/// `jq` prints several objects with nothing between them. Marks each as a YAML document, on the line where it starts.
fn part_json_stream(text: String) -> String {
    let mut stream = serde_json::Deserializer::from_str(&text).into_iter::<IgnoredAny>();
    let mut ends = Vec::new();
    while let Some(Ok(_)) = stream.next() {
        ends.push(stream.byte_offset());
    }
    if ends.len() < 2 || stream.byte_offset() < text.len() || !text.trim_start().starts_with('{') {
        return text;
    }
    let mut parted = text[..ends[0]].to_owned();
    for object in ends.windows(2).map(|ends| &text[ends[0]..ends[1]]) {
        let line_ends = object[..object.len() - object.trim_start().len()].matches('\n').count();
        parted.extend([&"\n".repeat(line_ends.max(1)), "--- ", object.trim_start()]);
    }
    parted
}
