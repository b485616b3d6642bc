//! What a controller remembers of each object between passes.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use nodeyard_runtime::{Cache, Change, Meta, View};
use parking_lot::Mutex;

/// By UID. A slot is empty while a pass has its content.
pub struct Memories<M>(Arc<Mutex<HashMap<Box<str>, M>>>);

/// Goes back when it is dropped, unless its object has been deleted meanwhile.
pub struct Recalled<'a, M: Default> {
    memories: &'a Memories<M>,
    uid: Box<str>,
    memory: M,
}

impl<M: Default + Send + 'static> Memories<M> {
    /// Has a slot for each object of `cache`, for as long as that exists.
    pub fn new<V: View>(cache: &Cache<V>) -> Self {
        let slots = Arc::new(Mutex::new(HashMap::new()));
        let memories = Self(slots.clone());
        cache.on_change(move |change| {
            let (mut slots, uid) = (slots.lock(), &change.object().meta().uid);
            match change {
                Change::Deleted(_) => drop(slots.remove(uid)),
                Change::Modified { .. } => {}
                Change::Added(_) => drop(slots.insert(uid.clone(), M::default())),
            }
        });
        memories
    }

    pub fn of(&self, object: &Meta) -> Recalled<'_, M> {
        let memory = self.0.lock().get_mut(&object.uid).map_or_default(std::mem::take);
        Recalled { memories: self, uid: object.uid.clone(), memory }
    }
}

impl<M: Default> Deref for Recalled<'_, M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.memory
    }
}

impl<M: Default> DerefMut for Recalled<'_, M> {
    fn deref_mut(&mut self) -> &mut M {
        &mut self.memory
    }
}

impl<M: Default> Drop for Recalled<'_, M> {
    fn drop(&mut self) {
        if let Some(slot) = self.memories.0.lock().get_mut(&self.uid) {
            std::mem::swap(slot, &mut self.memory);
        }
    }
}
