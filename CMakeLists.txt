cmake_minimum_required(VERSION 3.22)
project(warpverbs VERSION 0.1.0 LANGUAGES CXX)

option(WARPVERBS_CUDA "Build the GPU parts when there is a usable nvcc" ON)
option(WARPVERBS_REQUIRE_CUDA "Stop, where the build would go on for the CPU only" OFF)
option(WARPVERBS_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(WARPVERBS_WERROR "Treat warnings as errors" OFF)
set(WARPVERBS_SANITIZE "" CACHE STRING "Sanitizers: 'address,undefined' or 'thread'")

include(cmake/Compiler.cmake)
include(cmake/Cuda.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(src)
add_subdirectory(examples)
add_subdirectory(bench)
if(CLI11_FOUND AND nlohmann_json_FOUND)
  add_subdirectory(cli)
else()
  message(STATUS "warpverbs: the warpverbs command is off, since it needs CLI11 and nlohmann-json "
                 "(libcli11-dev, nlohmann-json3-dev)")
endif()
if(WARPVERBS_TESTS AND TARGET GTest::gmock)
  enable_testing()
  add_subdirectory(tests)
elseif(WARPVERBS_TESTS)
  message(STATUS "warpverbs: the tests are off, since they need GoogleTest and GoogleMock "
                 "(libgtest-dev, libgmock-dev)")
endif()
