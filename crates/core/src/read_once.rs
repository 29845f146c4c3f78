//! Remembers what has been read.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;

pub struct ReadOnce<K, V>(Mutex<HashMap<K, Arc<V>>>);

impl<K, V> Default for ReadOnce<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

/// This shows no value, as what was read may be a secret.
impl<K, V> fmt::Debug for ReadOnce<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ReadOnce")
    }
}

impl<K: Eq + Hash + Clone, V> ReadOnce<K, V> {
    pub fn get(&self, key: K, read: impl FnOnce(&K) -> Result<V>) -> Result<Arc<V>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = known.get(&key) {
            return Ok(Arc::clone(value));
        }
        let value = Arc::new(read(&key)?);
        known.insert(key, Arc::clone(&value));
        Ok(value)
    }
}
