//! The least that any service on RabbitMQ does, for the benchmark to compare a worker with.

use std::error::Error;

use futures_util::StreamExt;
use lapin::{BasicProperties, Connection};

const PREFETCH: u16 = 256;

/// Sends each message back as it is and acknowledges it. Unlike a worker, it does not wait for the broker's confirm.
pub async fn serve(url: &str, queue: &str) -> Result<(), Box<dyn Error>> {
    let connection = Connection::connect(url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.basic_qos(PREFETCH, Default::default()).await?;
    let mut messages = channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default()).await?;
    println!("echoing");
    while let Some(message) = messages.next().await.transpose()? {
        let (Some(to), Some(id)) = (message.properties.reply_to(), message.properties.correlation_id()) else {
            continue;
        };
        let properties = BasicProperties::default().with_correlation_id(id.clone());
        channel.basic_publish("".into(), to.clone(), Default::default(), &message.data, properties).await?;
        message.ack(Default::default()).await?;
    }
    Ok(())
}
