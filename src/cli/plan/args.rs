//! The flags of `plan`.

use clap::Args;

use crate::base::units::Size;
use crate::cli::args::{SourceArgs, size};
use crate::cli::measure::args::parse_sweep;
use crate::planner::speed::{parse_bandwidth, parse_depth};

#[derive(Args)]
pub struct PlanArgs {
    /// A section, a GGUF file, or USER/REPO[:QUANT] on Hugging Face [default: all sections]
    #[arg(value_name = "SOURCE")]
    pub model: Option<String>,
    /// An option with the values to try, such as ctx-size=32768,65536; several values make a table
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = parse_sweep)]
    pub set: Vec<(String, Vec<String>)>,
    /// Imagine one card of this size, such as 12GiB, in place of this machine's
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub vram: Option<Size>,
    /// Imagine this much RAM
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub ram: Option<Size>,
    /// Imagine that the GPU's memory has this nominal bandwidth, in GB/s
    #[arg(long, value_name = "GB/S", value_parser = parse_bandwidth, allow_negative_numbers = true)]
    pub gpu_bandwidth: Option<f64>,
    /// Imagine that RAM has this nominal bandwidth, in GB/s
    #[arg(long, value_name = "GB/S", value_parser = parse_bandwidth, allow_negative_numbers = true)]
    pub ram_bandwidth: Option<f64>,
    /// Forecast the speed with so many tokens in the context
    #[arg(long, value_name = "N", default_value = "0", value_parser = parse_depth, allow_negative_numbers = true)]
    pub depth: u64,
    #[command(flatten)]
    pub source: SourceArgs,
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
}
