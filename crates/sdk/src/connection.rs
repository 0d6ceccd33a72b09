//! A client's way to its queue. It starts the user's daemon when none runs, and resends requests across a restart.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use trainyard_client::{Client, Error as ApiError};
use trainyard_model::api::ApiErrorKind;
use trainyard_model::spec::environment::TOKEN;

use crate::local::{DaemonError, MAX_DAEMON_STARTS};
use crate::{Error, Home, Observer, Result, Target};

/// How long a call waits for a daemon or server to come back, unless it waits through restarts.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The same for a server that has never answered, whose address may simply be wrong.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(2);
/// A shorter outage is not worth a remark.
const OUTAGE_REMARK_DELAY: Duration = Duration::from_secs(1);
pub(crate) const MIN_RESEND_DELAY: Duration = Duration::from_millis(100);
const MAX_RESEND_DELAY: Duration = Duration::from_secs(1);

pub struct Connection {
    pub home: Home,
    pub target: Target,
    /// Makes single requests, with no resending and no start of a daemon.
    pub client: Client,
    pub(crate) observer: Arc<dyn Observer>,
    /// A connection that has had an answer starts no daemon, since that would undo `daemon stop`.
    has_had_answer: AtomicBool,
    waits_through_restarts: AtomicBool,
    pub(crate) has_reported_stall: AtomicBool,
}

impl Connection {
    /// Chooses the queue by the environment and the config. Nothing is sent yet.
    pub fn open(home: Home, observer: Arc<dyn Observer>) -> Result<Self> {
        let target = Target::find(&home, &*observer)?;
        if target.is_shared() && home.is_daemon_running() {
            observer.remark(&format!(
                "this is the host's shared queue; your own daemon still runs, and TRAINYARD_HOME={} reaches it",
                home.root.display()
            ));
        }
        if !target.is_remote() && home.environment.non_empty(TOKEN).is_some() {
            observer.warning("TRAINYARD_TOKEN is set without TRAINYARD_URL, so this goes to the queue of this host");
        }
        Ok(Self::to(target, home, observer))
    }

    pub fn to(target: Target, home: Home, observer: Arc<dyn Observer>) -> Self {
        match &target {
            Target::Own => tracing::debug!(state = %home.state.display(), "using the user's own queue"),
            Target::Shared => tracing::debug!("using the host's shared queue"),
            Target::Remote(url, token) => tracing::debug!(%url, has_token = token.is_some(), "using a server"),
        }
        Self {
            client: target.client(&home),
            home,
            target,
            observer,
            has_had_answer: false.into(),
            waits_through_restarts: false.into(),
            has_reported_stall: false.into(),
        }
    }

    /// While this is on, a call waits without limit for a daemon or server that has answered before.
    pub fn wait_through_restarts(&self, is_on: bool) {
        self.waits_through_restarts.store(is_on, Relaxed);
    }

    /// Repeats `request` until it is answered, so it must be safe to repeat.
    pub async fn call<T>(&self, request: impl AsyncFn(&Client) -> Result<T, ApiError>) -> Result<T> {
        let mut outage = Outage::default();
        loop {
            let waits_forever = self.has_had_answer.load(Relaxed) && self.waits_through_restarts.load(Relaxed);
            match self.report_if_stalled(Box::pin(request(&self.client))).await {
                Err(error)
                    if error.is_transient() || (waits_forever && error.kind() == Some(ApiErrorKind::Database)) =>
                {
                    self.recover(error, waits_forever, &mut outage).await?;
                }
                answer => {
                    self.has_had_answer.store(true, Relaxed);
                    return Ok(answer?);
                }
            }
        }
    }

    /// As [`call`](Self::call), for a request that is refused if it has been carried out before.
    pub async fn call_once<T>(&self, request: impl AsyncFn(&Client) -> Result<T, ApiError>) -> Result<T> {
        let was_interrupted = AtomicBool::new(false);
        let watched = async |client: &Client| {
            let answer = request(client).await;
            was_interrupted.fetch_or(matches!(answer, Err(ApiError::Interrupted)), Relaxed);
            answer
        };
        match self.call(watched).await {
            Err(Error::Api(refusal @ ApiError::Refused(_))) if was_interrupted.load(Relaxed) => {
                Err(Error::RefusedWhenResent(refusal))
            }
            answer => answer,
        }
    }

    /// Returns when the request that has failed with `error` is worth sending again.
    async fn recover(&self, error: ApiError, waits_forever: bool, outage: &mut Outage) -> Result<()> {
        tracing::debug!(%error, "a request has failed, and may succeed later");
        outage.may_have_arrived |= matches!(error, ApiError::Interrupted);
        let is_first_contact = !self.has_had_answer.load(Relaxed);
        let lacks_own_daemon = self.target.is_own() && matches!(error, ApiError::NoDaemon);
        if is_first_contact && lacks_own_daemon && outage.daemon_starts < MAX_DAEMON_STARTS {
            outage.daemon_starts += 1;
            return Box::pin(self.start_daemon_on_demand()).await;
        }

        let waited = outage.began_at.get_or_insert_with(Instant::now).elapsed();
        let may_be_wrong_address = is_first_contact && !outage.may_have_arrived && !self.target.is_own();
        let limit = if may_be_wrong_address { FIRST_CONTACT_TIMEOUT } else { RECONNECT_TIMEOUT };
        if !waits_forever && waited > limit {
            return Err(match error {
                error if outage.may_have_arrived => Error::Unconfirmed(error),
                ApiError::NoDaemon if self.target.is_shared() => DaemonError::SharedIsDown.into(),
                error => error.into(),
            });
        }
        if waits_forever && waited > OUTAGE_REMARK_DELAY && !outage.is_reported {
            outage.is_reported = true;
            if self.target.is_remote() || matches!(error, ApiError::Refused(_)) {
                self.observer.remark(&format!("{error}; waiting"));
            } else {
                self.observer.remark("the daemon is gone, and jobs go on; waiting for `trainyard daemon start`");
            }
        }
        tokio::time::sleep((waited / 10).clamp(MIN_RESEND_DELAY, MAX_RESEND_DELAY)).await;
        Ok(())
    }
}

/// What has happened since one call first failed.
#[derive(Default)]
struct Outage {
    began_at: Option<Instant>,
    may_have_arrived: bool,
    is_reported: bool,
    daemon_starts: u8,
}
