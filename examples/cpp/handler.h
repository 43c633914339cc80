#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stdexcept>
#include <stop_token>
#include <string>

#include "shardq/v1/task.pb.h"

// The work: replace it with yours. It should throw soon after a stop is requested.
inline std::string Handle(const shardq::v1::Task& task, std::stop_token stop) {
  if (task.payload().empty()) throw std::invalid_argument("the payload is empty");
  if (task.headers().contains("sleep-ms")) {
    const std::chrono::milliseconds time(std::stol(task.headers().at("sleep-ms")));
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
    if (stop.stop_requested()) throw std::runtime_error("interrupted");
  }
  return R"({"worker": "cpp", "echo": )" + task.payload() + "}";
}
