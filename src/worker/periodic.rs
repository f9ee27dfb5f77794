//! Nova's periodic tasks: the service's heartbeat, and the discovery of new hosts.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use super::notify::Notifications;
use crate::openstack::{Cloud, CloudOptions};

/// Sends the first heartbeat before it returns. A worker that is ready is then in Nova's list of services, from which
/// the one that discovers hosts is chosen.
pub async fn start(
    tasks: &mut JoinSet<()>,
    cloud: &Arc<Cloud>,
    options: &CloudOptions,
    notifications: &Arc<Notifications>,
) {
    beat(cloud, notifications).await;
    if !options.report_interval.is_zero() {
        let (cloud, notifications) = (cloud.clone(), notifications.clone());
        let mut ticks = ticks(options.report_interval, options.report_interval);
        tasks.spawn(async move {
            loop {
                ticks.tick().await;
                beat(&cloud, &notifications).await;
            }
        });
    }
    if let Some(interval) = options.discovery_interval {
        let (cloud, mut ticks) = (cloud.clone(), ticks(Duration::ZERO, interval));
        tasks.spawn(async move {
            loop {
                ticks.tick().await;
                match cloud.discover_hosts().await {
                    Ok(hosts) if hosts.is_empty() => {}
                    Ok(hosts) => tracing::info!(?hosts, "discovered new compute hosts"),
                    Err(fault) => tracing::warn!("cannot discover hosts: {fault}"),
                }
            }
        });
    }
}

async fn beat(cloud: &Cloud, notifications: &Notifications) {
    match cloud.heartbeat().await {
        Ok(Some(created)) => notifications.service_created(&created),
        Ok(None) => {}
        Err(fault) => tracing::warn!("cannot report that this scheduler is alive: {fault}"),
    }
}

fn ticks(first: Duration, period: Duration) -> tokio::time::Interval {
    let mut ticks = tokio::time::interval_at(Instant::now() + first, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
