//! The settings with which a section that is too large would fit.

use std::collections::BTreeMap;

use super::sizing::SizedModel;
use crate::base::units::Size;
use crate::estimate::estimator::Estimator;
use crate::estimate::load_history::LoadHistory;
use crate::estimate::settings::{Context, Settings};

/// A shorter context than this is not worth advising.
const SHORTEST_CONTEXT: u64 = 4096;

/// Keys and values of a section that make it fit, if they are all set.
pub type Remedy = BTreeMap<String, String>;

/// The remedies for a section, of which any one is enough. `ram` is what it could have of RAM.
/// There are none if its size is not the trouble, or if only a smaller file would help.
pub fn remedies(sized: &SizedModel, ram: Option<Size>) -> Vec<Remedy> {
    let Some(estimator) = sized.estimator() else {
        return Vec::new();
    };
    let estimator = Estimator { ram, ..estimator };
    if estimator.fits() {
        return Vec::new();
    }
    let context = estimator.largest_context().filter(|tokens| *tokens >= SHORTEST_CONTEXT);
    let context = context.map(|tokens| remedy(&[("ctx-size", 1 << tokens.ilog2())]));
    let found = [placement(&estimator).map(|change| remedy(&[change])), smaller_cache(&estimator)];
    let mut remedies: Vec<Remedy> = found.into_iter().chain([context]).flatten().collect();
    if remedies.is_empty() {
        let settings =
            Settings { context: Context::Tokens(SHORTEST_CONTEXT), ..sized.settings.clone() };
        let history = LoadHistory::default();
        let change = placement(&Estimator { settings: &settings, history: &history, ..estimator });
        remedies.extend(change.map(|change| remedy(&[("ctx-size", SHORTEST_CONTEXT), change])));
    }
    remedies
}

fn remedy(changes: &[(&str, u64)]) -> Remedy {
    changes.iter().map(|(key, value)| ((*key).to_owned(), value.to_string())).collect()
}

/// The least that has to leave the GPUs, if RAM can take it. Experts go first, since moving whole
/// layers costs far more speed.
fn placement(estimator: &Estimator) -> Option<(&'static str, u64)> {
    let on_gpus = Estimator { ram: None, ..*estimator };
    if let Some(count) = on_gpus.lowest_cpu_moe() {
        let fits = estimator.has_room_for(&estimator.footprint_at(count));
        return fits.then_some(("n-cpu-moe", count));
    }
    let layers = on_gpus.most_gpu_layers()?;
    let mut settings = estimator.settings.clone();
    settings.main.gpu_layers = Some(layers);
    estimator.has_room_for(&estimator.footprint_with(&settings)).then_some(("n-gpu-layers", layers))
}

/// A q8_0 cache, if that is enough. A smaller type costs quality, and is not advised.
fn smaller_cache(estimator: &Estimator) -> Option<Remedy> {
    const TYPE: &str = "q8_0";
    let mut settings = estimator.settings.clone();
    settings.main.cache_types = [TYPE; 2].map(str::to_owned);
    let fits = estimator.can_quantise_cache()
        && estimator.has_room_for(&estimator.footprint_with(&settings));
    let keys = ["cache-type-k", "cache-type-v"];
    fits.then(|| keys.into_iter().map(|key| (key.to_owned(), TYPE.to_owned())).collect())
}
