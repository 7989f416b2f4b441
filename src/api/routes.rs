//! The table of routes. A POST that is not in it goes to an engine.
//!
//! Paths are matched as they are written, without percent-decoding and with any final slash.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::header::SERVER;
use axum::http::{Method, Uri};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Router};

use super::admin::{
    chat_pass, downloads, hub, logs, metrics, reservation, status, watching, what_if,
};
use super::app::{App, AppState, BufferedRequest};
use super::proxy::resumable::routes as streams;
use super::proxy::resumable::session::{LOOKUP_PATH, STREAM_PATH};
use super::proxy::{chat_page, forward, other, status_get, websocket};
use super::reply::{json, no_route};
use super::request::query::Query;
use super::request_log::RequestLog;
use super::types::status::{HealthReply, SERVER_NAME};
use super::types::{LOAD_PATH, LOGS_PATH, RESERVATION_PATH, ROOM_PATH, STATUS_PATH, UNLOAD_PATH};
use super::{dashboard, llama_swap, ollama, router_compat};
use crate::base::error::Error;

/// Builds the router. Its handlers rely on the layer `finish_response` around it.
///
/// As in llama-server, a wrong method gets 404 and not 405. So each route starts with `any`, which
/// names the handler for the methods that are not listed after it.
pub fn router(app: &Arc<App>) -> Router {
    let with_key = from_fn_with_state(app.clone(), require_key);
    let mut router = Router::new()
        .merge(own_routes())
        .merge(model_routes())
        .merge(engine_routes())
        .merge(llama_swap_routes())
        .merge(ollama::routes::router())
        .fallback(proxy_post)
        .layer(with_key.clone());

    // A layer covers only the routes before it, so these GETs need no key.
    let other_methods = || any(proxy_post.layer(with_key.clone()));
    router = router
        .route("/health", other_methods().get(health))
        .route("/v1/health", other_methods().get(health))
        .route("/wol-health", other_methods().get(async || "OK"))
        .route("/ui", other_methods().get(llama_swap::ui))
        .route("/ui/", other_methods().get(llama_swap::ui))
        .route("/ui/{*page}", other_methods().get(llama_swap::ui))
        .route("/", any(not_found.layer(with_key.clone())).get(dashboard::index));
    for file in dashboard::FILES {
        router = router.route(&file.path(), other_methods().get(async || file.response()));
    }
    router.with_state(app.clone())
}

/// warmbunk's own routes. No unknown route under `/api/` reaches an engine: none would serve it,
/// so it is not worth a swap.
fn own_routes() -> Router<Arc<App>> {
    let reserve = reservation::reserve.layer(from_fn(log_status));
    Router::new()
        .route(STATUS_PATH, any(not_found).get(status::status))
        .route(LOGS_PATH, any(not_found).get(logs::logs))
        .route(ROOM_PATH, any(not_found).get(watching::room))
        .route("/api/conversations", any(not_found).get(watching::conversations))
        .route("/api/draining", any(not_found).get(watching::draining))
        .route("/api/plan", any(not_found).get(what_if::what_if))
        .route("/api/hub/search", any(not_found).get(hub::search))
        .route("/api/hub/quants", any(not_found).get(hub::quants))
        .route("/api/chat-pass", any(not_found).get(chat_pass::issue))
        .route(RESERVATION_PATH, any(not_found).post(reserve))
        .route("/api/", any(not_found))
        .route("/api/{*rest}", any(not_found))
}

/// The routes with which llama-server's router lists, loads, unloads and downloads models.
fn model_routes() -> Router<Arc<App>> {
    let load = router_compat::load.layer(from_fn(log_status));
    let unload = router_compat::unload.layer(from_fn(log_status));
    let download = downloads::add.layer(from_fn(log_status));
    let models = any(not_found).get(router_compat::list).post(download).delete(downloads::remove);
    // A GET of `/models/load` asks for a model that is called `load`.
    let one_model = || any(not_found).get(router_compat::one_model);
    Router::new()
        .route("/models", models)
        .route("/v1/models", any(not_found).get(router_compat::list))
        .route("/models/sse", any(not_found).get(router_compat::events))
        .route(LOAD_PATH, one_model().post(load))
        .route(UNLOAD_PATH, one_model().post(unload))
        .route("/models/", one_model())
        .route("/models/{*name}", one_model())
        .route("/v1/models/", any(proxy_post).get(router_compat::one_model))
        .route("/v1/models/{*name}", any(proxy_post).get(router_compat::one_model))
}

/// The routes of llama-swap that need the key.
fn llama_swap_routes() -> Router<Arc<App>> {
    let unload_all = llama_swap::unload_all.layer(from_fn(log_status));
    let unload_one = llama_swap::unload_one.layer(from_fn(log_status));
    let log_stream = || any(proxy_post).get(llama_swap::log_stream);
    Router::new()
        .route("/running", any(proxy_post).get(llama_swap::running))
        .route("/unload", any(proxy_post).get(llama_swap::unload_by_get).head(not_found))
        .route(llama_swap::UNLOAD_PATH, any(not_found).post(unload_all))
        .route("/api/models/unload/{*name}", any(not_found).post(unload_one))
        .route("/logs", any(proxy_post).get(llama_swap::logs))
        .route(llama_swap::LOG_STREAM_PATH, log_stream())
        .route("/logs/stream/{*name}", log_stream())
}

/// The routes that reach an engine in another way than as a plain POST.
fn engine_routes() -> Router<Arc<App>> {
    let stream = any(proxy_post).get(streams::resume).head(not_found).delete(streams::stop);
    Router::new()
        .route("/props", any(proxy_post).get(props))
        .route("/metrics", any(proxy_post).get(metrics))
        .route("/slots", any(proxy_post).get(status_get::proxy))
        .route("/lora-adapters", any(proxy_post).get(status_get::proxy))
        .route(STREAM_PATH, stream)
        .route(LOOKUP_PATH, any(not_found).post(streams::look_up.layer(from_fn(log_status))))
        .route(websocket::PATH, any(proxy_post).get(websocket::open))
        .route(chat_page::PREFIX, any(chat_page::proxy))
        .route("/upstream/{*model_and_path}", any(chat_page::proxy))
        .route("/comfyui", any(chat_page::comfyui))
        .route("/comfyui/", any(chat_page::comfyui))
        .route("/comfyui/{*path}", any(chat_page::comfyui))
}

/// A layer that refuses a request without a valid API key.
async fn require_key(State(app): AppState, mut request: Request, next: Next) -> Response {
    let takes_password = chat_page::is_under_prefix(request.uri());
    if takes_password && chat_pass::redeem(request.headers_mut()) {
        return next.run(request).await;
    }
    match app.access.check_key(request.headers(), takes_password) {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    }
}

/// A layer that logs the status of a POST which the gateway answers itself. A proxied request
/// gets its status only once the engine's whole answer has come.
async fn log_status(
    Extension(request_log): Extension<RequestLog>,
    request: Request,
    next: Next,
) -> Response {
    let response = next.run(request).await;
    request_log.set_status(response.status());
    response
}

/// The fallback. It sends a POST to the model that it names, and any other method to a command
/// or a peer that its query names.
async fn proxy_post(
    State(app): AppState,
    query: Query,
    request: Request,
) -> Result<Response, Error> {
    // Every POST has a log, and no other request has.
    let Some(request_log) = request.extensions().get::<RequestLog>().cloned() else {
        return Box::pin(other::routes::by_query(app, query, request)).await;
    };
    let request = BufferedRequest::receive(&app, request).await?;
    forward::forward(&app, &query, request, &request_log).await
}

async fn not_found(method: Method, uri: Uri) -> Error {
    no_route(&method, &uri)
}

/// `GET /health`. Its `Server` header is how the command line recognises a gateway.
async fn health() -> impl IntoResponse {
    ([(SERVER, SERVER_NAME)], json(&HealthReply { status: "ok" }))
}

/// `GET /props`: a model's if the query names one or `-m` does, and otherwise the gateway's.
async fn props(app: AppState, query: Query, request: Request) -> Result<Response, Error> {
    if query.model.is_some() || app.gateway.catalog().single_model().is_some() {
        return status_get::proxy(app, query, request).await;
    }
    Ok(router_compat::props(&app))
}

/// `GET /metrics`: a model's if the query names one, or `-m` does beside `--metrics`. Otherwise
/// the gateway's.
async fn metrics(app: AppState, query: Query, request: Request) -> Result<Response, Error> {
    let single_model = app.gateway.catalog().single_model().map(|entry| entry.effective_options());
    let has_own = single_model.is_some_and(|options| options.switch("metrics") == Some(true));
    if query.model.is_some() || has_own {
        return status_get::proxy(app, query, request).await;
    }
    metrics::metrics(&app).await
}
