//! The keyspace, the data types and the commands.
