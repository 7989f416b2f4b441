//! `plan` for files and repositories, and the sections that are written for them.
