cmake_minimum_required(VERSION 3.16)
project(shardq_example CXX)
set(CMAKE_CXX_STANDARD 20)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++ protobuf)

set(PROTOS ${CMAKE_SOURCE_DIR}/../../protos/shardq/v1)
set(GEN ${CMAKE_SOURCE_DIR}/gen/shardq/v1)
set(STUBS ${GEN}/task.pb.cc ${GEN}/task_service.pb.cc ${GEN}/task_service.grpc.pb.cc)
add_custom_command(
  OUTPUT ${STUBS}
  COMMAND buf generate
  DEPENDS buf.gen.yaml ${PROTOS}/task.proto ${PROTOS}/task_service.proto
  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
add_library(shardq_stubs ${STUBS})
target_include_directories(shardq_stubs PUBLIC gen)
target_link_libraries(shardq_stubs PUBLIC PkgConfig::GRPC Threads::Threads)

foreach(program producer worker)
  add_executable(${program} ${program}.cc)
  target_link_libraries(${program} shardq_stubs)
endforeach()
