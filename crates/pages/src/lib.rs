//! The web pages: the API's answers in, HTML out. No I/O.
//!
//! A page is whole as the server sends it. Its script fetches it again when something happens, and copies over the
//! parts that are marked `data-live`. Charts and logs read the API.

mod assets;
mod compare;
mod files;
mod frame;
mod history;
mod job;
mod nodes;
mod overview;
mod parts;
pub mod session;
mod submit;

pub use assets::{ASSET_CACHING, asset};
pub use compare::{Excerpt, compare};
pub use files::files;
pub use frame::{Frame, notice, sign_in};
pub use history::HistoryQuery;
pub use job::job;
pub use maud::Markup;
pub use nodes::nodes;
pub use overview::{Overview, overview};
pub use submit::submit;
