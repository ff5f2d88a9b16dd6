//! From a request to its response: access, routing, actions and headers.

use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, Response, StatusCode};

use super::Shared;
use super::access::{Role, is_cross_origin};
use super::pages::{self, Context, Refusal};
use super::query::{Action, Asset, Kind, Page, Query};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; \
                      frame-ancestors 'none'";

const PLAIN: &str = "text/plain; charset=utf-8";

pub(super) async fn respond(shared: &Shared, request: &Parts) -> Response<String> {
    let role = shared.access.role(request);
    if role == Role::None {
        let text = "You do not have access to this dashboard.\n";
        return response(StatusCode::FORBIDDEN, PLAIN, text);
    }
    let query = Query::parse(request.uri.query().unwrap_or_default());
    let context = Context::new(shared, role, query.clone().unwrap_or_default());
    let answer = match query {
        Ok(_) => route(&context, request).await,
        Err(why) => Err(Refusal::bad_request(why)),
    };
    let mut response = answer.unwrap_or_else(|refusal| pages::refused(&context, refusal));
    if request.method == Method::HEAD {
        let length = std::mem::take(response.body_mut()).len();
        (response.headers_mut()).insert(header::CONTENT_LENGTH, length.into());
    }
    response
}

async fn route(context: &Context<'_>, request: &Parts) -> Result<Response<String>, Refusal> {
    let query = &context.query;
    if let Some(action) = query.action {
        if !context.may_act {
            return Err(Refusal::forbidden("You may look, but not change anything."));
        }
        let has_target = query.page == Page::Jobs || query.kind != Kind::Any;
        if !action.is_on(query.page) || !has_target {
            return Err(Refusal::bad_request("This page has no such action."));
        }
    }
    match (&request.method, query.asset, query.action) {
        (&Method::GET | &Method::HEAD, Some(name), _) => Ok(asset(name)),
        (&Method::GET | &Method::HEAD, None, None) => pages::show(context).await,
        (&Method::GET | &Method::HEAD, None, Some(action)) => pages::ask(context, action).await,
        (&Method::POST, _, Some(_)) if is_cross_origin(request) => Err(Refusal::forbidden(
            "The request came from another site, so nothing was changed.",
        )),
        (&Method::POST, _, Some(action)) => act(context, action).await,
        _ => {
            let mut response = response(StatusCode::METHOD_NOT_ALLOWED, PLAIN, "");
            let allowed = query.action.map_or("GET, HEAD", |_| "GET, HEAD, POST");
            (response.headers_mut()).insert(header::ALLOW, HeaderValue::from_static(allowed));
            Ok(response)
        }
    }
}

/// Does the action, and sends the browser to a page that is safe to reload.
async fn act(context: &Context<'_>, action: Action) -> Result<Response<String>, Refusal> {
    let query = &context.query;
    let mut changed = 0;
    for source in context.sources() {
        changed += source.act(query, action).await?;
    }
    tracing::info!(?action, target = %query, changed, "an operator acted in the dashboard");

    let next = match (query.page, action) {
        (Page::Job, Action::Remove) if changed > 0 => Query::of(Page::Jobs),
        (Page::Groups, _) => Query::of(Page::Groups).starting_after(&query.after),
        _ => query.plain(),
    };
    let next = next.with(|next| (next.done, next.changed) = (Some(action), changed));
    let location = HeaderValue::try_from(next.to_string()).expect("a link is percent-encoded");
    let mut response = response(StatusCode::SEE_OTHER, PLAIN, "");
    response.headers_mut().insert(header::LOCATION, location);
    Ok(response)
}

fn asset(asset: Asset) -> Response<String> {
    let (content_type, text) = match asset {
        Asset::Style => ("text/css; charset=utf-8", include_str!("assets/style.css")),
        Asset::Script => (
            "text/javascript; charset=utf-8",
            include_str!("assets/script.js"),
        ),
        Asset::Icon => ("image/svg+xml", include_str!("assets/icon.svg")),
    };
    let mut response = response(StatusCode::OK, content_type, text);
    // The pages put the crate's version in these links.
    let lifetime = HeaderValue::from_static("private, max-age=3600");
    (response.headers_mut()).insert(header::CACHE_CONTROL, lifetime);
    response
}

pub(super) fn response(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<String>,
) -> Response<String> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // Under `no-referrer`, browsers would hide the `Origin` of the dashboard's own forms.
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}
