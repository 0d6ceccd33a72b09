//! A *listing* is a folder as an object: one line of JSON, `[NAME, ENTRY]`, for each entry, sorted by name.
//!
//! Listings come from users, and their names become paths. Each name must therefore be a single component and occur
//! only once, so that no path of a tree can lead out of the tree or through one of its symlinks.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, Read};

use serde::{Deserialize, Serialize};
use trainyard_model::content::{Digest, Tree};

use crate::error::ContentError;
use crate::hash::hash_bytes;

/// Linux's limits on a name and on a symlink's target, in bytes.
const MAX_FILE_NAME: usize = 255;
const MAX_TARGET: usize = 4095;
/// Enough for the longest name and target, with every byte escaped.
const MAX_LINE: u64 = 32 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    File { sha256: Digest, size: u64, executable: bool },
    Folder(Digest),
    Link(String),
}

impl Entry {
    pub const EMPTY_FOLDER: Self = Self::Folder(Digest([0; 32]));

    /// The object that this entry refers to. A symlink has none.
    pub fn object(&self) -> Option<Digest> {
        match *self {
            Self::File { sha256, .. } | Self::Folder(sha256) => Some(sha256),
            Self::Link(_) => None,
        }
    }
}

/// The listings of all the folders of one tree.
#[derive(Debug)]
pub struct Listings {
    pub tree: Tree,
    pub objects: HashMap<Digest, Vec<u8>>,
}

impl Listings {
    /// Builds the listings from entries by their paths. Only empty folders need an entry of their own.
    pub fn of(entries: impl IntoIterator<Item = (String, Entry)>) -> io::Result<Self> {
        let mut folders = BTreeMap::from([(String::new(), Vec::new())]);
        let mut tree = Tree::default();
        for (path, entry) in entries {
            if let Entry::File { size, .. } = entry {
                tree.files += 1;
                tree.size += size;
            }
            if let Some(component) = path.split('/').find(|component| !is_valid_name(component)) {
                let component = component.to_owned();
                return Err(ContentError::BadPath { path, component }.into());
            }
            if matches!(entry, Entry::Folder(_)) {
                folders.entry(path).or_default();
            } else {
                let (parent, name) = split_off_name(path);
                folders.entry(parent).or_default().push((name, entry));
            }
        }

        // A folder sorts before its contents, so going backwards hashes children before parents, and the root last.
        let mut objects = HashMap::new();
        while let Some((path, mut entries)) = folders.pop_last() {
            entries.sort_by(|a, b| a.0.cmp(&b.0));
            if let Some([(name, _), _]) = entries.array_windows().find(|[a, b]| a.0 == b.0) {
                return Err(ContentError::NameClash { name: name.clone(), folder: path }.into());
            }
            let listing = encode(&entries)?;
            tree.sha256 = hash_bytes(&listing);
            objects.insert(tree.sha256, listing);
            if !path.is_empty() {
                let (parent, name) = split_off_name(path);
                folders.entry(parent).or_default().push((name, Entry::Folder(tree.sha256)));
            }
        }
        Ok(Self { tree, objects })
    }
}

fn encode(entries: &[(String, Entry)]) -> io::Result<Vec<u8>> {
    let mut listing = Vec::new();
    for entry in entries {
        serde_json::to_writer(&mut listing, entry)?;
        listing.push(b'\n');
    }
    Ok(listing)
}

/// Splits a path into its parent and its last component.
fn split_off_name(mut path: String) -> (String, String) {
    let name = path.split_off(path.rfind('/').map_or(0, |slash| slash + 1));
    path.pop();
    (path, name)
}

fn is_valid_name(name: &str) -> bool {
    (1..=MAX_FILE_NAME).contains(&name.len()) && !name.contains(['/', '\0']) && name != "." && name != ".."
}

/// Parses and validates a listing in constant memory, however large or malformed it is.
pub(crate) fn read(mut listing: impl BufRead) -> impl Iterator<Item = io::Result<(String, Entry)>> {
    let mut line = Vec::new();
    let mut previous_name = String::new();
    let mut next = move || {
        line.clear();
        if (&mut listing).take(MAX_LINE).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        let (name, entry): (String, _) = serde_json::from_slice(&line).map_err(|_| ContentError::NotAListing)?;
        let is_bad_link =
            matches!(&entry, Entry::Link(to) if to.is_empty() || to.len() > MAX_TARGET || to.contains('\0'));
        if !is_valid_name(&name) || name <= previous_name || is_bad_link {
            return Err(io::Error::from(ContentError::BadEntry(name)));
        }
        previous_name.clone_from(&name);
        Ok(Some((name, entry)))
    };
    std::iter::from_fn(move || next().transpose())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn unfold(listings: &Listings, folder: Digest, prefix: &str, all: &mut BTreeMap<String, Entry>) {
        for (name, entry) in read(&listings.objects[&folder][..]).map(Result::unwrap) {
            match entry {
                Entry::Folder(inner) => unfold(listings, inner, &format!("{prefix}{name}/"), all),
                entry => drop(all.insert(format!("{prefix}{name}"), entry)),
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn a_tree_reads_back_as_it_was_given_in_any_order(
            paths in proptest::collection::btree_set("([a é!\n-]{1,2}/){0,3}[xy\"0]{1,2}", 0..30),
        ) {
            let entries: BTreeMap<_, _> = paths.into_iter().map(|path| (path.clone(), Entry::Link(path))).collect();
            let listings = Listings::of(entries.clone()).unwrap();
            let mut found = BTreeMap::new();
            unfold(&listings, listings.tree.sha256, "", &mut found);
            prop_assert_eq!(&found, &entries);
            prop_assert_eq!(Listings::of(entries.into_iter().rev()).unwrap().tree, listings.tree);
        }
    }

    #[test]
    fn no_name_leads_out_of_its_folder_or_through_a_link() {
        let link = |name: &str| serde_json::to_string(&(name, Entry::Link("/etc".into()))).unwrap() + "\n";
        let bad = ["..", ".", "", "a/b", "/a", "a\0"].map(link).into_iter().chain([link("a").repeat(2)]);
        for listing in bad {
            assert!(read(listing.as_bytes()).any(|entry| entry.is_err()), "{listing}");
        }
        for paths in [&["../a"][..], &["/a"], &["a//b"], &["a", "a/b"]] {
            assert!(Listings::of(paths.iter().map(|path| ((*path).into(), Entry::Link("x".into())))).is_err());
        }
    }

    /// Users keep these hashes in their job files and manifests.
    #[test]
    fn the_hash_of_a_tree_is_that_of_its_documented_listing() {
        let file = Entry::File { sha256: hash_bytes(b"x"), size: 1, executable: false };
        let listing =
            format!("[\"a\",{{\"file\":{{\"sha256\":\"{}\",\"size\":1,\"executable\":false}}}}]\n", hash_bytes(b"x"));
        assert_eq!(Listings::of([("a".into(), file)]).unwrap().tree.sha256, hash_bytes(listing.as_bytes()));
    }
}
