//! Failover and slot-move decisions, as state machines without I/O.
