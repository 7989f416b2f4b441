//! The Prometheus metrics that are counted as each request ends.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::api::types::status::RequestRecord;

/// A metric with the label `model`.
pub type ByModel<M> = Family<[(&'static str, String); 1], M>;
/// A metric with the label `model` and one more.
pub type ByTwoLabels<M> = Family<[(&'static str, String); 2], M>;

/// The upper bounds of the histograms' buckets.
const BUCKET_SECONDS: [f64; 11] = [0.01, 0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0];

/// The counts and times of all requests since the gateway's start.
pub struct RequestMetrics {
    requests: ByTwoLabels<Counter>,
    prompt_tokens: ByModel<Counter>,
    reused_tokens: ByModel<Counter>,
    generated_tokens: ByModel<Counter>,
    wait: ByModel<Histogram>,
    first_token: ByModel<Histogram>,
    total: ByModel<Histogram>,
}

impl Default for RequestMetrics {
    fn default() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(BUCKET_SECONDS);
        Self {
            requests: Family::default(),
            prompt_tokens: Family::default(),
            reused_tokens: Family::default(),
            generated_tokens: Family::default(),
            wait: Family::new_with_constructor(histogram),
            first_token: Family::new_with_constructor(histogram),
            total: Family::new_with_constructor(histogram),
        }
    }
}

impl RequestMetrics {
    /// Adds one request. Only sections' names become labels, so no client can make up series.
    pub fn count(&self, record: &RequestRecord) {
        let model = ("model", record.model.to_string());
        self.requests.get_or_create(&[model.clone(), ("status", record.status.to_string())]).inc();
        let labels = [model];
        let counts = [
            (&self.prompt_tokens, record.prompt_tokens),
            (&self.reused_tokens, record.reused_tokens),
            (&self.generated_tokens, record.generated_tokens),
        ];
        for (family, tokens) in counts {
            if let Some(tokens) = tokens {
                family.get_or_create(&labels).inc_by(tokens);
            }
        }
        let times = [
            (&self.wait, record.wait_ms),
            (&self.first_token, record.first_token_ms),
            (&self.total, Some(record.total_ms)),
        ];
        for (family, millis) in times {
            if let Some(millis) = millis {
                family.get_or_create(&labels).observe(millis / 1000.0);
            }
        }
    }

    /// Adds these metrics to a scrape.
    pub fn register(&self, registry: &mut Registry) {
        let help = "Requests by outcome; 499 if the client left";
        registry.register("requests", help, self.requests.clone());
        for (name, help, family) in [
            ("prompt_tokens", "Tokens of prompts, reused ones too", &self.prompt_tokens),
            ("reused_tokens", "Tokens of prompts that were not read again", &self.reused_tokens),
            ("generated_tokens", "Tokens of answers", &self.generated_tokens),
        ] {
            registry.register(name, help, family.clone());
        }
        for (name, help, family) in [
            ("wait_seconds", "From arrival until the engine had the request", &self.wait),
            ("first_token_seconds", "From arrival to the first token", &self.first_token),
            ("request_seconds", "From arrival to the end of the answer", &self.total),
        ] {
            registry.register(name, help, family.clone());
        }
    }
}
