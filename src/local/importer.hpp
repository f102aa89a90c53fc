#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "local/link.hpp"
#include "local/poller.hpp"

namespace wv::local {

/// Runs the links of a NIC. One thread listens, and gives regions up with no CUDA call. Another
/// maps, so that a driver that holds it up delays only new mappings.
class Importer {
 public:
  Importer(gpu::Platform& platform, int ordinal);
  Importer(const Importer&) = delete;
  Importer& operator=(const Importer&) = delete;
  ~Importer();

  /// Of a link that has dialled. It is served until it ends.
  void serve(std::shared_ptr<Link> link);

  Mappings& mappings() { return mappings_; }

 private:
  void listen();
  void map();
  void stop();

  Mappings mappings_;
  Poller poller_;
  std::mutex mutex_;
  std::condition_variable work_;
  std::vector<std::shared_ptr<Link>> links_;
  std::deque<std::pair<std::shared_ptr<Link>, Notice>> to_take_up_;
  bool stopping_ = false;
  std::thread listener_;
  std::thread mapper_;
};

}  // namespace wv::local
