//! Stored content, data sets, manifests and pruning.

use hyper::Request;
use tokio::io::AsyncRead;
use trainyard_model::JobId;
use trainyard_model::api::Page;
use trainyard_model::content::{DataRef, DataSet, Digest, Digests, MissingObjects, NewDataSet};
use trainyard_model::manifest::{Manifest, Verification};
use trainyard_model::prune::{PruneRequest, Pruned};

use crate::{Client, Download, Error, decode};

impl Client {
    /// Gives those of `digests` that the server lacks.
    pub async fn missing(&self, digests: &[Digest]) -> Result<Vec<Digest>, Error> {
        let answer: Digests =
            self.post(Request::post("/v1/content/missing"), &Digests { digests: digests.into() }).await?;
        Ok(answer.digests)
    }

    pub async fn store(&self, pack: impl AsyncRead + Send + 'static) -> Result<(), Error> {
        self.stream(Request::post("/v1/content"), pack).await
    }

    /// Gives the wanted objects as a pack.
    pub async fn content(&self, id: JobId, missing: &MissingObjects) -> Result<Download, Error> {
        let body = serde_json::to_vec(missing).map_err(Error::unsendable)?;
        Ok(Download(self.send(Request::post(format!("/v1/jobs/{id}/content")), body).await?.into_body()))
    }

    pub async fn data_sets(&self) -> Result<Page<DataSet>, Error> {
        self.read("/v1/data", &()).await
    }

    pub async fn add_data_set(&self, set: &NewDataSet) -> Result<DataSet, Error> {
        self.post_slow("/v1/data", set).await
    }

    pub async fn remove_data_set(&self, set: &DataRef) -> Result<Page<DataSet>, Error> {
        decode(self.send(Request::post(format!("/v1/data/{set}/remove")), Vec::new()).await?).await
    }

    pub async fn manifest(&self, id: JobId) -> Result<Manifest, Error> {
        self.read(&format!("/v1/jobs/{id}/manifest"), &()).await
    }

    pub async fn verify(&self, id: JobId) -> Result<Verification, Error> {
        self.post_slow(&format!("/v1/jobs/{id}/verify"), &()).await
    }

    pub async fn prune(&self, request: &PruneRequest) -> Result<Pruned, Error> {
        self.post_slow("/v1/prune", request).await
    }
}
