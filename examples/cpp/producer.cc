// Enqueues one task, due in a second.
#include <chrono>
#include <iostream>

#include "router.h"

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: producer QUEUE KEY PAYLOAD\n";
    return 2;
  }
  v1::EnqueueRequest request;
  v1::NewTask* task = request.add_tasks();
  task->set_queue(argv[1]);
  // The key makes the call safe to repeat: a second one answers DUPLICATE.
  task->set_key(argv[2]);
  task->set_payload(argv[3]);
  task->mutable_delay()->set_seconds(1);

  grpc::ClientContext context;
  Authorize(context);
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(30));
  v1::EnqueueResponse response;
  if (grpc::Status status = Connect()->Enqueue(&context, request, &response); !status.ok()) {
    std::cerr << status.error_message() << '\n';
    return 1;
  }
  std::cout << v1::EnqueueOutcome_Name(response.results(0).outcome()) << '\n';
}
