//! Bringing what an attempt needs from the server. A supervisor has no connection, so this comes before it.

mod content;
mod inputs;
mod matches;

use std::path::PathBuf;
use std::time::SystemTime;

use tracing::Instrument;
use trainyard_client::{Client, Error};
use trainyard_model::api::ApiErrorKind;
use trainyard_model::manifest::{Fact, PhaseName};
use trainyard_model::sync::{Assignment, NodeDetails};
use trainyard_model::{StartFailure, WaitReason};

use crate::error::RETRY_PAUSE;
use crate::event::{AgentEvent, Events};

pub(crate) struct Fetch {
    pub(crate) client: Client,
    pub(crate) assignment: Box<Assignment>,
    pub(crate) inputs_folder: PathBuf,
    pub(crate) events: Events,
}

impl Fetch {
    pub(crate) fn is_needed(Assignment { spec, .. }: &Assignment) -> bool {
        !spec.input.is_empty() || spec.trees().next().is_some()
    }

    pub(crate) async fn run(self) {
        let mut local = self.assignment.local.clone();
        let span = tracing::debug_span!("attempt", job = self.assignment.job.0, attempt = %self.assignment.id);
        local.failure = self.fetch_all(&mut local).instrument(span).await.err();
        self.events.send(AgentEvent::Fetched(Box::new(Assignment { local, ..*self.assignment })));
    }

    async fn fetch_all(&self, local: &mut NodeDetails) -> Result<(), StartFailure> {
        let spec = &self.assignment.spec;
        if !spec.input.is_empty() {
            local.facts.push(Fact::Phase(PhaseName::Input, SystemTime::now().into()));
            self.fetch_inputs(local).await?;
        }
        if spec.trees().next().is_some() { self.fetch_content(local).await } else { Ok(()) }
    }

    /// Repeats `request` for as long as the server or the other node is away.
    async fn retry_while_unreachable<T, F: Future<Output = Result<T, Error>>>(
        &self,
        on_failure: impl Fn(&str),
        request: impl Fn() -> F,
    ) -> Result<T, String> {
        loop {
            match request().await {
                Err(error)
                    if error.is_transient()
                        || matches!(
                            error.kind(),
                            Some(ApiErrorKind::Node | ApiErrorKind::Database | ApiErrorKind::Stopping)
                        ) =>
                {
                    on_failure(&error.to_string());
                }
                answer => return answer.map_err(|error| error.to_string()),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    fn report(&self, reason: WaitReason) {
        tracing::debug!(kind = %reason.kind, "fetching");
        self.events.send(AgentEvent::FetchProgress(self.assignment.id, reason));
    }
}
