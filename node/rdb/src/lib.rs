//! Reads and writes Redis's RDB format.
