//! The places in which people already keep models.
