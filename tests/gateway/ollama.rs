//! Ollama's API.
