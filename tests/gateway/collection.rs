//! Finding, adding, listing and removing models.
