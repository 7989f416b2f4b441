//! Which sections can be loaded beside each other.

use super::section_plan::SectionPlan;
use crate::base::devices::{Available, ram_demand};
use crate::base::units::Size;

/// Whether these sections can all be loaded at once.
fn fit_together(plans: &[&SectionPlan], ram: Option<Size>) -> bool {
    let mut taken = Available::new();
    for (pool, demand) in plans.iter().flat_map(|plan| &plan.demands) {
        let sum = taken.entry(pool.clone()).or_default();
        *sum += demand.need;
        if *sum > demand.room {
            return false;
        }
    }
    ram.is_none_or(|ram| ram_demand(plans.iter().map(|plan| plan.ram), ram) <= ram)
}

/// Fills in `runs_beside`, and says whether all fit at once.
pub fn find_neighbours(reports: &mut [SectionPlan], ram: Option<Size>) -> bool {
    let usable: Vec<usize> =
        (0..reports.len()).filter(|index| !reports[*index].is_problem()).collect();
    for &index in &usable {
        let beside = usable.iter().filter(|other| **other != index).map(|other| &reports[*other]);
        let beside = beside.filter(|other| fit_together(&[&reports[index], other], ram));
        reports[index].runs_beside = beside.map(|other| other.id.clone()).collect();
    }
    usable.len() == reports.len() && fit_together(&reports.iter().collect::<Vec<_>>(), ram)
}
