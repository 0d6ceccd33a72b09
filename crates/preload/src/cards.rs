//! Telling the library which cards to keep a job on. `c/cards.c` reads this file.

use std::collections::BTreeMap;
use std::{fs, io};

use crate::table::PreloadFolder;

impl PreloadFolder {
    /// `mask` has variables such as `CUDA_VISIBLE_DEVICES`, which list the job's cards in the same order as `uuids`.
    pub fn write_cards(&self, uuids: &[&str], mask: &BTreeMap<String, String>) -> io::Result<()> {
        let uuids = uuids.join(",");
        let variables = mask.iter().flat_map(|(name, value)| [name, value]);
        let items: Vec<_> = [&uuids].into_iter().chain(variables).map(String::as_str).collect();
        fs::write(self.0.join("cards"), items.join("\0"))
    }
}
