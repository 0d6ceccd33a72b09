//! The report on a sweep, which does not hold up scheduling however many jobs that has.

use trainyard_model::JobId;
use trainyard_model::access::Caller;
use trainyard_model::api::{MAX_SWEEP_RUNS, SweepQuery, SweepReport};

use crate::engine::views::SweepReader;
use crate::{Error, Server, blocking};

/// `id` is that of any job of the sweep.
pub(crate) async fn report(
    server: &Server,
    id: JobId,
    query: SweepQuery,
    caller: Caller,
) -> Result<SweepReport, Error> {
    let limit = query.limit.map_or(MAX_SWEEP_RUNS, |limit| limit.min(MAX_SWEEP_RUNS));
    let reader = server.read(move |view| SweepReader::open(view, id, &caller, limit)).await?;
    let reader = server.read_in_steps(reader, SweepReader::read_step).await?;
    blocking::run(move || reader.finish()).await
}
