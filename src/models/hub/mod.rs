//! The Hugging Face Hub: listing a repository, and reading and downloading its files.
//!
//! | To | Call |
//! |---|---|
//! | read what a user typed | [`RepoSpec::parse`](repo::RepoSpec::parse) |
//! | see a repository's quants | [`Hub::list`](client::Hub::list), then [`Listing::quants`](listing::Listing::quants) |
//! | find the files that a section's options lead to | [`wanted::files_for`] |
//! | size one before it is fetched | [`RemoteHeaders::read`](headers::RemoteHeaders::read) |
//! | fetch them into llama.cpp's cache | [`Download`](download::Download) |
//! | delete a download | [`removal::remove_download`] |

pub mod cache_folder;
pub mod client;
pub mod download;
pub mod headers;
pub mod listing;
pub mod removal;
pub mod repo;
pub mod wanted;
