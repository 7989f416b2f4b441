//! A section's files: whether they are there and whole, and whether they have changed.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::llama::invocation::Invocation;
use crate::base::diagnostic::Diagnostic;
use crate::base::units::Size;
use crate::estimate::Model;
use crate::gguf::{Header, Meta};
use crate::llama::conflicts;
use crate::llama::options::Setting;
use crate::models::hf_cache::HubCache;
use crate::models::locate::{FilePurpose, GgufFile, LocatedFiles, locate};
use crate::models::paths;
use crate::models::shards::{identity, read_shards};
use crate::state::stamp::{Stamp, fingerprint};

/// What was found of a section's files.
#[derive(Debug, Default)]
pub struct Files {
    /// The headers of its weights and their companions. `None` if the weights are not
    /// readable, or are not on this machine and the hub was not asked.
    pub model: Option<Model>,
    pub weights_path: Option<String>,
    /// The size of the weights' files together.
    pub file_size: Size,
    /// The size of those of its files that are known only from the hub.
    pub download_size: Size,
    /// A hash that changes when the weights do, and is the same under any name for them.
    pub weights_id: u64,
    /// A hash that changes when any of its GGUF files does.
    pub id: u64,
    /// Each GGUF file that the engine will open, the weights first, as it was before it was read.
    pub stamps: Vec<(PathBuf, Option<Stamp>)>,
    /// Whether the engine would have to download something.
    pub awaits_download: bool,
    /// The kinds of companion file in the cache, used or not. `None` without an `hf-repo`.
    pub sidecars: Option<Vec<&'static str>>,
    pub problems: Vec<Diagnostic>,
}

impl Files {
    /// The first problem that keeps the section from loading.
    pub fn error(&self) -> Option<&Diagnostic> {
        self.problems.iter().find(|problem| problem.is_error())
    }
}

/// A model, a projector or a draft that is known by its header on the hub.
pub struct RemoteFile {
    pub purpose: FilePurpose,
    pub header: Arc<Header>,
    /// The size of all its shards.
    pub size: Size,
    /// A hash that tells it from other files.
    pub id: u64,
}

/// The outcome of reading a model's files.
#[derive(Clone)]
struct CachedHeader {
    /// The [`identity`] of the files when they were read.
    identity: u64,
    header: Result<Arc<Header>, Diagnostic>,
}

/// A cache of GGUF headers. It reads each file once, however many sections name it, until it
/// changes. Clones share the cache.
#[derive(Clone, Default)]
pub struct HeaderCache(Arc<Mutex<HashMap<Vec<String>, CachedHeader>>>);

impl HeaderCache {
    /// Finds and checks the files that `invocation` names. It blocks on the disk.
    pub fn open(&mut self, invocation: &Invocation) -> Files {
        self.open_with(invocation, &[])
    }

    /// As [`Self::open`], with `remote` in place of the files that are not on this machine.
    pub fn open_with(&mut self, invocation: &Invocation, remote: &[RemoteFile]) -> Files {
        let options = invocation.effective_options();
        let LocatedFiles { weights, others, awaits_download, sidecars } =
            locate(&options, &hub_of(invocation));
        let mut problems: Vec<Diagnostic> = options.iter().filter_map(missing_input).collect();
        let weights_path = weights.as_ref().map(|wanted| wanted.path.clone());
        let parts = weights.iter().chain(&others).flat_map(GgufFile::parts).map(PathBuf::from);
        let stamps = parts.map(|path| (path.clone(), Stamp::of(&path))).collect();
        let sizes = weights.iter().flat_map(GgufFile::parts).flat_map(fs::metadata);
        let mut file_size = sizes.map(|metadata| Size(metadata.len())).sum();
        let mut weights_id = weights.as_ref().map_or(0, |wanted| identity(&wanted.parts()));
        let other_ids: Vec<u64> = others.iter().map(|wanted| identity(&wanted.parts())).collect();
        let mut read = |wanted: &GgufFile| match self.read(wanted) {
            Ok(header) => Some(header),
            Err(problem) => {
                problems.push(problem.at(wanted.setting.span));
                None
            }
        };
        let mut header = weights.as_ref().and_then(&mut read);
        let companions: Vec<_> = others.iter().map(read).collect();
        let all = weights.iter().zip([&header]).chain(others.iter().zip(&companions));
        for (wanted, own) in all {
            let problem =
                own.as_ref().and_then(|own| wrong_kind_of_file(wanted, own, header.as_deref()));
            problems.extend(problem.map(|problem| problem.at(wanted.setting.span)));
        }
        let mut model = sort_companions(&others, companions);
        let mut download_size = Size::ZERO;
        for file in remote {
            let place = match file.purpose {
                FilePurpose::Weights => &mut header,
                FilePurpose::Projector => &mut model.projector,
                FilePurpose::Draft => &mut model.draft,
                FilePurpose::Adapter => continue,
            };
            if place.is_none() {
                *place = Some(file.header.clone());
                download_size += file.size;
            }
            if file.purpose == FilePurpose::Weights && weights.is_none() {
                file_size = file.size;
                weights_id = file.id;
            }
        }
        let model = header.map(|mut header| {
            if let Some(overrides) = options.text("override-kv") {
                Arc::make_mut(&mut header).override_with(overrides);
            }
            problems.extend(conflicts::with_model(&options, &header));
            Model { header, ..model }
        });
        let id = fingerprint(&(weights_id, other_ids));
        Files {
            model,
            weights_path,
            file_size,
            download_size,
            weights_id,
            id,
            stamps,
            awaits_download,
            sidecars,
            problems,
        }
    }

    fn read(&self, wanted: &GgufFile) -> Result<Arc<Header>, Diagnostic> {
        let parts = wanted.parts();
        let identity = identity(&parts);
        let cached = self.0.lock().get(&parts).cloned();
        if let Some(cached) = cached
            && cached.identity == identity
        {
            return cached.header;
        }
        let header = read_shards(&wanted.path, &wanted.shards).map(Arc::new);
        self.0.lock().insert(parts, CachedHeader { identity, header: header.clone() });
        header
    }
}

/// A model without weights, with the header of each of `others` in its place.
fn sort_companions(others: &[GgufFile], companions: Vec<Option<Arc<Header>>>) -> Model {
    let mut model = Model::default();
    for (wanted, companion) in others.iter().zip(companions) {
        match wanted.purpose {
            FilePurpose::Projector => model.projector = companion,
            FilePurpose::Draft => model.draft = companion,
            FilePurpose::Adapter | FilePurpose::Weights => model.adapters.extend(companion),
        }
    }
    model
}

/// What a GGUF file holds, by its own metadata.
#[derive(Clone, Copy, PartialEq)]
enum GgufKind {
    Model,
    Projector,
    Lora,
    ControlVector,
}

impl GgufKind {
    fn of(header: &Header) -> Self {
        let general_type = header.metadata.get("general.type");
        match header.architecture() {
            "clip" => Self::Projector,
            "controlvector" => Self::ControlVector,
            _ if matches!(general_type, Some(Meta::Text(name)) if name == "adapter") => Self::Lora,
            _ => Self::Model,
        }
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Model => "a model",
            Self::Projector => "a projector",
            Self::Lora => "a LoRA adapter",
            Self::ControlVector => "a control vector",
        }
    }

    /// Where a file of this kind belongs.
    fn hint(self) -> &'static str {
        match self {
            Self::Model => "give it as `model` or `model-draft`, and name the right file here",
            Self::Projector => "give it as `mmproj`, beside the model that it belongs to",
            Self::Lora => "give it as `lora`, beside the model that it belongs to",
            Self::ControlVector => "give it as `control-vector`, beside its model",
        }
    }
}

/// The error if the engine would fail on this file in this place. `weights` are those that it goes
/// with.
fn wrong_kind_of_file(
    wanted: &GgufFile,
    header: &Header,
    weights: Option<&Header>,
) -> Option<Diagnostic> {
    let expected = match wanted.purpose {
        FilePurpose::Weights | FilePurpose::Draft => GgufKind::Model,
        FilePurpose::Projector => GgufKind::Projector,
        FilePurpose::Adapter if wanted.setting.flag.key().starts_with("lora") => GgufKind::Lora,
        FilePurpose::Adapter => GgufKind::ControlVector,
    };
    let path = &wanted.path;
    let kind = GgufKind::of(header);
    // The engine knows a control vector only by the names of its tensors.
    let has_directions = header.tensors.iter().all(|tensor| tensor.name.starts_with("direction."));
    if kind != expected && !(expected == GgufKind::ControlVector && has_directions) {
        let message = format!("{path} is {}, not {}", kind.noun(), expected.noun());
        return Some(Diagnostic::error(message, kind.hint()));
    }
    let adapted = header.architecture();
    let actual = weights?.architecture();
    if kind != GgufKind::Lora || adapted == actual {
        return None;
    }
    let message = format!("{path} adapts a {adapted} model, and this one is {actual}");
    Some(Diagnostic::error(message, "use an adapter that was made for this model"))
}

/// The error if `setting` names a template, a grammar or a folder that the engine needs in order to
/// start, and that is not there.
fn missing_input(setting: &Setting) -> Option<Diagnostic> {
    let flag = &setting.flag;
    let is_input = (flag.key().ends_with("-file") && !flag.is("log-file"))
        || flag.is_any(&["slot-save-path", "media-path"]);
    if !is_input {
        return None;
    }
    let path = paths::of(setting).pop()?;
    let error = fs::metadata(path).err()?;
    let problem = Diagnostic::error(
        format!("{path} cannot be read: {error}"),
        "check the path and its permissions",
    );
    Some(problem.at(setting.span))
}

/// A hash that changes when the engine, an option, a variable or a file that the engine reads
/// changes.
pub fn revision(invocation: &Invocation) -> u64 {
    let options = invocation.effective_options();
    let LocatedFiles { weights, others, .. } = locate(&options, &hub_of(invocation));
    let models = weights.iter().chain(&others).flat_map(GgufFile::parts);
    let files = models.chain(paths::inputs(&options).map(str::to_owned));
    let stamps: Vec<_> =
        files.map(|file| (Path::new(&file).exists(), Stamp::of(Path::new(&file)))).collect();
    let engine = (Stamp::of(&invocation.engine.path), invocation.engine.build);
    fingerprint(&(options.args(), &invocation.variables, engine, stamps))
}

/// The download cache, as the engine's variables place it.
fn hub_of(invocation: &Invocation) -> HubCache {
    HubCache::locate(|name| invocation.variable(name))
}
