import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

/** A service that knows nothing of commitbus. It publishes three orders, one twice, and prints the first reply. */
public class Peer {
  public static void main(String[] args) throws Exception {
    ConnectionFactory factory = new ConnectionFactory();
    factory.setUri(args[0]);
    try (Connection connection = factory.newConnection()) {
      Channel channel = connection.createChannel();
      channel.confirmSelect();
      channel.exchangeDeclare("java", "topic", true);
      for (String queue : new String[] {"orders", "replies"}) {
        channel.queueDeclare("java." + queue, true, false, false, null);
        channel.queueBind("java." + queue, "java", queue + ".*");
      }
      for (int order : new int[] {1, 1, 2, 3}) {
        AMQP.BasicProperties properties = new AMQP.BasicProperties.Builder()
            .messageId("order-" + order)
            .contentType("application/json")
            .headers(Map.of("priority", 5L, "city", "\u676d\u5dde"))
            .build();
        channel.basicPublish("java", "orders.created", properties, ("{\"order\":" + order + "}").getBytes(UTF_8));
      }
      channel.waitForConfirmsOrDie();
      System.out.println("published");

      CompletableFuture<Delivery> reply = new CompletableFuture<>();
      channel.basicConsume("java.replies", true, (tag, delivery) -> reply.complete(delivery), tag -> {});
      AMQP.BasicProperties properties = reply.get().getProperties();
      Map<String, Object> headers = properties.getHeaders();
      Object[] seen = {
        new String(reply.get().getBody(), UTF_8),
        properties.getMessageId(),
        properties.getDeliveryMode(),
        properties.getContentType(),
        headers.get("ce_id"),
        headers.get("ce_type"),
        headers.get("ce_partitionkey"),
        headers.get("city"),
      };
      for (Object value : seen) System.out.write((value + "\n").getBytes(UTF_8));
      System.out.flush();
    }
  }
}
