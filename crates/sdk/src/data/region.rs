//! S3 refuses a request for a bucket in another region, and names that region in a header that `object_store` drops.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

/// The region that a refusal has named. As a connector it makes clients that look out for one.
#[derive(Clone, Debug, Default)]
pub(super) struct BucketRegion(Arc<OnceLock<String>>);

#[derive(Debug)]
struct WatchedClient {
    inner: HttpClient,
    region: BucketRegion,
}

impl BucketRegion {
    pub(super) fn get(&self) -> Option<&str> {
        self.0.get().map(String::as_str)
    }

    fn note(&self, response: &HttpResponse) {
        let region = response.headers().get("x-amz-bucket-region").and_then(|value| value.to_str().ok());
        // The region becomes part of a host's name.
        let is_plain =
            |name: &&str| !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
        if let Some(region) = region.filter(is_plain).filter(|_| [301, 400].contains(&response.status().as_u16())) {
            self.0.get_or_init(|| region.to_owned());
        }
    }
}

impl HttpConnector for BucketRegion {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(WatchedClient {
            inner: ReqwestConnector::default().connect(options)?,
            region: self.clone(),
        }))
    }
}

impl HttpService for WatchedClient {
    /// This is the signature that `async_trait` gives it.
    fn call<'own, 'call>(
        &'own self,
        request: HttpRequest,
    ) -> Pin<Box<dyn Future<Output = Result<HttpResponse, HttpError>> + Send + 'call>>
    where
        'own: 'call,
        Self: 'call,
    {
        Box::pin(async move { self.inner.execute(request).await.inspect(|response| self.region.note(response)) })
    }
}
