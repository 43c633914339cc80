package example;

import com.google.protobuf.ByteString;
import com.google.protobuf.Duration;
import io.grpc.ManagedChannel;
import io.shardq.v1.EnqueueRequest;
import io.shardq.v1.EnqueueResponse;
import io.shardq.v1.NewTask;
import io.shardq.v1.TaskServiceGrpc;
import java.io.IOException;
import java.util.concurrent.TimeUnit;

/** Enqueues one task, due in a second. */
public final class Producer {
  public static void main(String[] args) throws IOException {
    if (args.length != 3) {
      System.err.println("usage: Producer QUEUE KEY PAYLOAD");
      System.exit(2);
    }
    // The key makes the call safe to repeat: a second one answers DUPLICATE.
    NewTask task =
        NewTask.newBuilder()
            .setQueue(args[0])
            .setKey(args[1])
            .setPayload(ByteString.copyFromUtf8(args[2]))
            .setDelay(Duration.newBuilder().setSeconds(1))
            .build();
    ManagedChannel channel = Router.connect();
    try {
      EnqueueResponse response =
          TaskServiceGrpc.newBlockingStub(channel)
              .withDeadlineAfter(30, TimeUnit.SECONDS)
              .enqueue(EnqueueRequest.newBuilder().addTasks(task).build());
      System.out.println(response.getResults(0).getOutcome());
    } finally {
      channel.shutdownNow();
    }
  }
}
