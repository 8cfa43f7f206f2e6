//! Hands each request to its verb.

use serde_json::json;

use super::http::{APPLY, Answer, MERGE, Refusal, Request, Response};
use super::read;
use super::server::ApiServer;

impl ApiServer {
    pub fn handle(&mut self, request: &Request) -> Response {
        self.route(request).unwrap_or_else(Refusal::into_response)
    }

    fn route(&mut self, request: &Request) -> Answer {
        match request.path.as_str() {
            "/version" => return Ok(Response::ok(json!({"gitVersion": "v1.34.3"}))),
            "/api" | "/apis" => return Ok(Response::ok(self.discovery(request.path == "/api"))),
            path if path.contains("/pods/") && path.ends_with("/log") => return Ok(Response::ok(json!("it broke\n"))),
            _ => {}
        }
        let Some(target) = self.resolve(&request.path) else {
            return Ok(Response { code: 404, body: json!("404 page not found\n").into() });
        };
        let response = match (request.method.as_str(), target.key.name.is_empty()) {
            ("GET", true) => return self.list(&target, request),
            ("GET", false) => Response::ok(self.existing(&target)?),
            ("POST", true) => self.create(target, request)?,
            ("PUT", false) => self.replace(&target, request)?,
            ("PATCH", false) if request.content_type == APPLY => self.apply(&target, request)?,
            ("PATCH", false) if request.content_type == MERGE => self.merge_patch(&target, request)?,
            ("DELETE", false) => return self.delete(&target, request),
            _ => panic!("the model does not know {} {}", request.method, request.path),
        };
        if request.is_metadata_only {
            return Ok(Response { body: read::metadata_only(&response.body).into(), ..response });
        }
        Ok(response)
    }
}
