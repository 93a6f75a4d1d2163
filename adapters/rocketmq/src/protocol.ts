// Only the client's generated protocol layer is used. Its Producer and SimpleConsumer can hang at start-up, keep the
// process alive and throw uncaught errors after shutdown, and its RpcClient can neither cancel a call nor take a CA.
// These modules build their exports at run time, so an ES module can import only their default.
import durations from 'google-protobuf/google/protobuf/duration_pb.js';
import timestamps from 'google-protobuf/google/protobuf/timestamp_pb.js';
import model from 'rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb.js';
import service from 'rocketmq-client-nodejs/proto/apache/rocketmq/v2/service_grpc_pb.js';
import calls from 'rocketmq-client-nodejs/proto/apache/rocketmq/v2/service_pb.js';

export { calls, model };
export const methods = service.MessagingServiceService;
/** Among the replicas of a broker. */
export const MASTER_ID = 0;

export function duration(ms: number): durations.Duration {
  return new durations.Duration().setSeconds(Math.floor(ms / 1000)).setNanos((ms % 1000) * 1e6);
}

export function timestamp(epochMs: number): timestamps.Timestamp {
  return timestamps.Timestamp.fromDate(new Date(epochMs));
}

export function everyMessage(): model.FilterExpression {
  return new model.FilterExpression().setType(model.FilterType.TAG).setExpression('*');
}
