//! Services: a connection to a cluster IP, which is a loopback address, is passed on to a ready pod.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use ratline::decide::base::object::{contains, items, text};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::node::{Node, Result};
use crate::probe;

/// Serves each port of each Service, and starts afresh when the Service changes.
pub async fn route(node: &Arc<Node>, changes: impl Stream<Item = (Value, bool)>) {
    let mut tasks: HashMap<String, Vec<AbortOnDropHandle<Result<()>>>> = HashMap::new();
    let mut changes = pin!(changes);
    while let Some((service, exists)) = changes.next().await {
        let uid = text(&service, "/metadata/uid");
        for task in tasks.remove(uid).into_iter().flatten() {
            task.abort();
            task.await.ok();
        }
        let start =
            |port: &Value| AbortOnDropHandle::new(tokio::spawn(serve(node.clone(), service.clone(), port.clone())));
        if exists {
            tasks.insert(uid.to_owned(), items(&service, "/spec/ports").iter().map(start).collect());
        }
    }
}

/// Listens only once one of this node's pods is behind the Service, so that a test can serve any other one itself.
/// A port below 1024 is served only if the machine allows it.
async fn serve(node: Arc<Node>, service: Value, port: Value) -> Result<()> {
    let address: Ipv4Addr = text(&service, "/spec/clusterIP").parse()?;
    let number = port["port"].as_u64().unwrap_or_default().try_into()?;
    if !address.is_loopback() {
        return Err("the cluster IP is no loopback address".into());
    }
    node.ready.subscribe().wait_for(|pods| endpoint(pods, &service, &port).is_some()).await?;
    let listener = TcpListener::bind((address, number)).await?;
    loop {
        let (mut client, _) = listener.accept().await?;
        let Some(endpoint) = endpoint(&node.ready.borrow(), &service, &port) else { continue };
        tokio::spawn(async move {
            let mut server = TcpStream::connect(endpoint).await?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}

/// The address and port of the newest ready pod that the Service selects.
fn endpoint(pods: &BTreeMap<String, Value>, service: &Value, port: &Value) -> Option<(String, u16)> {
    let selector = service.pointer("/spec/selector")?;
    let selected = pods.iter().filter(|(_, pod)| {
        pod["metadata"]["namespace"] == service["metadata"]["namespace"]
            && contains(&pod["metadata"]["labels"], selector)
    });
    let (address, pod) = selected.max_by_key(|(_, pod)| text(pod, "/metadata/creationTimestamp"))?;
    let target = items(pod, "/spec/containers").iter().find_map(|it| probe::port(it, &port["targetPort"]))?;
    Some((address.clone(), target))
}
