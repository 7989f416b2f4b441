//! Where a model is checked and sized for this machine, before anything is evicted for it.
//!
//! The arithmetic is in `estimate`, which does no I/O. This module gathers its inputs from files,
//! the engine and the state folder, and turns its result into a plan for a load.
//!
//! # Before each load
//!
//! 1. [`preflight`] answers the scheduler's request for an inspection. It reads the section's
//!    files, runs the steps below, and has the engine check the options in a dry run. If files
//!    are yet to come from the hub, [`download_plan`] finds them, and their headers stand in.
//! 2. [`machine`] lists the GPUs as that section's engine sees them, with the room on each.
//! 3. [`sizing`] joins files, options, GPUs and earlier loads into a
//!    [`SizedModel`](sizing::SizedModel). It settles `n-cpu-moe = auto`, and gives the claims on
//!    memory for the scheduler.
//! 4. [`too_large`] words the error if the model can never fit, and the warnings if it may be slow.
//! 5. [`warm_setup`] decides whether its conversations can be saved across a swap.
//! 6. [`expectation`] notes what the load should look like, so that a bad one is noticed.
//!
//! [`llama_launch`] joins these into a [`plan`]. For a `gateway.command`, [`command_launch`] and
//! [`command_memory`] take the place of them all.
//!
//! # Without a load
//!
//! | Module | Gives |
//! |---|---|
//! | [`fit`] | the verdict on a load, by admission's own rule; [`remedy`] has the settings that would fit |
//! | [`adjustment`] | the settings that a client may try out |
//! | [`forecast`] | every section's size and [`outlook`], for the lists of models that clients poll |
//! | [`section_plan`] | one section's size, fit, limits and speed, for `plan` and `list`; [`neighbours`] adds what runs beside it |
//! | [`agent_settings`] | the settings for a model that has no section yet |
//! | [`starter_preset`] | the text of that section |
//! | [`quants`] | the plan of each quant of a repository, of which [`recommendation`] picks one |

pub mod adjustment;
pub mod agent_settings;
pub mod command_launch;
pub mod command_memory;
pub mod download_plan;
pub mod expectation;
pub mod fit;
pub mod fit_changes;
pub mod forecast;
pub mod llama_launch;
pub mod load_inputs;
pub mod machine;
pub mod neighbours;
pub mod outlook;
pub mod plan;
pub mod pool_plan;
pub mod preflight;
pub mod quants;
pub mod recommendation;
pub mod remedy;
pub mod section_plan;
pub mod sizing;
pub mod speed;
pub mod starter_preset;
pub mod too_large;
pub mod warm_setup;
