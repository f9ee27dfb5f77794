"""Workers on a cloud file, with nothing around them but RabbitMQ."""
