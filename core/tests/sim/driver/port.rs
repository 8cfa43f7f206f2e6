//! The `Api` that procedures see, and the means to run them without an executor.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use jiff::Timestamp;
use serde_json::Value;
use trueup_core::api::{Api, ApiError, Call, HttpMethod, Reply};
use trueup_core::time::{Instant, Now};

use crate::api_server::{Request, Response};

pub type Answer = Result<Reply, ApiError>;

/// What a procedure waits for.
pub enum Demand {
    Send(Box<Call>, oneshot::Sender<Answer>),
    Sleep(Duration, oneshot::Sender<()>),
}

#[derive(Default)]
pub struct Port {
    millis: AtomicU64,
    demands: Mutex<Vec<Demand>>,
    is_woken: AtomicBool,
}

pub fn time_at(millis: u64) -> Now {
    let elapsed = Duration::from_millis(millis);
    // 2027-03-28 00:50 UTC, ten minutes before Europe's clocks go forward.
    Now { wall: Timestamp::constant(1_806_195_000, 0) + elapsed, monotonic: Instant(elapsed) }
}

impl Api for Port {
    fn send(&self, call: Call) -> BoxFuture<'_, Answer> {
        async {
            let (sender, answer) = oneshot::channel();
            self.demands.lock().unwrap().push(Demand::Send(Box::new(call), sender));
            answer.await.unwrap()
        }
        .boxed()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'_, ()> {
        async move {
            let (sender, alarm) = oneshot::channel();
            self.demands.lock().unwrap().push(Demand::Sleep(duration, sender));
            alarm.await.unwrap()
        }
        .boxed()
    }

    fn now(&self) -> Now {
        time_at(self.millis.load(Ordering::Relaxed))
    }
}

impl Wake for Port {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::Relaxed);
    }
}

impl Port {
    pub fn set_time(&self, millis: u64) {
        self.millis.store(millis, Ordering::Relaxed);
    }

    /// Runs a procedure as far as it can go. Gives its result if it has ended, and what it newly waits for.
    pub fn advance<T>(self: &Arc<Self>, mut future: Pin<&mut dyn Future<Output = T>>) -> (Option<T>, Vec<Demand>) {
        let waker = Waker::from(self.clone());
        let result = loop {
            self.is_woken.store(false, Ordering::Relaxed);
            match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(result) => break Some(result),
                Poll::Pending if self.is_woken.load(Ordering::Relaxed) => {}
                Poll::Pending => break None,
            }
        };
        (result, std::mem::take(&mut self.demands.lock().unwrap()))
    }
}

pub fn request_of(call: &Call) -> Request {
    let method = match call.method {
        HttpMethod::Get => "GET",
        HttpMethod::Post => "POST",
        HttpMethod::Put => "PUT",
        HttpMethod::Patch => "PATCH",
        HttpMethod::Delete => "DELETE",
    };
    let body = call.body.as_ref();
    Request {
        method: method.into(),
        path: call.path.clone(),
        query: call.query.iter().map(|(name, value)| (name.to_string(), value.clone())).collect(),
        content_type: body.map_or("", |(kind, _)| kind).into(),
        body: body.map_or(Value::Null, |(_, bytes)| serde_json::from_slice(bytes).unwrap()),
        is_metadata_only: call.accept.contains("PartialObjectMetadata"),
    }
}

pub fn answer_of(Response { code, body }: &Response) -> Answer {
    let bytes = body.as_str().map_or_else(|| serde_json::to_vec(body).unwrap(), Vec::from);
    match code {
        200..300 => Ok(Reply { body: bytes.into(), warnings: Vec::new() }),
        _ => Err(ApiError::from_status(*code, body, &bytes)),
    }
}
