package example;

import com.google.protobuf.ByteString;
import io.shardq.v1.Task;

final class Handler {
  private Handler() {}

  /** The work: replace it with yours. It should end soon after its thread is interrupted. */
  static ByteString handle(Task task) throws Exception {
    if (task.getPayload().isEmpty()) {
      throw new IllegalArgumentException("the payload is empty");
    }
    Thread.sleep(Long.parseLong(task.getHeadersOrDefault("sleep-ms", "0")));
    String payload = task.getPayload().toStringUtf8();
    return ByteString.copyFromUtf8("{\"worker\": \"java\", \"echo\": " + payload + "}");
  }
}
