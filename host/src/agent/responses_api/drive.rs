//! One hosted run, told as lines of JSON: the provider's events, and some of our own.

use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, DuplexStream};
use tokio_util::io::StreamReader;

use super::container::{self, Container};
use super::service::Service;
use super::stream::{FAULT, FETCHED, WARNING};
use super::{skills, transfer};
use crate::agent::{File, Hosting};
use crate::gateway::Direct;
use crate::result::{ErrorKind, RunError};

pub(super) struct Order {
    pub(super) model: String,
    pub(super) effort: Option<String>,
    pub(super) instructions: Option<String>,
    pub(super) prompt: String,
    pub(super) skills: Vec<Vec<File>>,
    /// The container's settings.
    pub(super) container: Value,
}

pub(super) async fn run(order: Order, mut hosting: Hosting) {
    if let Err(error) = in_container(order, &mut hosting).await {
        tell(&mut hosting.output, json!({"type": FAULT, "error": error})).await;
    }
}

async fn in_container(mut order: Order, hosting: &mut Hosting) -> Result<(), RunError> {
    let Hosting { context, account, gateway, client, workspace, output, stop } = hosting;
    let (service, provider) =
        (Service::new(account.clone()), |reason| RunError::new(ErrorKind::Provider, reason));
    let preparing = async {
        let _ = container::sweep(context, &service).await;
        let packed = transfer::pack(client, workspace)
            .await
            .map_err(|reason| RunError::new(ErrorKind::Workspace, reason))?;
        let mut references = Vec::new();
        for files in &order.skills {
            references.push(json!({"type": "skill_reference", "skill_id": skills::upload(context, &service, files).await.map_err(provider)?}));
        }
        Ok::<_, RunError>((packed, references))
    };
    let Some((packed, references)) = stop.run_until_cancelled(preparing).await.transpose()? else {
        return Ok(());
    };
    order.container["skills"] = references.into();
    let container =
        Container::create(context, &service, order.container.take()).await.map_err(provider)?;

    let working = async {
        let archive = packed.upload(&service, &container).await?;
        respond(gateway, request(&order, &container, archive), output).await
    };
    let worked = stop.run_until_cancelled(working).await.unwrap_or(Ok(()));
    // However that ended, the work so far is kept.
    let fetched = packed.bring_back(&service, &container, client, workspace).await;
    tell(output, json!({"type": FETCHED})).await;
    let deleted = container.delete().await;
    let lost = fetched.as_ref().err().map(|reason| format!("not all files came back: {reason}"));
    for warning in fetched.iter().flatten().chain(&lost).chain(deleted.as_ref().err()) {
        tell(output, json!({"type": WARNING, "message": warning})).await;
    }
    worked.and(fetched.map(drop)).map_err(provider)
}

fn request(order: &Order, container: &Container, archive: Option<String>) -> Value {
    let root = transfer::ROOT;
    let unpacking = archive.map(|path| {
        format!(
            " First unpack the project there: tar -xzf {} -C {root}",
            crate::text::shell_word(&path)
        )
    });
    let place =
        format!("Work in {root}, and leave your results there.{}", unpacking.unwrap_or_default());
    let orders = [Some(place), order.instructions.clone()]
        .into_iter()
        .flatten()
        .map(|text| json!({"role": "developer", "content": text}));
    let mut request = json!({
        "model": order.model,
        "input": orders.chain([json!({"role": "user", "content": order.prompt})]).collect::<Value>(),
        "tools": [{"type": "shell", "environment": {"type": "container_reference", "container_id": container.id}}],
        "stream": true,
        "store": false,
    });
    order.effort.iter().for_each(|effort| request["reasoning"] = json!({"effort": effort}));
    request
}

/// It is never sent twice, since that could run its commands twice.
async fn respond(
    gateway: &Direct,
    request: Value,
    output: &mut DuplexStream,
) -> Result<(), String> {
    let response = gateway.respond(request).await;
    if !response.status().is_success() {
        let body = response.into_body().collect().await.map(|it| it.to_bytes()).unwrap_or_default();
        let error = serde_json::from_slice::<Value>(&body).unwrap_or_default()["error"].take();
        tell(output, json!({"type": "response.failed", "response": {"error": error}})).await;
        return Ok(());
    }
    let mut lines =
        StreamReader::new(response.into_body().into_data_stream().into_stream()).lines();
    while let Some(line) =
        lines.next_line().await.map_err(|error| format!("the provider's reply was cut: {error}"))?
    {
        let event = line.strip_prefix("data:").and_then(|data| data.parse::<Value>().ok());
        // Each item comes whole once it is done.
        if let Some(event) =
            event.filter(|it| !it["type"].as_str().is_some_and(|kind| kind.ends_with(".delta")))
        {
            tell(output, event).await;
        }
    }
    Ok(())
}

/// Nobody may be reading any more, and the clean-up must still go on.
async fn tell(output: &mut DuplexStream, event: Value) {
    let _ = output.write_all(format!("{event}\n").as_bytes()).await;
}
