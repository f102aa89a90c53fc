#pragma once

#include <gmock/gmock.h>

#include <string>

#include "support/conformance.hpp"
#include "support/emulated_gpu.hpp"
#include "warpverbs/error.hpp"

namespace wv::test {

class ApiTest : public GpuTest {
 protected:
  void set_gpu_stalled(bool stalled) { dynamic_cast<EmulatedGpu&>(gpu()).set_stalled(stalled); }
};

/// Matches a call that throws `Error` with these words in its message.
inline auto is_refused_with(const std::string& words) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(words));
}

inline void connect(Queue& one, Queue& other) {
  one.connect(other.address());
  other.connect(one.address());
}

/// One more connection between the NICs of a pair.
struct Queues {
  explicit Queues(Pair& pair, const QueueOptions& first = {}, const QueueOptions& second = {})
      : a(pair.a.nic.create_queue(first)), b(pair.b.nic.create_queue(second)) {
    connect(a, b);
  }

  Status run(const Operation& operation) { return a.wait(a.post(operation)); }

  Queue a;
  Queue b;
};

}  // namespace wv::test
