// Handles the tasks of some queues until SIGTERM or Ctrl-C.
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <string>
#include <thread>

#include "lease.h"
#include "router.h"

using namespace std::chrono_literals;

namespace {

constexpr int kConcurrency = 10;

std::atomic<bool> stopping;
std::atomic<bool> grace_over;
std::mutex mutex;
int running = 0;  // Guarded by `mutex`.
std::condition_variable task_ended;

// Waits until more tasks may start, and returns how many. Returns 0 once the worker is stopping.
int WaitForRoom() {
  std::unique_lock lock(mutex);
  // A signal handler cannot notify, so the wait is timed.
  while (running == kConcurrency && !stopping) task_ended.wait_for(lock, 1s);
  return stopping ? 0 : kConcurrency - running;
}

void Start(v1::TaskService::Stub& stub, const v1::Task& task) {
  std::lock_guard lock(mutex);
  ++running;
  std::thread([&stub, task] {
    Lease lease(stub, task, grace_over);
    stopping ? lease.Decline() : lease.Run();
    std::unique_lock lock(mutex);
    --running;
    std::notify_all_at_thread_exit(task_ended, std::move(lock));
  }).detach();
}

// Asks one stream for as many tasks as can start, again and again.
grpc::Status Pull(v1::TaskService::Stub& stub, v1::PullRequest request) {
  grpc::ClientContext context;
  Authorize(context);
  auto stream = stub.Pull(&context);
  // A stop lets the open request finish, since cancelling it could lose a delivery.
  while (const int room = WaitForRoom()) {
    request.set_max_tasks(room);
    v1::PullResponse response;
    if (!stream->Write(request) || !stream->Read(&response)) return stream->Finish();
    for (const v1::Task& task : response.tasks()) Start(stub, task);
  }
  context.TryCancel();
  stream->Finish();
  return grpc::Status::OK;
}

void Drain(std::chrono::seconds grace) {
  Log("stopping");
  std::unique_lock lock(mutex);
  task_ended.wait_for(lock, grace, [] { return running == 0; });
  grace_over = true;
  task_ended.wait(lock, [] { return running == 0; });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    Log("usage: worker QUEUE...");
    return 2;
  }
  const std::chrono::seconds grace(std::stoi(Setting("GRACE_SECONDS", "20")));
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  v1::PullRequest request;
  for (int index = 1; index < argc; ++index) request.add_queues(argv[index]);
  request.set_worker(std::to_string(getpid()) + "@" + host);
  request.mutable_wait()->set_seconds(1);
  request.set_release_on_disconnect(true);

  for (int signal : {SIGTERM, SIGINT}) std::signal(signal, [](int) { stopping = true; });
  const auto stub = Connect();
  grpc::Status status;
  while (!stopping) {
    status = Pull(*stub, request);
    if (stopping || IsRefusal(status)) break;
    Log("reconnecting: " + status.error_message());
    std::this_thread::sleep_for(1s);
  }
  Drain(grace);
  if (IsRefusal(status)) {
    Log(status.error_message());
    return 1;
  }
}
