//! Forecasts of speed, and what refines them.
