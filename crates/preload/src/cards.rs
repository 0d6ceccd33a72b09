//! The cards that the library keeps a job on.

use std::collections::BTreeMap;
use std::{fs, io};

use crate::Layout;

impl Layout {
    /// `mask` has the variables that show the job its cards, which have these `uuids`, in the same order.
    pub fn write_cards(&self, uuids: &[&str], mask: &BTreeMap<String, String>) -> io::Result<()> {
        let uuids = uuids.join(",");
        let variables = mask.iter().flat_map(|(name, value)| [name, value]);
        let items: Vec<_> = [&uuids].into_iter().chain(variables).map(String::as_str).collect();
        fs::write(self.0.join("cards"), items.join("\0"))
    }
}
