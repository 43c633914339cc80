#pragma once

#include <grpcpp/grpcpp.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>

#include "shardq/v1/task_service.grpc.pb.h"

namespace v1 = shardq::v1;

inline std::string Setting(const char* name, const char* fallback = "") {
  const char* value = std::getenv(name);
  return value && *value ? value : fallback;
}

// The text of the file that a variable names, or nothing if it names none.
inline std::string FileSetting(const char* name) {
  const std::string path = Setting(name);
  if (path.empty()) return "";
  std::ifstream file(path);
  std::string text(std::istreambuf_iterator<char>(file), {});
  if (text.empty()) throw std::runtime_error(path + " is empty or cannot be read");
  return text;
}

// Connects as the SHARDQ_ variables say.
inline std::unique_ptr<v1::TaskService::Stub> Connect() {
  const grpc::SslCredentialsOptions tls{.pem_root_certs = FileSetting("SHARDQ_TLS_CA"),
                                        .pem_private_key = FileSetting("SHARDQ_TLS_KEY"),
                                        .pem_cert_chain = FileSetting("SHARDQ_TLS_CERT")};
  const bool secure =
      !tls.pem_root_certs.empty() || !tls.pem_cert_chain.empty() || Setting("SHARDQ_TLS") == "1";
  grpc::ChannelArguments arguments;
  // By default gRPC waits up to two minutes to reconnect, which outlasts a lease.
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1'000);
  // Pings end a stream whose router has gone silent.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 5'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return v1::TaskService::NewStub(grpc::CreateCustomChannel(
      Setting("SHARDQ_TARGET", "127.0.0.1:7470"),
      secure ? grpc::SslCredentials(tls) : grpc::InsecureChannelCredentials(), arguments));
}

// Do this for every call.
inline void Authorize(grpc::ClientContext& context) {
  static const std::string token = Setting("SHARDQ_TOKEN");
  if (!token.empty()) context.AddMetadata("authorization", "Bearer " + token);
}
