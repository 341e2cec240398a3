//! Which clients have an interest in which keys, in the order in which they took it.

use std::collections::VecDeque;

use ahash::AHashMap;

use super::ClientKey;

#[derive(Default)]
pub(crate) struct KeyIndex(AHashMap<Vec<u8>, VecDeque<(usize, ClientKey)>>);

impl KeyIndex {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn key_count(&self) -> usize {
        self.0.len()
    }

    pub fn add(&mut self, db: usize, key: &[u8], client: ClientKey) {
        self.0.entry(key.to_vec()).or_default().push_back((db, client));
    }

    pub fn remove(&mut self, db: usize, key: &[u8], client: ClientKey) {
        let Some(clients) = self.0.get_mut(key) else { return };
        if let Some(index) = clients.iter().position(|&interest| interest == (db, client)) {
            clients.remove(index);
        }
        if clients.is_empty() {
            self.0.remove(key);
        }
    }

    #[inline]
    pub fn clients(&self, db: usize, key: &[u8]) -> impl Iterator<Item = ClientKey> + use<'_> {
        self.0.get(key).into_iter().flatten().filter(move |interest| interest.0 == db).map(|interest| interest.1)
    }

    /// The interest in a key of that name, in any database, that so many others stand before.
    pub fn nth(&self, key: &[u8], index: usize) -> Option<(usize, ClientKey)> {
        self.0.get(key)?.get(index).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &[u8], ClientKey)> {
        self.0.iter().flat_map(|(key, clients)| clients.iter().map(|&(db, client)| (db, key.as_slice(), client)))
    }
}
