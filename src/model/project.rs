//! What an Argo CD project lets its Applications deploy.

use super::ObjectId;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {}

impl Limits {
    /// Why the object may not be deployed, as the end of a sentence about it.
    pub fn refusal(&self, _id: &ObjectId) -> Option<String> {
        None
    }
}
