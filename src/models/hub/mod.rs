//! The Hugging Face Hub: listing a repository, and reading and downloading its files.
