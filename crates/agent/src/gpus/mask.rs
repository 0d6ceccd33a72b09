//! The variables and devices that show a job its cards.

use trainyard_content::disk;
use trainyard_model::card::{Card, CardLabel};
use trainyard_model::spec::{Table, environment};

use super::{CardReading, Vendor};

/// Names the cards by index wherever that can be trusted, since vLLM and `DeepSpeed` parse the entries as integers. It
/// cannot beside a MIG instance or a broken card, which the driver counts and the runtime may not. Nor can it where MPS
/// serves only some of the cards, since that numbers them anew.
pub(super) fn mask(all: &[CardReading], given: &[&CardReading]) -> Table {
    let has_partial_mps = all.iter().any(CardReading::has_mps) && !all.iter().all(CardReading::has_mps);
    let by_uuid = has_partial_mps || all.iter().any(|reading| reading.card.mig.is_some() || reading.card.is_broken());
    let name = |CardReading { card, vendor, .. }: &&CardReading| match (vendor, card.uuid.as_ref().filter(|_| by_uuid))
    {
        (Vendor::Nvidia | Vendor::Amd { has_uuid: true, .. }, Some(uuid)) => uuid.to_string(),
        (Vendor::Nvidia, None) => card.index.to_string(),
        (Vendor::Amd { ordinal, .. }, _) => ordinal.to_string(),
    };
    let cards = given.iter().map(name).collect::<Vec<_>>().join(",");
    let variables = if all.iter().any(|reading| reading.vendor != Vendor::Nvidia) {
        // These masks stack: HIP counts within what ROCr has left.
        let within = (0..given.len()).map(|place| place.to_string()).collect::<Vec<_>>().join(",");
        vec![
            (environment::ROCR_DEVICES, cards),
            (environment::HIP_DEVICES, within.clone()),
            (environment::VISIBLE_DEVICES, within),
        ]
    } else {
        vec![(environment::VISIBLE_DEVICES, cards), (environment::DEVICE_ORDER, "PCI_BUS_ID".to_owned())]
    };
    variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Names the cards for podman. A UUID stays right when they are renumbered, but older CDI files know only indices.
pub(super) fn devices(given: &[&CardReading]) -> Vec<String> {
    let known = cdi_specs();
    let device = |CardReading { card, vendor, .. }: &&CardReading| match (vendor, &card.uuid) {
        (Vendor::Amd { render_minor, .. }, _) => format!("/dev/dri/renderD{render_minor}"),
        (Vendor::Nvidia, Some(uuid)) if known.contains(&uuid.0) => format!("nvidia.com/gpu={uuid}"),
        (Vendor::Nvidia, _) => format!("nvidia.com/gpu={}", card.label()),
    };
    let kfd = given.iter().any(|reading| reading.vendor != Vendor::Nvidia).then(|| "/dev/kfd".to_owned());
    given.iter().map(device).chain(kfd).collect()
}

/// A spec that names any card by its UUID names all that there were when it was made.
pub(super) fn without_cdi(all: &[CardReading]) -> Vec<CardLabel> {
    let specs = cdi_specs();
    let is_known = |card: &Card| match &card.uuid {
        Some(uuid) if specs.contains("GPU-") => specs.contains(&uuid.0),
        _ => specs.contains("nvidia.com/gpu"),
    };
    let nvidia = all.iter().filter(|reading| reading.vendor == Vendor::Nvidia).map(|reading| &reading.card);
    nvidia.filter(|card| !card.is_broken() && !is_known(card)).map(Card::label).collect()
}

fn cdi_specs() -> String {
    let files = ["/etc/cdi", "/var/run/cdi"].into_iter().flat_map(|folder| disk::children(folder.as_ref()));
    files.flat_map(std::fs::read_to_string).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_gets_the_render_nodes_of_its_amd_cards_and_kfd() {
        let card =
            |render_minor| CardReading::new(Card::default(), Vendor::Amd { ordinal: 0, has_uuid: true, render_minor });
        assert_eq!(devices(&[&card(129), &card(131)]), ["/dev/dri/renderD129", "/dev/dri/renderD131", "/dev/kfd"]);
        assert!(devices(&[]).is_empty());
    }
}
