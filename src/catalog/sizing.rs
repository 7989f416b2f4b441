//! A section against this machine's GPUs.

use std::collections::HashMap;
use std::path::PathBuf;

use tokio::sync::Mutex;
use tracing::debug;

use crate::devices::{Available, Card, Claim, Device, Need};
use crate::engine::Invocation;
use crate::estimate::{self, Model, Settings, Spread};
use crate::fault::Fault;
use crate::preset::Variables;
use crate::probe::CardReading;
use crate::units::Size;

/// More use than this is taken for a model or a game, which will not always be there.
const LARGEST_DESKTOP: Size = Size::mib(2048);

#[derive(Debug)]
pub struct Machine {
    pub cards: Vec<Card>,
    /// What the cards have to spare on an ordinary day.
    pub usually_available: Available,
    listings: Mutex<HashMap<(PathBuf, Variables), Vec<Device>>>,
}

impl Machine {
    pub fn new(readings: Vec<CardReading>) -> Self {
        let spare =
            |r: &CardReading| (r.card.uuid.clone(), r.free.max(r.card.capacity - LARGEST_DESKTOP));
        Self {
            usually_available: readings.iter().map(spare).collect(),
            cards: readings.into_iter().map(|reading| reading.card).collect(),
            listings: Mutex::default(),
        }
    }

    pub async fn devices(&self, invocation: &Invocation) -> Vec<Device> {
        let key = (invocation.engine.path.clone(), invocation.device_variables());
        let mut listings = self.listings.lock().await;
        if let Some(devices) = listings.get(&key) {
            return devices.clone();
        }
        listings.entry(key).or_insert(invocation.devices(&self.cards).await).clone()
    }

    pub async fn sizing(&self, invocation: &Invocation) -> Sizing {
        let options = invocation.effective_options();
        let unified_memory = invocation.variable("GGML_CUDA_ENABLE_UNIFIED_MEMORY").is_some();
        Sizing {
            spread: Spread::new(&options, &self.devices(invocation).await),
            settings: Settings::new(&options, unified_memory),
        }
    }

    /// Replaces `n-cpu-moe = auto` by the lowest value that fits into `available`.
    pub async fn resolve_auto(
        &self,
        invocation: &mut Invocation,
        model: Option<&Model>,
        available: &Available,
    ) {
        if invocation.options.text("n-cpu-moe") != Some("auto") {
            return;
        }
        let Sizing { spread, settings } = self.sizing(invocation).await;
        match model.zip(spread.room(available)).filter(|(model, _)| model.header.has_experts()) {
            Some((model, room)) => {
                let lowest =
                    estimate::Fitting { model, settings: &settings, spread: &spread, room }
                        .lowest_cpu_moe();
                invocation
                    .options
                    .replace("n-cpu-moe", lowest.unwrap_or(model.header.blocks()).to_string());
            }
            None => drop(invocation.options.remove("n-cpu-moe")),
        }
    }
}

pub struct Sizing {
    pub spread: Spread,
    pub settings: Settings,
}

impl Sizing {
    /// Fails if what is certain exceeds the cards. `declared` is `gateway.vram`.
    pub fn claim(&self, model: Option<&Model>, declared: Option<Size>) -> Result<Claim, Fault> {
        let Self { spread, settings } = self;
        let need = match (declared, model) {
            (Some(size), _) => Need::exact(size),
            (None, Some(model)) => {
                spread.with_reserve(estimate::need(model, settings), settings.spare_for_fit())
            }
            // Nothing is known of it, so it gets the card to itself.
            (None, None) => Need::estimated(Size::MAX),
        };
        debug!("VRAM in bytes: at least {}, about {}", need.least.0, need.full.0);
        let Some(room) = spread.capacity().filter(|capacity| need.least > *capacity) else {
            return Ok(spread.claim(need));
        };
        let has = format!("{} has {room}", spread.describe());
        let Some(model) = model.filter(|_| declared.is_none()) else {
            let cause = format!("gateway.vram declares {}, and {has}", need.least);
            return Err(Fault::lasting(cause, "lower gateway.vram, or remove it"));
        };
        let next_step = match (estimate::Fitting { model, settings, spread, room })
            .single_changes()
            .as_slice()
        {
            [] => "lower both ctx-size and n-gpu-layers, or use a smaller quantisation".to_owned(),
            changes => format!("it should fit with `{}`", changes.join("` or `")),
        };
        Err(Fault::lasting(
            format!("its weights and context need {} of VRAM, and {has}", need.least),
            format!("{next_step} (`gateway.vram = 0` skips this check)"),
        ))
    }
}
