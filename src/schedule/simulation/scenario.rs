//! The machine and the models that a seed stands for.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::base::devices::Need;
use crate::base::ids::{PoolId, ProcessKey};
use crate::base::units::Size;
use crate::schedule::messages::{ModelProfile, TurnPolicy};

pub const CAPACITY: Size = Size::mib(16_000);
pub const RAM: Size = Size::mib(32_000);

/// A simulated model.
pub struct Model {
    /// `None` if it fails its inspection.
    pub profile: Option<ModelProfile>,
    /// What it really takes of each pool.
    pub takes: BTreeMap<PoolId, Size>,
    pub resident: Size,
    /// How many of a hundred loads fail.
    pub failing_loads: u8,
}

/// All that a seed decides before a run begins.
pub struct Scenario {
    pub rng: Rng,
    pub models_max: Option<usize>,
    pub models: BTreeMap<ProcessKey, Model>,
    /// The pools that the driver can read.
    pub watched: Vec<PoolId>,
    pub reports_processes: bool,
    pub other_programs_change: bool,
    pub longest_release: Duration,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let pools: Vec<PoolId> =
            (0..rng.u8(1..=2)).map(|number| format!("card{number}").into()).collect();
        let models =
            (0..rng.u8(2..=7)).map(|number| (format!("m{number}").into(), model(&mut rng, &pools)));
        Self {
            models: models.collect(),
            models_max: (rng.u8(0..3) == 0).then(|| rng.usize(1..=3)),
            watched: pools.iter().filter(|_| rng.u8(0..8) > 0).cloned().collect(),
            reports_processes: rng.bool(),
            other_programs_change: rng.u8(0..3) == 0,
            longest_release: Duration::from_millis(rng.u64(0..8_000)),
            rng,
        }
    }
}

fn model(rng: &mut Rng, pools: &[PoolId]) -> Model {
    let mut profile = ModelProfile {
        pin: rng.u8(0..10) == 0,
        ttl: (rng.u8(0..4) == 0).then(|| Duration::from_secs(rng.u64(1..30))),
        turns: TurnPolicy {
            hold: Duration::from_millis(rng.u64(0..3_000)),
            patience: rng.bool().then(|| Duration::from_secs(rng.u64(0..20))),
        },
        ..ModelProfile::default()
    };
    let resident = Size::mib(if rng.u8(0..3) == 0 { rng.u64(0..30_000) } else { 300 });
    profile.ram.private = Need::exact(resident);
    let mut takes = BTreeMap::new();
    for pool in pools {
        if rng.u8(0..5) == 0 {
            continue;
        }
        let certain = rng.u64(500..15_000);
        let estimate = certain + rng.u64(0..3_000);
        takes.insert(pool.clone(), Size::mib(rng.u64(certain..=estimate)));
        profile.claim.insert(
            pool.clone(),
            Need { certain: Size::mib(certain), estimate: Size::mib(estimate) },
        );
    }
    Model {
        profile: (rng.u8(0..15) > 0).then_some(profile),
        takes,
        resident,
        failing_loads: [0, 0, 10, 100][rng.usize(0..4)],
    }
}
