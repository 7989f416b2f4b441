//! All that can be known of a section before anything is evicted for it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tracing::debug;

use super::{Catalog, files};
use crate::devices::{Claim, Device, Need};
use crate::diagnostic::Diagnostic;
use crate::estimate::{self, Model, Settings, Spread};
use crate::fault::Fault;
use crate::preset::{Options, Section};
use crate::schedule::Profile;
use crate::units::{ModelId, Size};

/// Later loads wait their turn behind this one, so a dead network mount must not hold it for ever.
const DISK_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Inspector {
    catalog: Arc<Catalog>,
    devices: Vec<Device>,
    /// Spares a swap the dry run while nothing has changed.
    passed: Mutex<HashMap<ModelId, Profile>>,
}

impl Inspector {
    pub fn new(catalog: Arc<Catalog>, devices: Vec<Device>) -> Self {
        Self { catalog, devices, passed: Mutex::default() }
    }

    pub async fn inspect(self: Arc<Self>, model: &ModelId) -> Result<Profile, Fault> {
        let section = self.catalog.find(model)?.clone();
        let (inspector, subject) = (self.clone(), section.clone());
        let reading = tokio::task::spawn_blocking(move || inspector.read_files(&subject));
        let outcome = match tokio::time::timeout(DISK_TIMEOUT, reading).await {
            Ok(Ok(Ok(profile))) => self.try_options(&section, profile).await,
            Ok(Ok(Err(fault))) => Err(fault),
            _ => Err(Fault::passing(
                "its files do not answer",
                "check the disk or mount that holds them",
            )),
        };
        outcome.map_err(|fault| Fault {
            cause: format!("model '{model}' cannot load: {}", fault.cause),
            ..fault
        })
    }

    fn passed(&self) -> MutexGuard<'_, HashMap<ModelId, Profile>> {
        self.passed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn known(&self, section: &Section, revision: u64) -> Option<Profile> {
        self.passed().get(&section.id).filter(|known| known.revision == revision).cloned()
    }

    fn read_files(&self, section: &Section) -> Result<Profile, Fault> {
        let as_fault =
            |problem: &Diagnostic| Fault::lasting(self.catalog.locate(problem), &problem.hint);
        if let Some(problem) = &section.error {
            return Err(as_fault(problem));
        }
        let engine = &self.catalog.engine;
        let options = engine.with_inherited(&section.options);
        let revision = files::revision(&engine.path, &options);
        if let Some(profile) = self.known(section, revision) {
            return Ok(profile);
        }
        let model = files::open(&options).map_err(|problem| as_fault(&problem))?;
        Ok(Profile {
            claim: self.claim(model.as_ref(), &options, section.policy.vram)?,
            pin: section.policy.pin,
            ttl: section.policy.ttl,
            revision,
        })
    }

    async fn try_options(&self, section: &Section, profile: Profile) -> Result<Profile, Fault> {
        if self.known(section, profile.revision).is_none() {
            self.catalog.engine.dry_run(&section.options).await?;
            self.passed().insert(section.id.clone(), profile.clone());
        }
        Ok(profile)
    }

    fn claim(
        &self,
        model: Option<&Model>,
        options: &Options,
        declared: Option<Size>,
    ) -> Result<Claim, Fault> {
        let spread = Spread::new(options, &self.devices);
        let unified_memory = std::env::var_os("GGML_CUDA_ENABLE_UNIFIED_MEMORY").is_some();
        let settings = Settings::new(options, unified_memory);
        let need = match (declared, model) {
            (Some(size), _) => Need::exact(size),
            (None, Some(model)) => {
                spread.with_reserve(estimate::need(model, &settings), settings.spare_for_fit())
            }
            // Nothing is known of a download, so it gets the card to itself.
            (None, None) => Need::estimated(Size::MAX),
        };
        debug!("VRAM in bytes: at least {}, about {}", need.least.0, need.full.0);
        let Some(capacity) = spread.capacity().filter(|capacity| need.least > *capacity) else {
            return Ok(spread.claim(need));
        };
        let has = format!("{} has {capacity}", spread.describe());
        let Some(model) = model.filter(|_| declared.is_none()) else {
            let cause = format!("gateway.vram declares {}, and {has}", need.least);
            return Err(Fault::lasting(cause, "lower gateway.vram, or remove it"));
        };
        let next_step = match estimate::settings_that_fit(model, &settings, &spread).as_slice() {
            [] => "lower both ctx-size and n-gpu-layers, or use a smaller quantisation".to_owned(),
            changes => format!("it should fit with `{}`", changes.join("` or `")),
        };
        Err(Fault::lasting(
            format!("its weights and context need {} of VRAM, and {has}", need.least),
            format!("{next_step} (`gateway.vram = 0` skips this check)"),
        ))
    }
}
