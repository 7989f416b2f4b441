//! Which quant of a repository to take on this machine, and why.

use super::machine::Machine;
use super::section_plan::SectionPlan;
use crate::models::hub::listing::Quant;

/// The tokens a second at which an answer appears a little faster than people read.
const READING_SPEED: f64 = 10.0;

/// Below so many bits a weight, a model gets noticeably worse.
const SOUND_BITS: u64 = 4;
/// Above so many, it gets slower and no better.
const AMPLE_BITS: u64 = 8;

/// The quant to take, if any fits, and a sentence that says why.
pub struct Recommendation {
    pub quant: Option<Quant>,
    pub reason: String,
}

/// A quant with its plan.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    quant: &'a Quant,
    plan: &'a SectionPlan,
}

impl Candidate<'_> {
    /// The bits that its name gives a weight: 4 for `IQ4_XS`, 16 for `BF16`.
    fn bits(&self) -> Option<u64> {
        let tag = self.quant.tag.rsplit(['-', '.']).next()?;
        let mut numbers = tag.split(|letter: char| !letter.is_ascii_digit());
        numbers.find(|digits| !digits.is_empty())?.parse().ok()
    }

    fn speed(&self) -> Option<f64> {
        self.plan.generation_tps.as_ref().map(|speed| speed.expected)
    }

    fn is_fast_enough(&self) -> bool {
        self.speed().is_none_or(|speed| speed >= READING_SPEED)
    }
}

/// Chooses among `quants`, the smallest first, each of which has its plan in `plans`.
///
/// It is the largest that fits with the longest context that any gets, leaves other programs some
/// RAM, and is fast enough to read along. A demand that no quant meets is dropped.
pub fn choose(quants: &[Quant], plans: &[&SectionPlan], machine: &Machine) -> Recommendation {
    let all: Vec<Candidate> =
        quants.iter().zip(plans).map(|(quant, plan)| Candidate { quant, plan }).collect();
    let mut left = all.clone();
    left.retain(|candidate| !candidate.plan.is_problem());
    let Some(&smallest) = left.first() else {
        return Recommendation { quant: None, reason: why_none_fits(&all) };
    };
    let context = left.iter().map(|candidate| candidate.plan.context_length).max().flatten();
    keep_if_any(&mut left, |candidate| candidate.plan.context_length == context);
    let ram = machine.ram_for_a_model();
    let leaves_ram = |candidate: &Candidate| ram.is_none_or(|ram| candidate.plan.ram_need() <= ram);
    if !keep_if_any(&mut left, leaves_ram) {
        left.truncate(1);
    }
    if left.iter().any(|candidate| candidate.bits() == Some(AMPLE_BITS)) {
        left.retain(|candidate| candidate.bits().is_none_or(|bits| bits <= AMPLE_BITS));
    }
    let context = format!("{} tokens of context", context.unwrap_or(0));

    let is_any_fast = keep_if_any(&mut left, Candidate::is_fast_enough);
    let largest = left.last().copied().unwrap_or(smallest);
    if !is_any_fast {
        // Where every quant is slow, the last bit of speed is not worth a much worse model.
        let sound = left.iter().find(|candidate| candidate.bits() >= Some(SOUND_BITS));
        let chosen = sound.copied().unwrap_or(largest);
        let reason = format!(
            "No quant is fast enough here to read along. {} fits with {context}, at about {:.1} tokens a second{}.",
            chosen.quant.tag,
            chosen.speed().unwrap_or(0.0),
            if chosen.quant == smallest.quant {
                ""
            } else {
                ", and smaller ones lose much quality"
            },
        );
        return Recommendation { quant: Some(chosen.quant.clone()), reason };
    }
    let mut reason = format!("{} fits with {context}", largest.quant.tag);
    if let Some(speed) = largest.speed() {
        reason +=
            &format!(", and at about {speed:.0} tokens a second is fast enough to read along");
    }
    let next = all.iter().skip_while(|other| other.quant != largest.quant).nth(1);
    reason += &match next {
        Some(next) => {
            let drawback = drawback(next, &largest, leaves_ram(next));
            format!("; the next larger, {}, {drawback}.", next.quant.tag)
        }
        None => "; there is no larger one.".to_owned(),
    };
    Recommendation { quant: Some(largest.quant.clone()), reason }
}

/// Keeps the candidates that meet a demand, unless none does. Returns whether any does.
fn keep_if_any<'a>(left: &mut Vec<Candidate<'a>>, meets: impl Fn(&Candidate<'a>) -> bool) -> bool {
    let is_met = left.iter().any(&meets);
    if is_met {
        left.retain(meets);
    }
    is_met
}

/// Why a `larger` quant was passed over for the `chosen` one.
fn drawback(larger: &Candidate, chosen: &Candidate, leaves_ram: bool) -> String {
    let plan = larger.plan;
    if plan.error.is_some() {
        "cannot be used".to_owned()
    } else if !plan.fits {
        "does not fit".to_owned()
    } else if plan.context_length < chosen.plan.context_length {
        format!("has room for only {} tokens", plan.context_length.unwrap_or(0))
    } else if !leaves_ram {
        "leaves other programs too little RAM".to_owned()
    } else if !larger.is_fast_enough() {
        format!("would give only about {:.1}", larger.speed().unwrap_or(0.0))
    } else {
        "would be slower and hardly better".to_owned()
    }
}

/// The sentence for a repository of which nothing fits.
fn why_none_fits(all: &[Candidate]) -> String {
    let Some(smallest) = all.iter().find(|candidate| candidate.plan.error.is_none()) else {
        let error = all.iter().find_map(|candidate| candidate.plan.error.as_deref());
        return format!("No quant can be used: {}.", error.unwrap_or("there is none"));
    };
    let plan = smallest.plan;
    let pools = plan.devices.iter().chain([&plan.host]);
    let mut shortages = pools.filter_map(|pool| {
        let room = pool.available.filter(|room| pool.total > *room)?;
        Some(format!(" needs {} of {}, which has {room}", pool.total, pool.name))
    });
    let shortage = shortages.next().unwrap_or_else(|| " is too large".to_owned());
    format!("No quant fits this machine: even {}{shortage}.", smallest.quant.tag)
}
