#pragma once

#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <iostream>
#include <stop_token>
#include <string>
#include <thread>

#include "handler.h"
#include "router.h"

// One write for each line, so that threads do not mix theirs.
inline void Log(const std::string& line) { std::cerr << line + '\n'; }

// Tells the errors that a repeat would only meet again.
inline bool IsRefusal(const grpc::Status& status) {
  const grpc::StatusCode code = status.error_code();
  return code == grpc::INVALID_ARGUMENT || code == grpc::UNAUTHENTICATED ||
         code == grpc::PERMISSION_DENIED;
}

// One delivered task. `grace_over` turns true when running tasks should be handed back.
class Lease {
 public:
  Lease(v1::TaskService::Stub& stub, const v1::Task& task, const std::atomic<bool>& grace_over)
      : stub_(stub), task_(task), grace_over_(grace_over) {}

  // Extends the lease while the handler works, then settles it.
  void Run() {
    v1::SettleResult result = Settle(Attempt());
    if (result.outcome() == v1::SETTLE_OUTCOME_REJECTED) result = Settle(Fail(result.error()));
    if (result.outcome() != v1::SETTLE_OUTCOME_APPLIED) {
      Log("task " + task_.id() + " was not settled: " + v1::SettleOutcome_Name(result.outcome()));
    }
  }

  // Hands the task back without running it.
  void Decline() { Settle(Release()); }

 private:
  v1::Settlement Attempt() {
    using google::protobuf::util::TimeUtil;
    // A third of the lease, but at most 1 s, since a broken stream cuts leases to 5 s.
    const auto left = task_.lease_expire_time() - TimeUtil::GetCurrentTime();
    const std::chrono::milliseconds period(
        std::clamp<int64_t>(TimeUtil::DurationToMilliseconds(left) / 3, 100, 1'000));

    std::stop_source interruption;
    auto result = std::async(std::launch::async, Handle, task_, interruption.get_token());
    while (result.wait_for(period) == std::future_status::timeout) {
      if (!Extend() || grace_over_) interruption.request_stop();
    }
    try {
      v1::Settlement settlement;
      settlement.mutable_complete()->set_result(result.get());
      return settlement;
    } catch (const std::exception& error) {
      // An interruption is not the task's fault.
      return interruption.stop_requested() ? Release() : Fail(error.what());
    }
  }

  // Returns false if the task was cancelled, or the lease is stale.
  bool Extend() {
    v1::Settlement settlement;
    settlement.mutable_extend();
    v1::SettleResponse response;
    const grpc::Status status = Send(settlement, response);
    if (status.ok()) return response.results(0).outcome() == v1::SETTLE_OUTCOME_APPLIED;
    Log("cannot extend " + task_.id() + ": " + status.error_message());
    return true;
  }

  // Repeats a settlement for up to 30 s. The outcome is unspecified if no answer came.
  v1::SettleResult Settle(const v1::Settlement& settlement) {
    const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (true) {
      v1::SettleResponse response;
      const grpc::Status status = Send(settlement, response);
      if (status.ok()) return response.results(0);
      Log("cannot settle: " + status.error_message());
      if (IsRefusal(status) || grace_over_ || std::chrono::steady_clock::now() > give_up) return {};
      std::this_thread::sleep_for(std::chrono::seconds(1));
    }
  }

  grpc::Status Send(v1::Settlement settlement, v1::SettleResponse& response) {
    settlement.set_lease_token(task_.lease_token());
    v1::SettleRequest request;
    *request.add_settlements() = std::move(settlement);
    grpc::ClientContext context;
    Authorize(context);
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(5));
    return stub_.Settle(&context, request, &response);
  }

  // `error` must be UTF-8.
  static v1::Settlement Fail(const std::string& error) {
    v1::Settlement settlement;
    settlement.mutable_fail()->set_error(error);
    return settlement;
  }

  static v1::Settlement Release() {
    v1::Settlement settlement;
    settlement.mutable_release();
    return settlement;
  }

  v1::TaskService::Stub& stub_;
  const v1::Task& task_;
  const std::atomic<bool>& grace_over_;
};
