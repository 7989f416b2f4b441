//! The joint search of `tune --all`.
