import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.util.IntrospectionSupport;

/** Arguments: a file of BrokerService properties, then the URIs to listen on. */
public class ActiveMqBroker {
  public static void main(String[] args) throws Exception {
    Properties settings = new Properties();
    settings.load(Files.newBufferedReader(Path.of(args[0])));

    BrokerService broker = new BrokerService();
    for (String name : settings.stringPropertyNames()) {
      if (!IntrospectionSupport.setProperty(broker, name, settings.getProperty(name))) {
        throw new IllegalArgumentException("BrokerService does not take the setting " + name);
      }
    }
    for (int i = 1; i < args.length; i++) broker.addConnector(args[i]);

    try {
      broker.start();
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
    System.out.println("ActiveMQ is ready");
    broker.waitUntilStopped();
  }
}
