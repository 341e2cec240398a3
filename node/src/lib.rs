//! A Picket data node.
