//! Starts real Picket processes for tests.
