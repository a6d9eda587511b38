//! The console's pages. They load nothing, and work without their script, which only updates them in place.

mod confirm;
mod detail;
mod diff;
mod frame;
mod grid;
mod list;
mod logs;
mod notices;
mod object;
mod objects;
mod parts;
mod question;
mod rows;
#[cfg(test)]
mod tests;
mod timelines;
mod view;
mod welcome;

pub use frame::{Content, Frame};
pub use list::list;
pub use question::Page;
pub use view::{Fields, View};
pub use welcome::{failure, login};
