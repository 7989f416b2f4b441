//! The settings with which a section fits into a given room.

use super::settings::Context;
use super::{Model, Settings, Spread, need};
use crate::units::Size;

pub struct Fitting<'a> {
    pub model: &'a Model,
    pub settings: &'a Settings,
    pub spread: &'a Spread,
    pub room: Size,
}

impl Fitting<'_> {
    fn fits_with(&self, change: impl Fn(&mut Settings)) -> bool {
        let mut changed = self.settings.clone();
        change(&mut changed);
        self.spread.with_reserve(need(self.model, &changed), changed.spare_for_fit()).full
            <= self.room
    }

    pub fn fits(&self) -> bool {
        self.fits_with(|_| {})
    }

    pub fn lowest_cpu_moe(&self) -> Option<u64> {
        let header = &self.model.header;
        let mut counts = (0..=header.blocks()).take_while(|_| header.has_experts());
        counts.find(|count| self.fits_with(|settings| settings.cpu_moe = *count))
    }

    /// A power of two, from 4,096 to 262,144.
    pub fn largest_context(&self) -> Option<u64> {
        let mut sizes = (12..=18).rev().map(|power| 1 << power);
        sizes.find(|tokens| self.fits_with(|settings| settings.context = Context::Tokens(*tokens)))
    }

    pub fn most_gpu_layers(&self) -> Option<u64> {
        let mut counts = (0..=self.model.header.blocks()).rev();
        counts.find(|count| self.fits_with(|settings| settings.gpu_layers = Some(*count)))
    }

    /// Changes that would each be enough, such as `n-cpu-moe = 20`.
    pub fn single_changes(&self) -> Vec<String> {
        let cpu_moe = self.lowest_cpu_moe();
        // Moving whole layers costs far more speed than moving their experts.
        let layers = self.most_gpu_layers().filter(|_| cpu_moe.is_none());
        let changes = [
            ("n-cpu-moe", cpu_moe),
            ("ctx-size", self.largest_context()),
            ("n-gpu-layers", layers),
        ];
        changes.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}", value?))).collect()
    }
}
