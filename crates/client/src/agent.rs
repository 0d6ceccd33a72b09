//! What an agent sends.

use hyper::Request;
use hyper::http::request::Builder;
use tokio::io::AsyncRead;
use tokio::time::timeout;
use trainyard_formats::upload::Lengths;
use trainyard_model::AttemptId;
use trainyard_model::api::{VERSION, header};
use trainyard_model::node_task::NodeTaskId;
use trainyard_model::sync::{Envelope, HEARTBEAT, Orders, PROTOCOL};

use crate::{Client, Error, decode};

impl Client {
    pub async fn sync(&self, envelope: &Envelope) -> Result<Orders, Error> {
        let body = serde_json::to_vec(envelope).map_err(Error::unsendable)?;
        let exchange = async { decode(self.send(request("sync"), body).await?).await };
        timeout(2 * HEARTBEAT, exchange).await.map_err(|_| Error::Interrupted)?
    }

    /// `pieces` are as [`trainyard_formats::upload`] writes them.
    pub async fn upload(&self, attempt: AttemptId, pieces: Vec<u8>, last: bool) -> Result<Lengths, Error> {
        decode(self.send(request(&format!("attempts/{attempt}?last={last}")), pieces).await?).await
    }

    /// Streams a result to the client that has asked for it. That takes as long as
    /// the client at the other end does.
    pub async fn deliver_task_result(
        &self,
        node_task: NodeTaskId,
        bytes: impl AsyncRead + Send + 'static,
    ) -> Result<(), Error> {
        self.stream(request(&format!("errands/{}", node_task.0)), bytes).await
    }
}

fn request(path: &str) -> Builder {
    Request::post(format!("/v1/agent/{path}")).header(header::PROTOCOL, PROTOCOL).header(header::VERSION, VERSION)
}
