//! Whether RAM's bandwidth is what holds the models back.

use std::sync::Arc;

use super::check::Check;
use crate::catalog::entry::Entry;
use crate::catalog::files::HeaderCache;
use crate::estimate::speed::forecast::Limit;
use crate::planner::sizing::MemoryPlanner;
use crate::planner::speed::{ImaginedBandwidths, SpeedPlanner};

/// The most models that are named.
const MOST_NAMED: usize = 3;

/// Names the models whose tokens spend most of their time reading RAM. `None` if there are none.
/// That is how such a model runs, and so no fault.
pub async fn ram_ceiling(entries: &[Arc<Entry>], planner: &MemoryPlanner) -> Option<Check> {
    let speeds = SpeedPlanner::new(planner, ImaginedBandwidths::default());
    let mut headers = HeaderCache::default();
    let mut held_back = Vec::new();
    for entry in entries.iter().filter(|entry| entry.section.error.is_none()) {
        let invocation = entry.invocation();
        let files = headers.open(&invocation);
        if let Some(sized) = planner.size_against_usual_room(invocation, &files).await
            && let Ok(forecast) = speeds.forecast(&sized, 0)
            && forecast.generation.limit == Limit::Ram
            && !forecast.is_guess
        {
            held_back.push(format!("'{}' at {}", entry.section.id, forecast.generation));
        }
    }
    if held_back.is_empty() {
        return None;
    }
    if held_back.len() > MOST_NAMED {
        let others = held_back.split_off(MOST_NAMED).len();
        held_back.push(format!("and {others} more"));
    }
    let ram = speeds.measured_ram()?;
    let doubt = if ram.is_disturbed { " or more (the machine was busy)" } else { "" };
    let message = format!(
        "RAM reads {:.0} GB/s{doubt}, which is the ceiling for {}",
        ram.bandwidth,
        held_back.join(", ")
    );
    let hint = "a smaller quant or more of it on the GPU helps; so do modules in every channel of RAM, and XMP or EXPO in the firmware";
    Some(Check::ok("speed", message).with_hint(hint))
}
