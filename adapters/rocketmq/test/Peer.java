import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Map;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;

/** Another service, on RocketMQ's own client. Arguments: name server, user, password. */
public class Peer {
  @SuppressWarnings("deprecation")
  public static void main(String[] args) throws Exception {
    var hook = new AclClientRPCHook(new SessionCredentials(args[1], args[2]));
    var producer = new DefaultMQProducer("java-producer", hook);
    producer.setNamesrvAddr(args[0]);
    producer.setSendMsgTimeout(30_000);
    producer.start();
    producer.createTopic("DefaultCluster", "java-orders", 1, Map.of("+message.type", "NORMAL"));
    for (int order = 1; order <= 3; order++) {
      // The client compresses a body of over 4 KiB.
      var body = "{\"order\":" + order + "}" + " ".repeat(order == 2 ? 5000 : 0);
      var message = new Message("java-orders", "created", body.getBytes(UTF_8));
      message.putUserProperty("city", "杭州");
      producer.send(message);
      // A resend keeps the message's id.
      producer.send(message);
    }
    producer.send(new Message("java-orders", "{\"cut\":".getBytes(UTF_8)));
    producer.send(new Message("java-orders", "\"last\"".getBytes(UTF_8)));

    var consumer = new DefaultMQPullConsumer("java-consumer", hook);
    consumer.setNamesrvAddr(args[0]);
    consumer.start();
    for (var queue : consumer.fetchSubscribeMessageQueues("replies")) {
      if (consumer.maxOffset(queue) == 0) continue;
      var reply = consumer.pull(queue, "*", 0, 1, 30_000).getMsgFoundList().get(0);
      var line = new String(reply.getBody(), UTF_8);
      for (var name : new String[] {"ce_id", "ce_type", "__SHARDINGKEY", "city"}) line += " " + reply.getProperty(name);
      System.out.write((line + "\n").getBytes(UTF_8));
    }
    System.out.flush();
    Runtime.getRuntime().halt(0);
  }
}
