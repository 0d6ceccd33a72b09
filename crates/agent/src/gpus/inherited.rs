//! The mask that the agent itself was started with, as in an allocation. Its jobs get no card outside of that.

use trainyard_model::node::InheritedMask;
use trainyard_model::spec::environment::{HIP_DEVICES, ROCR_DEVICES, VISIBLE_DEVICES};

use super::{CardReading, Vendor};

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// Returns this process's mask as a shell would set it, if it has one.
pub(super) fn variables() -> Option<String> {
    let names = [ROCR_DEVICES, HIP_DEVICES, VISIBLE_DEVICES];
    let set: Vec<_> = names.iter().filter_map(|name| Some(format!("{name}={}", variable(name)?))).collect();
    Some(set.join(" ")).filter(|text| !text.is_empty())
}

/// Returns `None` if the mask hides none of the cards.
pub(super) fn find(all: &[CardReading]) -> Option<InheritedMask> {
    let variables = variables()?;
    let shown = shown(all, variable);
    let cards = shown.iter().map(|reading| (reading.card.index, reading.card.mig)).collect();
    (shown.len() < all.len()).then_some(InheritedMask { variables, cards })
}

fn shown(all: &[CardReading], variable: impl Fn(&str) -> Option<String>) -> Vec<&CardReading> {
    let numbered = all.iter().map(|reading| match reading.vendor {
        Vendor::Nvidia => (reading.card.index, reading),
        Vendor::Amd { ordinal, .. } => (ordinal, reading),
    });
    let mut cards: Vec<_> = numbered.collect();
    if all.iter().all(|reading| reading.vendor == Vendor::Nvidia) {
        cards = select(cards, variable(VISIBLE_DEVICES));
    } else {
        // HIP counts within what ROCr has left.
        if let Some(list) = variable(ROCR_DEVICES) {
            cards = (0..).zip(select(cards, Some(list))).map(|(place, (_, reading))| (place, reading)).collect();
        }
        cards = select(cards, variable(HIP_DEVICES).or_else(|| variable(VISIBLE_DEVICES)));
    }
    cards.into_iter().map(|(_, reading)| reading).collect()
}

/// Reads a list as the runtimes do: an entry is a number or the start of a UUID, and one that names nothing ends it.
fn select(mut cards: Vec<(u32, &CardReading)>, list: Option<String>) -> Vec<(u32, &CardReading)> {
    let Some(list) = list else { return cards };
    let mut selected = Vec::new();
    for entry in list.split(',').map(str::trim) {
        let is_uuid = entry.starts_with("GPU-") || entry.starts_with("MIG-");
        let is_named = |(number, reading): &mut (u32, &CardReading)| {
            let has_uuid = reading.card.uuid.as_ref().is_some_and(|uuid| uuid.0.starts_with(entry));
            entry.parse() == Ok(*number) || (is_uuid && has_uuid)
        };
        let named: Vec<_> = cards.extract_if(.., is_named).collect();
        if named.is_empty() {
            break;
        }
        selected.extend(named);
    }
    selected
}

#[cfg(test)]
mod tests {
    use trainyard_model::GpuUuid;
    use trainyard_model::card::Card;

    use super::*;

    fn indices(vendor: fn(u32) -> Vendor, variables: &[(&str, &str)]) -> Vec<u32> {
        let card = |index| Card { index, uuid: Some(GpuUuid(format!("GPU-{index}abc"))), ..Card::default() };
        let all: Vec<_> = (0..4).map(|index| CardReading::new(card(index), vendor(index))).collect();
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        shown(&all, variable).iter().map(|reading| reading.card.index).collect()
    }

    #[test]
    fn a_mask_is_read_as_cuda_reads_it() {
        let cases: [(_, &[u32]); 6] =
            [("3, 1", &[3, 1]), ("GPU-2a,0", &[2, 0]), ("1,9,2", &[1]), ("", &[]), ("-1", &[]), ("NoDevFiles", &[])];
        for (list, expected) in cases {
            assert_eq!(indices(|_| Vendor::Nvidia, &[(VISIBLE_DEVICES, list), (ROCR_DEVICES, "0")]), expected);
        }
    }

    #[test]
    fn the_masks_of_amd_stack() {
        let amd = |ordinal| Vendor::Amd { ordinal, has_uuid: true, render_minor: 128 };
        assert_eq!(indices(amd, &[(ROCR_DEVICES, "2,3")]), [2, 3]);
        assert_eq!(indices(amd, &[(ROCR_DEVICES, "2,3"), (HIP_DEVICES, "1"), (VISIBLE_DEVICES, "0")]), [3]);
        assert_eq!(indices(amd, &[(VISIBLE_DEVICES, "1")]), [1]);
    }
}
