//! The one door from the core to the outside. The program puts a real cluster behind it, and the simulator a model.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::call::{Call, Cancellation, Reply, RequestClass};
use super::error::ApiError;
use crate::manifest::remove_pointer;
use crate::time::Now;

/// A page is held whole, and every kind is listed at once.
const PAGE_SIZE: &str = "250";

pub trait Api: Send + Sync {
    /// Any status but a success is an error. So is [`Call::withdrawal`], which must be asked just before the request
    /// leaves.
    fn send(&self, call: Call) -> BoxFuture<'_, Result<Reply, ApiError>>;

    fn sleep(&self, duration: Duration) -> BoxFuture<'_, ()>;

    fn now(&self) -> Now;

    /// Waits until there is memory to work on an object of this many bytes. It is taken until the result is dropped.
    fn reserve(&self, _bytes: usize, _class: RequestClass) -> BoxFuture<'_, Reservation> {
        async { None }.boxed()
    }

    fn json(&self, call: Call) -> BoxFuture<'_, Result<Value, ApiError>> {
        async { self.send(call).await?.json() }.boxed()
    }

    /// Every item of every page, without its managed fields.
    fn list(&self, call: Call) -> BoxFuture<'_, Result<Vec<Value>, ApiError>> {
        async {
            let (mut pages, mut all) = (Pages::new(call), Vec::new());
            while let Some(items) = pages.next(self).await? {
                for item in items {
                    let mut item: Value = serde_json::from_slice(&item)?;
                    remove_pointer(&mut item, "/metadata/managedFields");
                    all.push(item);
                }
            }
            Ok(all)
        }
        .boxed()
    }
}

/// Gives every request of one task its class and its cancellation.
pub struct Stamped<'a> {
    pub api: &'a dyn Api,
    pub class: RequestClass,
    pub cancellation: Option<Cancellation>,
}

impl Api for Stamped<'_> {
    fn send(&self, call: Call) -> BoxFuture<'_, Result<Reply, ApiError>> {
        self.api.send(Call { class: self.class, cancellation: self.cancellation.clone(), ..call })
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'_, ()> {
        self.api.sleep(duration)
    }

    fn now(&self) -> Now {
        self.api.now()
    }

    fn reserve(&self, bytes: usize, _: RequestClass) -> BoxFuture<'_, Reservation> {
        self.api.reserve(bytes, self.class)
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: Value,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// Reads a list a page at a time, and leaves each item unparsed.
pub struct Pages {
    call: Call,
    token: Option<String>,
    /// The list's resourceVersion, once a page has been read.
    pub version: String,
}

impl Pages {
    pub fn new(call: Call) -> Self {
        Self { call, token: Some(String::new()), version: String::new() }
    }

    pub async fn next(&mut self, api: &(impl Api + ?Sized)) -> Result<Option<Vec<Bytes>>, ApiError> {
        let Some(token) = self.token.take() else { return Ok(None) };
        let call = self.call.clone().with("limit", PAGE_SIZE);
        let body = api.send(if token.is_empty() { call } else { call.with("continue", token) }).await?.body;
        let page: Page = serde_json::from_slice(&body)?;
        self.version = page.metadata["resourceVersion"].as_str().unwrap_or_default().into();
        self.token = page.metadata["continue"].as_str().filter(|token| !token.is_empty()).map(String::from);
        Ok(Some(page.items.unwrap_or_default().iter().map(|item| body.slice_ref(item.get().as_bytes())).collect()))
    }
}

pub type Reservation = Option<Box<dyn Send>>;
