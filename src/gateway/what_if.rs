//! What a section would take, and how fast it would run, with other settings. Nothing is changed.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::handle::Handle;
use crate::base::error::Error;
use crate::blocking;
use crate::catalog::entry::Entry;
use crate::planner::adjustment::{Adjustment, Controls};
use crate::planner::section_plan::SectionPlan;

/// Sizing may run `llama-fit-params`, so only so many run at once, however fast a slider moves.
static PLACES: Semaphore = Semaphore::const_new(2);

impl Handle {
    /// Plans a section with `adjustments` over its own settings, for the memory as it is now.
    pub async fn what_if(
        &self,
        entry: Arc<Entry>,
        adjustments: &[Adjustment],
    ) -> Result<(SectionPlan, Controls), Error> {
        entry.require_llama("sized")?;
        let (mut invocation, files) = self.preflight.forecasts.open(&entry).await?;
        entry.check(&files)?;
        if files.model.is_none() {
            let error = Error::permanent("is not downloaded yet", "load it once to download it");
            return Err(error.about_model(&entry.section.id));
        }
        for adjustment in adjustments {
            adjustment.apply(&mut invocation)?;
        }
        let _place = PLACES.acquire().await;
        let overview = self.overview(true).await?;
        let room = overview.room.for_model(&self.catalog().processes_of(&entry.section.id));
        let speeds = self.speed_planner(&overview).await;
        let planner = self.preflight.planner();
        let sized = planner.size(&mut invocation, &files, &room.available()).await?;
        let describe = move || {
            let mut plan =
                SectionPlan::of_sized(&entry, &files, Ok(sized), &planner.machine, &room);
            plan.add_speed(&speeds, 0);
            let controls = plan.sized().and_then(Controls::of);
            let unsized_error = Error::permanent("cannot be sized", "see `warmbunk plan`");
            Ok((plan, controls.ok_or(unsized_error.about_model(&entry.section.id))?))
        };
        blocking::compute(describe).await
    }
}
