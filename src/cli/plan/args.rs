//! The flags of `plan`.

use clap::Args;

use crate::base::units::Size;
use crate::cli::args::{SourceArgs, size};

#[derive(Args)]
pub struct PlanArgs {
    /// A section's name or alias [default: all]
    pub model: Option<String>,
    /// Imagine one card of this size, such as 12GiB, in place of this machine's
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub vram: Option<Size>,
    /// Imagine this much RAM
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub ram: Option<Size>,
    #[command(flatten)]
    pub source: SourceArgs,
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
}
