import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.common.utils.Utils;

/** A service that knows nothing of commitbus. Arguments: the server, and a password to give to the user `scram`. */
public class Peer {
  public static void main(String[] args) throws Exception {
    Map<String, Object> server = Map.of("bootstrap.servers", args[0]);
    try (var admin = Admin.create(server)) {
      var scram = new ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096);
      admin.alterUserScramCredentials(List.of(new UserScramCredentialUpsertion("scram", scram, args[1]))).all().get();
      admin.createTopics(List.of(new NewTopic("java_orders", 1, (short) 1), new NewTopic("java_replies", 5, (short) 1))).all().get();
    }
    for (var codec : List.of("gzip", "snappy", "lz4", "zstd")) {
      var config = new HashMap<>(server);
      config.put("compression.type", codec);
      try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
        // Long enough for several blocks. The second repeats the first, and the third has no id.
        for (int n = 0; n < 3; n++) {
          var record = new ProducerRecord<>("java_orders", codec, "\"" + codec.repeat(50_000) + "\"");
          if (n < 2) record.headers().add("ce_id", codec.getBytes(UTF_8));
          producer.send(record).get();
        }
      }
    }
    System.out.println("published");
    try (var consumer = new KafkaConsumer<>(server, new StringDeserializer(), new StringDeserializer())) {
      var partitions = new ArrayList<TopicPartition>();
      for (int n = 0; n < 5; n++) partitions.add(new TopicPartition("java_replies", n));
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      for (int seen = 0; seen < 20; ) {
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
          boolean placed = record.partition() == Utils.toPositive(Utils.murmur2(record.key().getBytes(UTF_8))) % 5;
          System.out.println(new String(record.headers().lastHeader("ce_id").value(), UTF_8) + " " + record.value() + " " + placed);
          seen++;
        }
      }
    }
  }
}
