//! Ollama's API.

pub mod routes;
