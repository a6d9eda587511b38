//! What the routes ask about Syncs. Each replica answers for its own, and checks the user's rights itself.

mod routing;
mod search;
mod syncs;

pub use routing::{Question, Serves, everywhere, for_replica, where_served};
pub use search::Search;
pub use syncs::{Listing, Perform, Reports, Row, StatusOf, perform, rows, shown};
