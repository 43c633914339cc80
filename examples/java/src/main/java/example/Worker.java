package example;

import static java.util.concurrent.TimeUnit.SECONDS;

import com.google.protobuf.Duration;
import io.grpc.ManagedChannel;
import io.grpc.Status;
import io.grpc.stub.StreamObserver;
import io.shardq.v1.PullRequest;
import io.shardq.v1.PullResponse;
import io.shardq.v1.Task;
import io.shardq.v1.TaskServiceGrpc;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;

/** Handles the tasks of some queues until SIGTERM or Ctrl-C. */
public final class Worker {
  private static final int CONCURRENCY = 10;

  private final ManagedChannel channel;
  private final List<String> queues;
  private final String name = ManagementFactory.getRuntimeMXBean().getName(); // pid@host
  private final ExecutorService leases = Executors.newCachedThreadPool();
  private final Semaphore room = new Semaphore(CONCURRENCY);
  private volatile boolean stopping;
  private volatile boolean graceOver;

  Worker(ManagedChannel channel, List<String> queues) {
    this.channel = channel;
    this.queues = queues;
  }

  /** Pulls until the worker is stopped, or the router refuses it. */
  private void consume() throws InterruptedException {
    while (!stopping) {
      try {
        pull();
      } catch (CompletionException error) {
        if (isRefusal(error)) {
          throw error;
        }
        System.err.println("reconnecting: " + error.getMessage());
        SECONDS.sleep(1);
        channel.resetConnectBackoff();
      }
    }
  }

  /** Asks one stream for as many tasks as can start, again and again. */
  private void pull() throws InterruptedException {
    var responses = new Responses();
    StreamObserver<PullRequest> requests = TaskServiceGrpc.newStub(channel).pull(responses);
    // A stop lets the open request finish, since cancelling it could lose a delivery.
    while (waitForRoom()) {
      requests.onNext(
          PullRequest.newBuilder()
              .addAllQueues(queues)
              .setWorker(name)
              .setMaxTasks(room.availablePermits())
              .setWait(Duration.newBuilder().setSeconds(1))
              .setReleaseOnDisconnect(true)
              .build());
      for (Task task : responses.next().getTasksList()) {
        room.acquire();
        leases.execute(() -> run(new Lease(channel, task, () -> graceOver)));
      }
    }
    requests.onCompleted();
  }

  /** Returns true once another task may start, or false once the worker is stopping. */
  private boolean waitForRoom() throws InterruptedException {
    while (!stopping) {
      if (room.tryAcquire(1, SECONDS)) {
        room.release(); // Only this thread acquires, so the room stays free.
        return !stopping;
      }
    }
    return false;
  }

  private void run(Lease lease) {
    try {
      if (stopping) {
        lease.decline();
      } else {
        lease.run();
      }
    } catch (InterruptedException error) {
      Thread.currentThread().interrupt();
    } finally {
      room.release();
    }
  }

  private void drain(long graceSeconds) throws InterruptedException {
    System.err.println("stopping");
    leases.shutdown();
    leases.awaitTermination(graceSeconds, SECONDS);
    graceOver = true;
    leases.awaitTermination(Long.MAX_VALUE, SECONDS);
    channel.shutdownNow();
  }

  /** Tells the errors that a repeat would only meet again. */
  static boolean isRefusal(Throwable error) {
    return switch (Status.fromThrowable(error).getCode()) {
      case INVALID_ARGUMENT, UNAUTHENTICATED, PERMISSION_DENIED -> true;
      default -> false;
    };
  }

  /** Lets a thread wait for a stream's next response. */
  private static final class Responses implements StreamObserver<PullResponse> {
    private final BlockingQueue<CompletableFuture<PullResponse>> events =
        new LinkedBlockingQueue<>();

    PullResponse next() throws InterruptedException {
      return events.take().join();
    }

    @Override
    public void onNext(PullResponse response) {
      events.add(CompletableFuture.completedFuture(response));
    }

    @Override
    public void onError(Throwable error) {
      events.add(CompletableFuture.failedFuture(error));
    }

    @Override
    public void onCompleted() {
      onError(Status.UNAVAILABLE.withDescription("the stream ended").asException());
    }
  }

  public static void main(String[] args) throws IOException, InterruptedException {
    if (args.length == 0) {
      System.err.println("usage: Worker QUEUE...");
      System.exit(2);
    }
    long graceSeconds = Long.parseLong(Router.setting("GRACE_SECONDS", "20"));
    var worker = new Worker(Router.connect(), List.of(args));
    var drained = new CompletableFuture<Void>();
    // After a signal, the JVM exits as soon as this hook returns.
    Runnable stop =
        () -> {
          worker.stopping = true;
          drained.join();
        };
    Runtime.getRuntime().addShutdownHook(new Thread(stop));
    try {
      worker.consume();
    } finally {
      worker.drain(graceSeconds);
      drained.complete(null);
    }
  }
}
