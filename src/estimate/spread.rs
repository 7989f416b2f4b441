//! Which GPUs a section uses, and what it asks of each.

use std::collections::HashSet;

use super::RESERVE;
use crate::devices::{Available, Claim, Device, Need};
use crate::preset::Options;
use crate::units::Size;

/// The GPUs that a section uses, each with its share of the model.
#[derive(Debug)]
pub struct Spread(Vec<(Device, f64)>);

impl Spread {
    pub fn new(options: &Options, listed: &[Device]) -> Self {
        let mut devices: Vec<Device> = match options.text("device") {
            Some(names) => {
                let named = |name: &str| listed.iter().find(|d| d.name.eq_ignore_ascii_case(name));
                names.split(',').filter_map(named).cloned().collect()
            }
            // The engine uses an integrated GPU only where there is no other.
            None if listed.iter().all(Device::looks_integrated) => listed.to_vec(),
            None => listed.iter().filter(|device| !device.looks_integrated()).cloned().collect(),
        };
        // A build with two backends lists one card twice, and uses the first entry.
        let mut pools = HashSet::new();
        devices.retain(|device| pools.insert(device.pool()));

        let main = options.integer("main-gpu").unwrap_or(0);
        let split: Option<Vec<f64>> = options.text("tensor-split").map(|list| {
            let shares = list.split([',', '/']).map(|share| share.trim().parse());
            shares.map(|share| share.unwrap_or(0.0)).collect()
        });
        let split =
            split.filter(|shares| shares.iter().take(devices.len()).any(|share| *share > 0.0));
        let weighed = devices.into_iter().enumerate().map(|(index, device)| {
            let weight = match &split {
                _ if options.text("split-mode") == Some("none") => f64::from(index as i64 == main),
                Some(shares) => shares.get(index).copied().unwrap_or(0.0),
                None => device.capacity.0.max(1) as f64,
            };
            (device, weight)
        });
        let used: Vec<(Device, f64)> = weighed.filter(|(_, weight)| *weight > 0.0).collect();
        let total: f64 = used.iter().map(|(_, weight)| weight).sum();
        Self(used.into_iter().map(|(d, weight)| (d, weight / total)).collect())
    }

    /// The memory of these GPUs together, if the driver vouches for every one.
    pub fn capacity(&self) -> Option<Size> {
        let known = |(device, _): &(Device, f64)| device.card.is_some().then_some(device.capacity);
        self.0.iter().map(known).sum::<Option<Size>>().filter(|_| !self.0.is_empty())
    }

    /// What can be had of these GPUs together; `None` without any. One that is not in `available`
    /// is taken to carry a desktop.
    pub fn room(&self, available: &Available) -> Option<Size> {
        let of = |(device, _): &(Device, f64)| {
            available.get(&device.pool()).copied().unwrap_or(device.capacity - Size::mib(1024))
        };
        (!self.0.is_empty()).then(|| self.0.iter().map(of).sum())
    }

    pub fn describe(&self) -> String {
        let names: Vec<&str> = self.0.iter().map(|(d, _)| d.description.as_str()).collect();
        names.join(" and ")
    }

    /// `need`, plus what each card costs for being used at all.
    pub fn with_reserve(&self, need: Need, spare: Size) -> Need {
        need + Need::estimated((RESERVE + spare).times(self.0.len() as f64))
    }

    /// The engine splits by layers and by free memory, so a share is only an estimate. Certain
    /// for one card is what the others cannot take.
    pub fn claim(&self, need: Need) -> Claim {
        let capacity = self.capacity().unwrap_or(Size::MAX);
        let on = |(device, share): &(Device, f64)| {
            let elsewhere = if self.0.len() == 1 { Size::ZERO } else { capacity - device.capacity };
            let least = need.least - elsewhere;
            let full = need.full.times(*share).max(least);
            (device.pool(), Need { least, full })
        };
        self.0.iter().map(on).collect()
    }
}
