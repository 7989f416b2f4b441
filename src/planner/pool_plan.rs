//! The figures of a plan for one kind of memory, as `plan --json` has them.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::base::units::Size;
use crate::estimate::footprint::{Basis, MemoryUsage};

/// What a section takes of one GPU, or of RAM.
#[derive(Default, Serialize)]
pub struct PoolPlan {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// The size of each of [`MemoryUsage::PARTS`].
    #[serde(flatten)]
    pub sizes: BTreeMap<&'static str, Size>,
    /// Where each of those figures comes from.
    pub basis: BTreeMap<&'static str, Basis>,
    pub total: Size,
    /// What can be had of it.
    pub available: Option<Size>,
}

impl PoolPlan {
    /// Unless `is_settled`, the engine may still move things at the load, so that no figure counts
    /// as exact.
    pub fn new(name: &str, usage: &MemoryUsage, available: Option<Size>, is_settled: bool) -> Self {
        let mut pool = Self {
            name: name.to_owned(),
            total: usage.total().estimate,
            available,
            ..Self::default()
        };
        for (part, (size, basis)) in MemoryUsage::PARTS.into_iter().zip(usage.parts()) {
            let may_change = basis == Basis::Exact && !is_settled;
            pool.sizes.insert(part, size);
            pool.basis.insert(part, if may_change { Basis::Estimated } else { basis });
        }
        pool
    }
}
