use crate::yaml;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("line {} of the patch: {}", .0.line, .0.message)]
    Yaml(#[from] yaml::Error),
    #[error("a patch is either a map (a strategic merge) or a list of JSON 6902 operations")]
    NotAPatch,
    #[error("a patch is one YAML document, not {0}; give each its own entry")]
    SeveralDocuments(usize),
    #[error("a strategic merge needs `kind` and `metadata.name`")]
    Anonymous,
    #[error("a JSON 6902 patch needs a `target`")]
    NoTarget,
    #[error("target.{field}: {message}")]
    Target { field: &'static str, message: String },
    #[error("operation {index}: {message}")]
    Operation { index: usize, message: String },
    #[error("{path}: {message}")]
    Merge { path: String, message: String },
    #[error("the patch leaves an object without a kind or a name")]
    IdentityRemoved,
    #[error("the patch leaves two objects of kind {kind} named {name:?}")]
    NameTaken { kind: String, name: String },
    #[error("{path}: {reason}")]
    Refused { path: String, reason: Refusal },
}

/// A patch that kustomize accepts, and then does something that its author cannot have meant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("an entry has no `{0}`, which identifies it; kustomize would drop entries of this list")]
    MissingKey(String),
    #[error("`{0}` must be given here as in the entries that exist, or kustomize would ignore the change")]
    PartialKey(String),
    #[error("the entry is listed twice, and kustomize would use only one; merge the two")]
    RepeatedEntry,
    #[error(
        "kustomize ignores `$patch: replace` in an entry of a list; \
         set the unwanted fields to null, or delete the entry in an earlier patch"
    )]
    ReplaceInEntry,
    #[error("in a patch with a `target`, kustomize would set this to the text \"null\"; use a JSON 6902 `remove`")]
    NullAsText,
    #[error(
        "kustomize garbles a list with a lone `$patch` entry if the list does not exist yet, \
         or if other entries have a `$patch` too; leave the lone entry out"
    )]
    ListDirective,
    #[error("kustomize does not act on `{0}` here, and would leave it in the object")]
    StrayDirective(String),
}
