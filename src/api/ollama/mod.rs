//! Ollama's API, which no engine speaks.
//!
//! A request is translated into OpenAI's and sent through [`crate::api::proxy::forward`], and the
//! answer is translated back. So swaps, warm return, heartbeats and metrics need nothing of their
//! own here, and a command or a peer answers as llama-server does.
//!
//! [`routes`] has the table. For a chat, [`generation`] has [`translation`] build the request from
//! [`messages`] and [`options`], sends it through [`exchange`], and has [`answer`] write the reply.

pub mod answer;
pub mod completion;
pub mod context;
pub mod embedding;
pub mod exchange;
pub mod facts;
pub mod failure;
pub mod generation;
pub mod listing;
pub mod media;
pub mod messages;
pub mod options;
pub mod pull;
pub mod request;
pub mod routes;
pub mod tool_calls;
pub mod translation;
pub mod wire;
