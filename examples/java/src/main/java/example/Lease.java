package example;

import static io.shardq.v1.SettleOutcome.SETTLE_OUTCOME_APPLIED;
import static io.shardq.v1.SettleOutcome.SETTLE_OUTCOME_REJECTED;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.google.protobuf.ByteString;
import com.google.protobuf.Timestamp;
import io.grpc.ManagedChannel;
import io.grpc.StatusRuntimeException;
import io.shardq.v1.Complete;
import io.shardq.v1.Extend;
import io.shardq.v1.Fail;
import io.shardq.v1.Release;
import io.shardq.v1.SettleRequest;
import io.shardq.v1.SettleResult;
import io.shardq.v1.Settlement;
import io.shardq.v1.Task;
import io.shardq.v1.TaskServiceGrpc;
import java.time.Instant;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeoutException;
import java.util.function.BooleanSupplier;

/** One delivered task. `graceOver` turns true when running tasks should be handed back. */
record Lease(ManagedChannel channel, Task task, BooleanSupplier graceOver) {
  /** Extends the lease while the handler works, then settles it. */
  void run() throws InterruptedException {
    SettleResult result = settle(attempt());
    if (result.getOutcome() == SETTLE_OUTCOME_REJECTED) {
      result = settle(fail(result.getError()));
    }
    if (result.getOutcome() != SETTLE_OUTCOME_APPLIED) {
      System.err.println("task " + task.getId() + " was not settled: " + result.getOutcome());
    }
  }

  /** Hands the task back without running it. */
  void decline() throws InterruptedException {
    settle(release());
  }

  private Settlement.Builder attempt() throws InterruptedException {
    // A third of the lease, but at most 1 s, since a broken stream cuts leases to 5 s.
    Timestamp expiry = task.getLeaseExpireTime();
    long end = expiry.getSeconds() * 1000 + expiry.getNanos() / 1_000_000;
    long period = Math.min(Math.max((end - System.currentTimeMillis()) / 3, 100), 1000);

    var result = new FutureTask<ByteString>(() -> Handler.handle(task));
    var handler = new Thread(result, "handle " + task.getId());
    handler.start();
    boolean interrupted = false;
    while (true) {
      try {
        var complete = Complete.newBuilder().setResult(result.get(period, MILLISECONDS));
        return Settlement.newBuilder().setComplete(complete);
      } catch (ExecutionException error) {
        // An interruption is not the task's fault.
        return interrupted ? release() : fail(error.getCause().toString());
      } catch (TimeoutException stillWorking) {
        if ((!extend() || graceOver.getAsBoolean()) && !interrupted) {
          interrupted = true;
          handler.interrupt();
        }
      }
    }
  }

  /** Returns false if the task was cancelled, or the lease is stale. */
  private boolean extend() {
    try {
      var extend = Settlement.newBuilder().setExtend(Extend.getDefaultInstance());
      return send(extend).getOutcome() == SETTLE_OUTCOME_APPLIED;
    } catch (StatusRuntimeException error) {
      System.err.println("cannot extend " + task.getId() + ": " + error.getMessage());
      return true;
    }
  }

  /** Repeats a settlement for up to 30 s. The outcome is unspecified if no answer came. */
  private SettleResult settle(Settlement.Builder settlement) throws InterruptedException {
    for (Instant giveUp = Instant.now().plusSeconds(30); ; SECONDS.sleep(1)) {
      try {
        return send(settlement);
      } catch (StatusRuntimeException error) {
        System.err.println("cannot settle: " + error.getMessage());
        if (Worker.isRefusal(error) || graceOver.getAsBoolean() || Instant.now().isAfter(giveUp)) {
          return SettleResult.getDefaultInstance();
        }
      }
    }
  }

  private SettleResult send(Settlement.Builder settlement) {
    // gRPC would wait up to two minutes to reconnect, which outlasts a lease.
    channel.resetConnectBackoff();
    settlement.setLeaseToken(task.getLeaseToken());
    return TaskServiceGrpc.newBlockingStub(channel)
        .withDeadlineAfter(5, SECONDS)
        .settle(SettleRequest.newBuilder().addSettlements(settlement).build())
        .getResults(0);
  }

  private static Settlement.Builder fail(String error) {
    return Settlement.newBuilder().setFail(Fail.newBuilder().setError(error));
  }

  private static Settlement.Builder release() {
    return Settlement.newBuilder().setRelease(Release.getDefaultInstance());
  }
}
