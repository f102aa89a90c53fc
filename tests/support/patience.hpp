// How long tests wait.
#pragma once

#include <chrono>
#include <functional>

namespace wv::test {

/// Whether WARPVERBS_TEST_SMALL asks for little work and long timeouts, for compute-sanitizer.
bool small_run();

/// How long to wait for something that should happen. Only a failing test waits that long.
std::chrono::seconds patience();

/// Whether the condition came true within `patience()`.
bool eventually(const std::function<bool()>& condition);

}  // namespace wv::test
