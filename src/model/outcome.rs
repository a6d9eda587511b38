//! How a pass ended, and what it did to one object.

use super::Health;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    #[default]
    Succeeded,
    Failed,
    Held,
    Skipped,
}

impl Outcome {
    /// Whether the pass has applied every object. A hold keeps back only deletions.
    pub fn is_applied(self) -> bool {
        matches!(self, Self::Succeeded | Self::Held)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Recreate,
    Unchanged,
    Prune,
    Keep,
    Hold,
    Skip,
    Fail,
}

impl Action {
    /// Whether the action changes the object.
    pub fn is_change(self) -> bool {
        matches!(self, Self::Create | Self::Update | Self::Recreate | Self::Prune)
    }
}

macro_rules! display_in_lower_case {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!("{self:?}").to_ascii_lowercase())
            }
        }
    )*};
}
display_in_lower_case!(Outcome, Action, Health);
