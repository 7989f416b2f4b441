//! The requests that are timed.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::completion::{self, REQUEST_TIMEOUT, Reply, no_timings};
use super::search::Speed;
use crate::backend::upstream::{CallError, Upstream};
use crate::base::usage::TokenUsage;
use crate::estimate::speed::record::Timing;

/// The text of the prompts: real code, since experts are chosen and drafts accepted by what the
/// text is. It never changes, so that speeds stay comparable between versions.
const MATERIAL: &str = include_str!("material.txt");

/// What the model is asked to do. Each round has its own task, because a drafter that has seen an
/// answer before would guess all of it.
const TASKS: [&str; 4] = [
    "What is this code for? Answer at length.",
    "Explain this code to a new colleague, step by step.",
    "Write unit tests for this code.",
    "Review this code, and rewrite the function that most needs it.",
];

/// The prompt of a typical turn, rounded up to whole micro-batches. No larger one speeds it up.
pub const TURN_PROMPT: u64 = 2048;

/// Below this many tokens a second, a full workload would take hours.
const VERY_SLOW: f64 = 2.0;
/// How many other stretches are tried, when the engine rejects the text that it has written.
const RETRIES: u64 = 8;
/// How many are tried when a drafted answer repeats itself.
const LOOP_RETRIES: u64 = 2;
/// What each retry adds to the round's number. It is more than there can be rounds, so that no
/// retry reads what another request has.
const RETRY_STRIDE: u64 = 1001;

/// The sizes of the timed requests, in tokens. One that is `None` is settled by the first load, and
/// then stays.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub prompt: Option<u64>,
    pub generation: Option<u64>,
    /// The largest `ubatch-size` among the loads that are compared, for a default prompt to fill.
    pub largest_batch: u64,
    /// The tokens that are in the context before each prompt.
    pub depth: u64,
    pub repeats: u64,
    /// Whether loads with and without drafts are compared. All are then sampled as the section
    /// says, and no draft gains from an answer that repeats itself.
    pub compares_drafts: bool,
}

/// The speeds of one load, and the sizes in tokens that they were measured at.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timed {
    pub speed: Speed,
    /// The part of the drafted tokens that was accepted. `None` without drafts.
    pub draft_acceptance: Option<f64>,
    pub prompt: u64,
    pub generation: u64,
    pub depth: u64,
}

impl Timed {
    /// The speeds as those of one reply, for the forecast to learn from.
    pub fn timing(&self) -> Timing {
        Timing::of_reply(&TokenUsage {
            reused_tokens: self.depth,
            read_tokens: self.prompt,
            prompt_ms: 1000.0 * self.prompt as f64 / self.speed.prompt,
            generated_tokens: self.generation,
            generation_ms: 1000.0 * self.generation as f64 / self.speed.generation,
            ..TokenUsage::default()
        })
    }
}

/// An engine that has been warmed up.
pub struct Session<'a> {
    engine: &'a Upstream,
    material: Vec<u64>,
    /// The chat template's tokens before the material, and after it for each task.
    opening: Vec<u64>,
    closings: Vec<Vec<u64>>,
    is_greedy: bool,
    workload: Workload,
}

impl<'a> Session<'a> {
    /// Settles the workload, and warms the engine up. A prompt should fill `batch`. A model that
    /// `drafts` is sampled as its section says, and any other greedily.
    pub async fn warm_up(
        engine: &'a Upstream,
        workload: &mut Workload,
        context: u64,
        batch: u64,
        drafts: bool,
    ) -> Result<Self, CallError> {
        let material = tokenize(engine, MATERIAL, false).await?;
        let mut opening = Vec::new();
        let mut closings = Vec::new();
        for task in TASKS {
            let (before, after) = template_around(engine, task).await;
            opening = tokenize(engine, &before, true).await?;
            closings.push(tokenize(engine, &after, false).await?);
        }
        let is_greedy = !drafts && !workload.compares_drafts;
        let mut session =
            Self { engine, material, opening, closings, is_greedy, workload: *workload };
        if workload.prompt.is_none() || workload.generation.is_none() {
            let first = session.complete(0, 0, 32, 4).await?;
            let is_very_slow =
                first.generation_ms > 1000.0 * first.generated_tokens as f64 / VERY_SLOW;
            workload.prompt.get_or_insert(if is_very_slow {
                64
            } else {
                batch.max(workload.largest_batch).max(512)
            });
            workload.generation.get_or_insert(if is_very_slow { 8 } else { 128 });
        }
        let generation = workload.generation.unwrap_or(1).min(context / 4).max(1);
        let room = context.saturating_sub(generation + 8);
        let prompt = workload.prompt.unwrap_or(1).min(room);
        let depth = workload.depth.min(room - prompt);
        session.workload =
            Workload { prompt: Some(prompt), generation: Some(generation), depth, ..*workload };
        // A whole batch brings the weights in from disk, and makes the engine allocate what it
        // will.
        let warm_up = session.request(session.prompt(0, 0, prompt), generation.min(16), false);
        completion::whole(engine, warm_up).await?;
        if depth > 0 {
            completion::whole(engine, session.request(session.prefix(depth), 2, false)).await?;
        }
        Ok(session)
    }

    /// Sends the timed requests.
    pub async fn measure(&self) -> Result<Timed, CallError> {
        let Workload { prompt, generation, depth, repeats, .. } = self.workload;
        let prompt = prompt.unwrap_or(1);
        let generation = generation.unwrap_or(1);
        let mut replies = Vec::new();
        for round in 1..=repeats.max(1) {
            replies.push(self.complete(round, depth, prompt, generation).await?);
        }
        let (prompt_speed, prompt_noise) = median_and_noise(
            replies.iter().map(|reply| reply.read_tokens as f64 * 1000.0 / reply.prompt_ms),
        )?;
        let (generation_speed, noise) = median_and_noise(
            replies
                .iter()
                .map(|reply| reply.generated_tokens as f64 * 1000.0 / reply.generation_ms),
        )?;
        let drafted: f64 = replies.iter().map(|reply| reply.drafted_tokens as f64).sum();
        let accepted: f64 = replies.iter().map(|reply| reply.accepted_tokens as f64).sum();
        Ok(Timed {
            speed: Speed {
                prompt: prompt_speed,
                generation: generation_speed,
                noise: noise.max(prompt_noise),
            },
            draft_acceptance: (drafted > 0.0).then(|| accepted / drafted),
            // As the engine has counted them.
            prompt: replies.last().map_or(prompt, |reply| reply.read_tokens),
            generation,
            depth,
        })
    }

    /// The first `depth` tokens of every prompt.
    fn prefix(&self, depth: u64) -> Vec<u64> {
        self.opening
            .iter()
            .chain(self.material.iter().cycle())
            .take(depth as usize)
            .copied()
            .collect()
    }

    /// A prompt of `length` tokens after `depth`, from another part of the material in each round.
    fn prompt(&self, round: u64, depth: u64, length: u64) -> Vec<u64> {
        let mut tokens = self.prefix(depth.max(self.opening.len() as u64));
        let closing = &self.closings[round as usize % TASKS.len()];
        let whole = (depth + length) as usize;
        let start = round as usize * 1511 % self.material.len().max(1);
        let missing = whole.saturating_sub(tokens.len() + closing.len());
        tokens.extend(self.material.iter().cycle().skip(start).take(missing).chain(closing));
        tokens.split_off(tokens.len().saturating_sub(whole.max(1)))
    }

    /// Times one request. If the engine rejects its own text, other prompts are streamed, and the
    /// longest answer counts; half of `generation` is enough.
    async fn complete(
        &self,
        round: u64,
        depth: u64,
        length: u64,
        generation: u64,
    ) -> Result<TokenUsage, CallError> {
        let request =
            |round| self.request(self.prompt(round, depth, length), generation, depth > 0);
        let mut looping = None;
        for retry in 0..=LOOP_RETRIES {
            let request = request(round + retry * RETRY_STRIDE);
            let Some(Reply { usage, is_loop }) = completion::whole(self.engine, request).await?
            else {
                break;
            };
            if !(self.workload.compares_drafts && is_loop && usage.accepted_tokens > 0) {
                return Ok(usage);
            }
            looping = Some(usage);
        }
        if let Some(mut usage) = looping {
            // Any drafter guesses a loop, so only the other tokens count.
            usage.generated_tokens =
                usage.generated_tokens.saturating_sub(usage.accepted_tokens).max(1);
            return Ok(usage);
        }
        let mut longest: Option<TokenUsage> = None;
        for retry in 1..=RETRIES {
            let mut other = request(round + retry * RETRY_STRIDE);
            other["seed"] = json!(1 + retry);
            let timings = completion::streamed(self.engine, other).await?;
            longest = longest.into_iter().chain(timings).max_by_key(|reply| reply.generated_tokens);
            if longest.as_ref().is_some_and(|reply| reply.generated_tokens > generation / 2) {
                break;
            }
        }
        // The first token costs no time of its own.
        longest.filter(|reply| reply.generated_tokens > 1).ok_or_else(|| {
            CallError::Refused("the text that the model writes is not UTF-8".to_owned())
        })
    }

    fn request(&self, prompt: Vec<u64>, generation: u64, may_reuse: bool) -> Value {
        let mut request = json!({"prompt": prompt, "n_predict": generation, "cache_prompt": may_reuse, "ignore_eos": true, "seed": 1});
        if self.is_greedy {
            request["temperature"] = json!(0);
        }
        request
    }
}

async fn tokenize(engine: &Upstream, text: &str, is_start: bool) -> Result<Vec<u64>, CallError> {
    let request = json!({"content": text, "add_special": is_start, "parse_special": true});
    let reply = engine.call("/tokenize", Some(request), REQUEST_TIMEOUT).await?;
    Ok(reply["tokens"].as_array().into_iter().flatten().filter_map(Value::as_u64).collect())
}

/// The chat template's text before and after the material. Without one, only the task follows.
async fn template_around(engine: &Upstream, task: &str) -> (String, String) {
    const GAP: &str = "@@@";
    let request = json!({"messages": [{"role": "user", "content": format!("{GAP}\n\n{task}")}]});
    let reply =
        engine.call("/apply-template", Some(request), REQUEST_TIMEOUT).await.unwrap_or_default();
    let halves = reply["prompt"].as_str().and_then(|prompt| prompt.split_once(GAP));
    halves.map_or((String::new(), format!("\n\n{task}\n")), |(before, after)| {
        (before.into(), after.into())
    })
}

/// The median, and half the range as a fraction of it.
fn median_and_noise(speeds: impl Iterator<Item = f64>) -> Result<(f64, f64), CallError> {
    let mut speeds: Vec<f64> = speeds.filter(|speed| speed.is_normal() && *speed > 0.0).collect();
    speeds.sort_by(f64::total_cmp);
    let (lowest, highest) = speeds.first().zip(speeds.last()).ok_or_else(no_timings)?;
    let median = speeds[(speeds.len() - 1) / 2].midpoint(speeds[speeds.len() / 2]);
    Ok((median, (highest - lowest) / 2.0 / median))
}
