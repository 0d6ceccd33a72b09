//! Finding the node's cards, and keeping track of who else has them.

mod inventory;
mod nvml;

use std::time::{Duration, Instant};

pub(crate) use inventory::Inventory;
use tokio::sync::oneshot;
use trainyard_model::node::Card;

use crate::{Event, Events};

const INTERVAL: Duration = Duration::from_secs(2);
/// A call to a failing driver can hang for good.
const DEADLINE: Duration = Duration::from_secs(5);

pub(crate) struct Probe {
    began: Instant,
    /// The error says what is wrong with the driver.
    readings: Result<Vec<Reading>, String>,
}

#[derive(Clone)]
struct Reading {
    card: Card,
    pids: Vec<u32>,
}

/// Gives the first probe. Later ones come as events, unless the machine has no GPU.
pub(crate) async fn start_probing(events: Events) -> Probe {
    let (first, answer) = oneshot::channel();
    let mut first = Some(first);
    tokio::spawn(probe_repeatedly(move |probe| match first.take() {
        Some(first) => drop(first.send(probe)),
        None => drop(events.send(Event::Probed(probe))),
    }));
    answer.await.unwrap_or_else(|_| Probe { began: Instant::now(), readings: Err("the GPU probe crashed".into()) })
}

async fn probe_repeatedly(mut publish: impl FnMut(Probe)) {
    let mut driver = nvml::Driver::default();
    let mut has_gpus = false;
    loop {
        let began = Instant::now();
        let mut call = tokio::task::spawn_blocking(move || (driver.read(), driver));
        let answer = if let Ok(answer) = tokio::time::timeout(DEADLINE, &mut call).await {
            answer
        } else {
            publish(Probe { began, readings: Err(format!("the NVIDIA driver has not answered for {DEADLINE:?}")) });
            call.await
        };
        let Ok((readings, returned)) = answer else { return };
        driver = returned;
        has_gpus |= !readings.as_ref().is_ok_and(Vec::is_empty);
        publish(Probe { began, readings });
        if !has_gpus {
            return;
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
