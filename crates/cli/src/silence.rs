//! Saying what a command waits for, when the daemon or server takes a request and does not answer.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{sleep, timeout};
use trainyard_client::Client;

use crate::daemon::lock;
use crate::home::Home;
use crate::output;
use crate::route::Route;

const FIRST_LOOK: Duration = Duration::from_secs(1);
/// A request may wait for a job, so the daemon is silent only if it does not give its status within this time either.
const PROBE_TIMEOUT: Duration = Duration::from_secs(4);
const INTERVAL: Duration = Duration::from_secs(15);

pub(crate) async fn explained<T>(home: &Home, route: &Route, client: &Client, request: impl Future<Output = T>) -> T {
    static IS_SAID: AtomicBool = AtomicBool::new(false);
    let explain = Box::pin(async {
        let reason = until_silent(home, route, client).await;
        if !IS_SAID.swap(true, Ordering::Relaxed) {
            output::remark(&reason);
        }
        std::future::pending().await
    });
    tokio::select! {
        biased;
        answer = request => answer,
        never = explain => never,
    }
}

async fn until_silent(home: &Home, route: &Route, client: &Client) -> String {
    sleep(FIRST_LOOK).await;
    loop {
        let daemon = matches!(route, Route::Own).then(|| lock::holder(&home.lock())).flatten();
        if let Some(pid) = daemon.as_ref().filter(|daemon| daemon.is_suspended()).map(|daemon| daemon.pid) {
            return format!(
                "waiting for the daemon, which is suspended; `kill -CONT {pid}` resumes it, and jobs go on"
            );
        }
        if timeout(PROBE_TIMEOUT, client.status()).await.is_err() {
            return match (route, daemon) {
                (Route::Remote(url, _), _) => format!("waiting for {url}, which does not answer"),
                (_, None) => "waiting for the daemon, which does not answer".to_owned(),
                (_, Some(daemon)) => format!(
                    "waiting for the daemon (pid {}), which does not answer; it may be busy, or its disk may hang. \
                     `trainyard daemon stop` ends it, and jobs go on",
                    daemon.pid
                ),
            };
        }
        sleep(INTERVAL).await;
    }
}
