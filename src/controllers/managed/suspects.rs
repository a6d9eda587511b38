//! The queue of objects whose health must be read again.

use crate::cluster::locked;
use crate::model::ObjectId;
use std::collections::BTreeMap;
use std::sync::Mutex;
use tokio::sync::Notify;

/// Objects to look at again, each with whether it was seen to go.
#[derive(Default)]
pub struct Suspects {
    pub(super) objects: Mutex<BTreeMap<ObjectId, bool>>,
    pub added: Notify,
}

impl Suspects {
    pub fn add(&self, id: &ObjectId, is_gone: bool) {
        *locked(&self.objects).entry(id.clone()).or_default() |= is_gone;
        self.added.notify_one();
    }
}
