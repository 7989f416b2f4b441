//! The HTTP API: the server, its routes, and a client for them.
//!
//! A request comes in through [`server`], passes the layers of [`server::layers`], and is matched in
//! [`routes`]. Most requests go on to an engine through [`proxy`]. What differs between the APIs of
//! OpenAI, Anthropic and llama-server is in [`dialect`], and warmbunk's own JSON is in [`types`].
//! No engine speaks Ollama's API, so [`ollama`] translates it.

pub mod access;
pub mod admin;
pub mod app;
pub mod client;
pub mod dashboard;
pub mod dialect;
pub mod json_bytes;
pub mod llama_swap;
pub mod ollama;
pub mod proxy;
pub mod reply;
pub mod request;
pub mod request_log;
pub mod router_compat;
pub mod routes;
pub mod server;
pub mod types;
