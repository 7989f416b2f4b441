//! Whether a section's engine would refuse a route, found out before anything is evicted for it.
//!
//! Only what is certain is refused. What the options and the files leave open is the engine's to say.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use axum::http::StatusCode;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use super::refusal::Refusal;
use crate::api::request::media::Media;
use crate::api::request::route::Route;
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::blocking::{self, BRIEF_TIMEOUT};
use crate::catalog::entry::Entry;
use crate::catalog::files::HeaderCache;
use crate::estimate::Model;
use crate::gguf::Meta;
use crate::llama::options::Options;

/// What a model's files say that it cannot do. What is unknown is false.
#[derive(Clone, Copy, Default)]
struct Limitations {
    /// Its weights cannot be read, which a download may change.
    is_unreadable: bool,
    /// It is an encoder, which keeps no cache and so cannot generate.
    is_encoder: bool,
    /// It is not a decision model. One that is embeds text even without `embeddings = true`.
    makes_no_decisions: bool,
    /// It has a projector, but not for sound.
    has_no_audio_encoder: bool,
    /// It has a projector, but not for images.
    has_no_vision_encoder: bool,
}

impl Limitations {
    fn of(model: &Model) -> Self {
        let architecture = model.header.architecture();
        let projector_lacks = |key: &str| {
            model.projector.as_ref().is_some_and(|projector| {
                projector.metadata.get(key).is_none_or(|value| *value == Meta::Number(0))
            })
        };
        Self {
            is_unreadable: false,
            is_encoder: architecture.ends_with("bert")
                || architecture.contains("-bert-")
                || architecture.starts_with("gemma-embedding"),
            makes_no_decisions: model.header.parameter("decision.type").is_none(),
            has_no_audio_encoder: projector_lacks("clip.has_audio_encoder"),
            has_no_vision_encoder: projector_lacks("clip.has_vision_encoder"),
        }
    }
}

/// One read of a section's files, which all of its requests share.
struct SharedRead {
    /// The version of the section that it is for.
    entry: Weak<Entry>,
    result: Shared<BoxFuture<'static, Limitations>>,
}

/// A cache of what each section's files say about the routes that it can serve.
#[derive(Default)]
pub struct Capabilities(Mutex<HashMap<ModelName, SharedRead>>);

impl Capabilities {
    /// Why the section's engine would refuse a request, if it certainly would. `path` is decoded.
    pub async fn refusal(
        &self,
        entry: &Arc<Entry>,
        route: Route,
        path: &str,
        media: Media,
    ) -> Option<Refusal> {
        if entry.section.error.is_some() {
            return None;
        }
        let id = &entry.section.id;
        if route.generates() {
            let error = self.why_no_generation(entry, media).await?;
            self.forget(id);
            return Some(Refusal { status: StatusCode::INTERNAL_SERVER_ERROR, error });
        }
        let options = entry.effective_options();
        if path == "/v1/embeddings" && options.text("pooling") == Some("none") && embeds(&options) {
            let cause = format!("model '{id}' has `pooling = none`, which is not OAI compatible");
            let error = Error::permanent(cause, "set another `pooling`, or use /embeddings");
            return Some(Refusal { status: StatusCode::BAD_REQUEST, error });
        }
        let (feature, next_step) = self.missing_feature(entry, &options, route).await?;
        self.forget(id);
        let error = Error::permanent(format!("model '{id}' does not support {feature}"), next_step);
        Some(Refusal { status: StatusCode::NOT_IMPLEMENTED, error })
    }

    /// Why the section cannot generate text from a request with `media`, if it cannot.
    async fn why_no_generation(&self, entry: &Arc<Entry>, media: Media) -> Option<Error> {
        let id = &entry.section.id;
        let limitations = self.limitations(entry).await;
        if limitations.is_encoder {
            let cause = format!("model '{id}' is an encoder, and cannot generate text");
            return Some(Error::permanent(
                cause,
                "use it for embeddings, and ask a chat model here",
            ));
        }
        let has_no_projector = !may_have_projector(&entry.effective_options());
        let kind = if media.has_image && (has_no_projector || limitations.has_no_vision_encoder) {
            "image"
        } else if media.has_audio && (has_no_projector || limitations.has_no_audio_encoder) {
            "audio"
        } else {
            return None;
        };
        Some(Error::permanent(
            format!("{kind} input is not supported by model '{id}'"),
            "set `mmproj` in its section to a projector for it, or ask another model",
        ))
    }

    /// The feature that the route needs and the section lacks, and the next step.
    async fn missing_feature(
        &self,
        entry: &Arc<Entry>,
        options: &Options,
        route: Route,
    ) -> Option<(&'static str, &'static str)> {
        const SET_PROJECTOR: &str = "set `mmproj` in its section to a projector for audio";
        let has_no_projector = !may_have_projector(options);
        match route {
            Route::Embeddings
                if !embeds(options) && self.limitations(entry).await.makes_no_decisions =>
            {
                Some(("embeddings", "set `embeddings = true` in its section, if it embeds text"))
            }
            Route::Reranking if !ranks(options) => {
                Some(("reranking", "set `reranking = true` in its section, if it is a reranker"))
            }
            Route::Transcription
                if has_no_projector || self.limitations(entry).await.has_no_audio_encoder =>
            {
                Some(("audio input", SET_PROJECTOR))
            }
            Route::Realtime
                if has_no_projector || self.limitations(entry).await.has_no_audio_encoder =>
            {
                Some(("realtime transcription", SET_PROJECTOR))
            }
            Route::Speech if has_no_projector => Some(("audio generation", SET_PROJECTOR)),
            Route::Decision if self.limitations(entry).await.makes_no_decisions => {
                Some(("decisions", "name a decision model"))
            }
            Route::Props if options.switch("props") != Some(true) => {
                Some(("changing global properties", "set `props = true` in its section"))
            }
            _ => None,
        }
    }

    /// What a section's files rule out. They are read once for each version of the section.
    async fn limitations(&self, entry: &Arc<Entry>) -> Limitations {
        let limitations = self.join_or_start_read(entry).await;
        if limitations.is_unreadable {
            self.forget(&entry.section.id);
        }
        limitations
    }

    fn join_or_start_read(&self, entry: &Arc<Entry>) -> Shared<BoxFuture<'static, Limitations>> {
        let mut reads = self.0.lock();
        if let Some(read) = reads.get(&entry.section.id)
            && read.entry.as_ptr() == Arc::as_ptr(entry)
        {
            return read.result.clone();
        }
        let result = read_files(entry.clone()).boxed().shared();
        let read = SharedRead { entry: Arc::downgrade(entry), result: result.clone() };
        reads.insert(entry.section.id.clone(), read);
        result
    }

    /// Makes the next request read the files again, since the user may replace one after an error.
    fn forget(&self, section: &ModelName) {
        self.0.lock().remove(section);
    }
}

/// Reads a section's headers. Files that are slow count as unreadable, and are left to the checks
/// before a load, which name the cause.
async fn read_files(entry: Arc<Entry>) -> Limitations {
    let lane = entry.lane();
    let read = move || {
        HeaderCache::default().open(&entry.invocation()).model.as_ref().map(Limitations::of)
    };
    let limitations = blocking::run(lane, BRIEF_TIMEOUT, read).await.flatten();
    limitations.unwrap_or(Limitations { is_unreadable: true, ..Limitations::default() })
}

fn embeds(options: &Options) -> bool {
    !options.is_for_chat()
}

fn ranks(options: &Options) -> bool {
    options.switch("reranking") == Some(true)
        || (embeds(options) && options.text("pooling") == Some("rank"))
}

/// Whether the options allow for a projector. A download may bring one that no option names.
fn may_have_projector(options: &Options) -> bool {
    let is_named = |key| options.text(key).is_some_and(|value| !value.is_empty());
    is_named("mmproj") || is_named("mmproj-url") || options.names_download()
}
