//! `warmbunk search`: finding repositories with GGUF files on the hub.

use clap::{Args, value_parser};
use serde_json::json;

use super::args::UnusedSources;
use super::output::print;
use super::table;
use crate::base::error::Error;
use crate::models::hub::client::Hub;

const LONGEST_QUERY: usize = 200;

#[derive(Args)]
pub struct SearchArgs {
    /// Parts of a model's name, such as `qwen 35b`
    #[arg(required = true)]
    words: Vec<String>,
    /// The most repositories to show
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u8).range(1..=100))]
    limit: u8,
    #[command(flatten)]
    unused: UnusedSources,
    /// Print one JSON value
    #[arg(long)]
    json: bool,
}

/// Prints the repositories that match, the most downloaded first.
pub async fn search(args: SearchArgs) -> Result<(), Error> {
    let words = args.words.join(" ");
    if words.trim().is_empty() || words.chars().count() > LONGEST_QUERY {
        let cause = format!("a search takes 1 to {LONGEST_QUERY} characters");
        return Err(Error::permanent(cause, "give a few words of the model's name"));
    }
    let hub = Hub::open(|name| std::env::var(name).ok(), None)?;
    let hits = hub.search(words.trim(), args.limit.into()).await?;
    if args.json {
        print(&format!("{}\n", json!({"repositories": hits})));
        return Ok(());
    }
    let Some(first) = hits.first() else {
        print("No repository with GGUF files matches. Try fewer or shorter words.\n");
        return Ok(());
    };
    let count = |number: Option<u64>| number.map(|number| number.to_string()).unwrap_or_default();
    let mut rows = vec![table::heading(&["repository", "downloads", "likes"])];
    rows.extend(
        hits.iter().map(|hit| vec![hit.id.clone(), count(hit.downloads), count(hit.likes)]),
    );
    print(&table::aligned(&rows));
    print(&format!("\nTo see which quant fits: warmbunk plan {}\n", first.id));
    Ok(())
}
