//! The few settings that a client may try out on a section: context, cache type and offload.
//!
//! Each is a number or one of a few words, so nothing that a client sends can name a file, a
//! command or a variable. They are only ever planned with, and never loaded or written.

use serde::Serialize;

use super::sizing::SizedModel;
use crate::backend::llama::invocation::Invocation;
use crate::base::diagnostic::shorten;
use crate::base::error::Error;
use crate::llama::options::{Options, Value};

const KEYS: [&str; 5] = ["ctx-size", "cache-type-k", "cache-type-v", "n-cpu-moe", "n-gpu-layers"];
const CACHE_TYPES: [&str; 3] = ["f16", "q8_0", "q4_0"];
/// No model is trained for a longer context, and none has so many layers.
const MOST_TOKENS: u64 = 1 << 24;
const MOST_LAYERS: u64 = 9999;

/// One setting with a value that is known to be harmless.
#[derive(Clone, Debug, PartialEq)]
pub struct Adjustment {
    pub key: &'static str,
    pub value: String,
}

impl Adjustment {
    /// Reads a key and its value, and refuses all but the few that can be tried out.
    pub fn parse(key: &str, text: &str) -> Result<Self, Error> {
        let Some(key) = KEYS.into_iter().find(|known| *known == key) else {
            return Err(Error::permanent(
                format!("`{}` cannot be tried out here", shorten(key)),
                format!("choose among {}, or use `warmbunk plan --set`", KEYS.join(", ")),
            ));
        };
        let number = |least: u64, most: u64| {
            let number = text.parse().ok().filter(|number| (least..=most).contains(number));
            number
                .map(|number| number.to_string())
                .ok_or(format!("a number from {least} to {most}"))
        };
        let value = match key {
            "ctx-size" => number(1, MOST_TOKENS),
            "n-cpu-moe" if text == "auto" => Ok(text.to_owned()),
            "n-cpu-moe" => number(0, MOST_LAYERS).map_err(|wanted| wanted + ", or auto"),
            "n-gpu-layers" => number(0, MOST_LAYERS),
            _ if CACHE_TYPES.contains(&text) => Ok(text.to_owned()),
            _ => Err(format!("one of {}", CACHE_TYPES.join(", "))),
        };
        let value = value.map_err(|wanted| {
            Error::permanent(
                format!("`{key}` cannot be `{}`", shorten(text)),
                format!("give {wanted}"),
            )
        })?;
        Ok(Self { key, value })
    }

    /// What else has to change in a section with `options` for `adjustments` to have an effect:
    /// `cpu-moe` keeps every expert in RAM, whatever `n-cpu-moe` says.
    pub fn implied_by(adjustments: &[Self], options: &Options) -> Option<Self> {
        let moves_experts = adjustments.iter().any(|each| each.key == "n-cpu-moe");
        (moves_experts && options.switch("cpu-moe") == Some(true))
            .then(|| Self { key: "cpu-moe", value: false.to_string() })
    }

    /// Sets it in `invocation`. Fails if the engine has no such option.
    pub fn apply(&self, invocation: &mut Invocation) -> Result<(), Error> {
        let found = invocation.engine.flags.find(self.key).ok_or_else(|| {
            let cause = format!("the engine has no option `{}`", self.key);
            Error::permanent(cause, "use a newer llama.cpp")
        })?;
        let value = self.value.parse().map_or(Value::Text(self.value.clone()), Value::Switch);
        invocation.options.set(&found.flag, value, None);
        Ok(())
    }
}

/// Where a section's adjustable settings stand, and how far they go.
#[derive(Serialize)]
pub struct Controls {
    /// The context for all slots together, as `--fit` would leave it.
    pub ctx_size: u64,
    /// The largest that is of use.
    pub most_ctx_size: u64,
    pub cache_type_k: String,
    pub cache_type_v: String,
    /// The types that its cache can have.
    pub cache_types: &'static [&'static str],
    /// The layers on the GPUs, of which the output is one. `None` without a GPU.
    pub n_gpu_layers: Option<u64>,
    pub most_n_gpu_layers: u64,
    /// The layers whose experts are in RAM. `None` where that setting would do nothing.
    pub n_cpu_moe: Option<u64>,
    pub most_n_cpu_moe: u64,
    /// Whether `n-cpu-moe` is `auto`.
    pub is_auto: bool,
}

impl Controls {
    /// `None` without the section's weights.
    pub fn of(sized: &SizedModel) -> Option<Self> {
        let estimator = sized.estimator()?;
        let header = &estimator.model.header;
        let settings = estimator.fitted().map_or(sized.settings.clone(), |fitted| fitted.settings);
        let main = &settings.main;
        let ctx_size = settings.context.largest(header);
        let longest = settings.longest_request(header).unwrap_or(0);
        let has_gpu = !sized.devices.is_empty() && main.devices.as_deref() != Some("none");
        let layers = header.blocks() + 1;
        let most_n_cpu_moe = estimator.highest_useful_cpu_moe();
        // An `override-tensor` may keep all experts in RAM already.
        let weights_in_ram = |count| estimator.footprint_at(count).host.weights;
        let can_move_experts = has_gpu && weights_in_ram(0) != weights_in_ram(most_n_cpu_moe);
        let in_ram = main.cpu_moe.max(main.kept_in_ram.len() as u64).min(most_n_cpu_moe);
        let [cache_type_k, cache_type_v] = main.cache_types.clone();
        Some(Self {
            ctx_size,
            most_ctx_size: longest.saturating_mul(settings.streams()).min(MOST_TOKENS),
            cache_type_k,
            cache_type_v,
            cache_types: if estimator.can_quantise_cache() {
                &CACHE_TYPES
            } else {
                &CACHE_TYPES[..1]
            },
            n_gpu_layers: has_gpu.then_some(main.gpu_layers.unwrap_or(layers).min(layers)),
            most_n_gpu_layers: layers.min(MOST_LAYERS),
            n_cpu_moe: can_move_experts.then_some(in_ram),
            most_n_cpu_moe: most_n_cpu_moe.min(MOST_LAYERS),
            is_auto: sized.is_auto,
        })
    }
}
