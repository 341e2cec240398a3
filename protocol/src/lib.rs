//! What the node, the sentinel and `cluster-cli` share.
