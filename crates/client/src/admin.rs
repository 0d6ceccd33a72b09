//! What admins do: nodes, tokens and backups.

use hyper::Request;
use trainyard_model::api::{NewToken, NodeChange, NodeStatus, Page, TokenInfo, TokenRequest};
use trainyard_model::{NodeName, TokenName};

use crate::{Client, Download, Error, decode};

impl Client {
    pub async fn nodes(&self) -> Result<Page<NodeStatus>, Error> {
        self.read("/v1/nodes", &()).await
    }

    pub async fn node(&self, name: &NodeName) -> Result<NodeStatus, Error> {
        self.read(&format!("/v1/nodes/{name}"), &()).await
    }

    pub async fn change_node(&self, name: &NodeName, change: &NodeChange) -> Result<NodeStatus, Error> {
        let request = Request::post(format!("/v1/nodes/{name}/{}", change.verb()));
        match change {
            NodeChange::Set(update) => self.post(request, update).await,
            _ => decode(self.send(request, Vec::new()).await?).await,
        }
    }

    /// The database's file stays as it is until this is dropped.
    pub async fn freeze(&self) -> Result<Download, Error> {
        Ok(Download(self.send(Request::post("/v1/daemon/freeze"), Vec::new()).await?.into_body()))
    }

    pub async fn tokens(&self) -> Result<Page<TokenInfo>, Error> {
        self.read("/v1/tokens", &()).await
    }

    pub async fn create_token(&self, request: &TokenRequest) -> Result<NewToken, Error> {
        self.post(Request::post("/v1/tokens"), request).await
    }

    pub async fn revoke_token(&self, name: &TokenName) -> Result<(), Error> {
        self.send(Request::post(format!("/v1/tokens/{name}/revoke")), Vec::new()).await.map(drop)
    }
}
