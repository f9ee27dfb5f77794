"""The RPC layer against real RabbitMQ and real oslo.messaging."""
