//! Reading ahead: while a model waits for its place, its files are read into the page cache.
//!
//! The scheduler says which load comes next. [`ReadAhead`] keeps one [`reader::Reader`] at work for
//! it, and calls that off when the load starts or nobody waits for it any more. A failure here
//! costs only time.

pub mod reader;

use std::sync::Weak;

use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::instances::Instances;
use crate::backend::llama::warm::archive::Archive;
use crate::backend::llama::warm::signature::Prompt;
use crate::base::ids::ProcessKey;
use crate::planner::load_inputs::LoadInputs;
use crate::platform::ram;
use crate::schedule::Scheduler;
use reader::Reader;

/// The reading for one load. Dropping it stops the reader.
struct Job {
    process: ProcessKey,
    inputs: LoadInputs,
    /// Hands the reader the prompts whose conversations it is to read.
    prompts: mpsc::UnboundedSender<Weak<Prompt>>,
    _stop: DropGuard,
}

/// The owner of the one job that may run.
pub struct ReadAhead {
    archive: Archive,
    /// The prompts of the waiting requests, in the order of their arrival.
    prompts: Vec<(ProcessKey, Weak<Prompt>)>,
    job: Option<Job>,
}

impl ReadAhead {
    pub fn new(archive: Archive) -> Self {
        Self { archive, prompts: Vec::new(), job: None }
    }

    /// Notes the prompt of a request for `process`.
    pub fn note_prompt(&mut self, process: &ProcessKey, prompt: Weak<Prompt>) {
        if let Some(job) = &self.job
            && job.process == *process
        {
            let _ = job.prompts.send(prompt.clone());
        }
        self.prompts.push((process.clone(), prompt));
    }

    /// Starts or stops the reading, so that it is for the scheduler's next load.
    pub fn follow(&mut self, scheduler: &Scheduler, instances: &Instances) {
        self.hand_over_prompts(instances);
        self.prompts.retain(|(process, prompt)| {
            prompt.strong_count() > 0 && !scheduler.is_serving(process)
        });
        let wanted = scheduler
            .next_load()
            .and_then(|process| Some((process, instances.plan_of(process)?.inputs.as_ref()?)));
        if wanted == self.job.as_ref().map(|job| (&job.process, &job.inputs)) {
            return;
        }
        self.job = wanted.map(|(process, inputs)| self.start(process, inputs, scheduler));
    }

    /// Gives the prompts to the instances that are loading for them. Each then checks the file of
    /// a conversation during its load, and not after it.
    fn hand_over_prompts(&mut self, instances: &Instances) {
        for (_, running) in instances.iter().filter(|(_, running)| !running.is_ready) {
            let Some(slot_manager) = &running.slot_manager else {
                continue;
            };
            let waiting = self.prompts.extract_if(.., |(process, _)| *process == running.process);
            for prompt in waiting.filter_map(|(_, prompt)| prompt.upgrade()) {
                slot_manager.check_file_ahead(prompt);
            }
        }
    }

    fn start(&self, process: &ProcessKey, inputs: &LoadInputs, scheduler: &Scheduler) -> Job {
        let (prompts, receiver) = mpsc::unbounded_channel();
        for (_, prompt) in self.prompts.iter().filter(|(wanted, _)| wanted == process) {
            let _ = prompts.send(prompt.clone());
        }
        let stop = CancellationToken::new();
        // The reserve cannot grow during the job, since any load ends it.
        let reader = Reader::new(ram::for_page_cache, scheduler.reserved_ram(), stop.clone());
        tokio::spawn(reader.run(process.clone(), inputs.clone(), self.archive.clone(), receiver));
        Job { process: process.clone(), inputs: inputs.clone(), prompts, _stop: stop.drop_guard() }
    }
}
