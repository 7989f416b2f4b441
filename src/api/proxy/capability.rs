//! Whether a section's engine would refuse a route, found out before anything is evicted for it.
//!
//! Only what is certain is refused. What the options and the files leave open is the engine's to say.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use axum::http::StatusCode;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use crate::api::request::media::Media;
use crate::api::request::route::Route;
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::blocking::{self, BRIEF_TIMEOUT};
use crate::catalog::entry::Entry;
use crate::catalog::files::Headers;
use crate::estimate::Model;
use crate::gguf::Meta;
use crate::llama::options::Options;

/// A request that cannot work, with the status that the engine would give it.
pub struct Refusal {
    pub status: StatusCode,
    pub error: Error,
}

/// What a model's files say that it cannot do. What is unknown is false.
#[derive(Clone, Copy, Default)]
struct Lacks {
    /// Its weights cannot be read, which a download may change.
    weights: bool,
    /// It keeps no cache, and so cannot generate.
    generation: bool,
    /// A decision model embeds without the option, so this bears on embeddings too.
    decisions: bool,
    /// It has a projector, but only for images.
    audio_input: bool,
    /// It has a projector, but only for sound.
    image_input: bool,
}

impl Lacks {
    fn of(model: &Model) -> Self {
        let architecture = model.header.architecture();
        let lacks_encoder = |key: &str| {
            let projector = model.projector.as_ref();
            projector.is_some_and(|it| it.metadata.get(key).is_none_or(|it| *it == Meta::Number(0)))
        };
        Self {
            weights: false,
            generation: architecture.ends_with("bert")
                || architecture.contains("-bert-")
                || architecture.starts_with("gemma-embedding"),
            decisions: model.header.parameter("decision.type").is_none(),
            audio_input: lacks_encoder("clip.has_audio_encoder"),
            image_input: lacks_encoder("clip.has_vision_encoder"),
        }
    }
}

/// A reading of a section's files, which all of its requests share.
type Reading = (Weak<Entry>, Shared<BoxFuture<'static, Lacks>>);

#[derive(Default)]
pub struct Capabilities(Mutex<HashMap<ModelName, Reading>>);

impl Capabilities {
    /// `path` is decoded.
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
            self.readings().remove(id);
            return Some(Refusal { status: StatusCode::INTERNAL_SERVER_ERROR, error });
        }
        let options = entry.effective_options();
        if path == "/v1/embeddings" && options.text("pooling") == Some("none") && embeds(&options) {
            let cause = format!("model '{id}' has `pooling = none`, which is not OAI compatible");
            let error = Error::permanent(cause, "set another `pooling`, or use /embeddings");
            return Some(Refusal { status: StatusCode::BAD_REQUEST, error });
        }
        let (feature, next_step) = self.missing_feature(entry, &options, route).await?;
        // The user may now replace a file, so the next request reads them again.
        self.readings().remove(id);
        let error = Error::permanent(format!("model '{id}' does not support {feature}"), next_step);
        Some(Refusal { status: StatusCode::NOT_IMPLEMENTED, error })
    }

    async fn why_no_generation(&self, entry: &Arc<Entry>, media: Media) -> Option<Error> {
        let id = &entry.section.id;
        let lacks = self.lacks(entry).await;
        if lacks.generation {
            let cause = format!("model '{id}' is an encoder, and cannot generate text");
            return Some(Error::permanent(
                cause,
                "use it for embeddings, and ask a chat model here",
            ));
        }
        let has_no_projector = !may_have_projector(&entry.effective_options());
        let kind = if media.has_image && (has_no_projector || lacks.image_input) {
            "image"
        } else if media.has_audio && (has_no_projector || lacks.audio_input) {
            "audio"
        } else {
            return None;
        };
        Some(Error::permanent(
            format!("{kind} input is not supported by model '{id}'"),
            "set `mmproj` in its section to a projector for it, or ask another model",
        ))
    }

    /// What the route needs and the section lacks, and the next step.
    async fn missing_feature(
        &self,
        entry: &Arc<Entry>,
        options: &Options,
        route: Route,
    ) -> Option<(&'static str, &'static str)> {
        const SET_PROJECTOR: &str = "set `mmproj` in its section to a projector for audio";
        let has_no_projector = !may_have_projector(options);
        match route {
            Route::Embeddings if !embeds(options) && self.lacks(entry).await.decisions => {
                Some(("embeddings", "set `embeddings = true` in its section, if it embeds text"))
            }
            Route::Reranking if !ranks(options) => {
                Some(("reranking", "set `reranking = true` in its section, if it is a reranker"))
            }
            Route::Transcription if has_no_projector || self.lacks(entry).await.audio_input => {
                Some(("audio input", SET_PROJECTOR))
            }
            Route::Realtime if has_no_projector || self.lacks(entry).await.audio_input => {
                Some(("realtime transcription", SET_PROJECTOR))
            }
            Route::Speech if has_no_projector => Some(("audio generation", SET_PROJECTOR)),
            Route::Decision if self.lacks(entry).await.decisions => {
                Some(("decisions", "name a decision model"))
            }
            Route::Props if options.switch("props") != Some(true) => {
                Some(("changing global properties", "set `props = true` in its section"))
            }
            _ => None,
        }
    }

    /// The files are read once for each version of a section.
    async fn lacks(&self, entry: &Arc<Entry>) -> Lacks {
        let reading = {
            let mut readings = self.readings();
            match readings.get(&entry.section.id) {
                Some((read, reading)) if read.as_ptr() == Arc::as_ptr(entry) => reading.clone(),
                _ => {
                    let reading = read_files(entry.clone()).boxed().shared();
                    let known = (Arc::downgrade(entry), reading.clone());
                    readings.insert(entry.section.id.clone(), known);
                    reading
                }
            }
        };
        let lacks = reading.await;
        if lacks.weights {
            self.readings().remove(&entry.section.id);
        }
        lacks
    }

    fn readings(&self) -> MutexGuard<'_, HashMap<ModelName, Reading>> {
        blocking::lock(&self.0)
    }
}

/// Files that take long are left to the checks before a load, which name the cause.
async fn read_files(entry: Arc<Entry>) -> Lacks {
    let lane = entry.lane();
    let read = move || Headers::default().open(&entry.invocation()).model.as_ref().map(Lacks::of);
    let lacks = blocking::run(lane, BRIEF_TIMEOUT, read).await.flatten();
    lacks.unwrap_or(Lacks { weights: true, ..Lacks::default() })
}

fn embeds(options: &Options) -> bool {
    !options.is_for_chat()
}

fn ranks(options: &Options) -> bool {
    options.switch("reranking") == Some(true)
        || (embeds(options) && options.text("pooling") == Some("rank"))
}

/// A download may bring a projector that no option names.
fn may_have_projector(options: &Options) -> bool {
    let is_named = |key| options.text(key).is_some_and(|value| !value.is_empty());
    is_named("mmproj") || is_named("mmproj-url") || options.names_download()
}
