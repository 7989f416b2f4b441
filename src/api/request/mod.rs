//! Reading a request far enough to know which model it is for, and which conversation.
//!
//! A body may be many megabytes long, so nothing here builds a tree from one, and only [`rewrite`]
//! copies it.

pub mod body;
pub mod budget;
pub mod fields;
pub mod form;
pub mod media;
pub mod object;
mod outline;
mod prompt_text;
pub mod query;
pub mod rewrite;
pub mod route;
