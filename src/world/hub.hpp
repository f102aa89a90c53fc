#pragma once

#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "world/channel.hpp"
#include "world/sockets.hpp"

namespace wv::world {

/// Rank 0's thread: it completes collectives, relays between ranks, and reports those that go.
/// When every rank has left or gone it closes their channels, which lets their worlds end.
class Hub {
 public:
  explicit Hub(std::vector<Channel> ranks);
  Hub(const Hub&) = delete;
  Hub& operator=(const Hub&) = delete;
  ~Hub();

 private:
  struct Rank {
    Channel channel;
    Contribution contribution{};
    bool waiting = false;  ///< For the answer to `contribution`.
    bool left = false;
    bool gone = false;
  };

  void run() noexcept;
  bool await_traffic();
  void hear(std::uint32_t from);
  bool handle(std::uint32_t from, Message& message);
  template <class Relayed>
  bool relay(std::uint32_t from, Relayed& message);
  bool contribute(std::uint32_t from, Contribution& contribution);
  std::string find_fault() const;
  void report_overdue(Duration waited);
  void retire(std::uint32_t rank, const std::string& reason);
  void end_collectives(const std::string& reason);
  void answer_contributors(const Message& answer);

  std::vector<Rank> ranks_;
  std::size_t contributors_ = 0;
  std::size_t retired_ = 0;
  std::string ended_;  ///< Why no collective can complete any more.
  Alarm stop_;
  std::thread thread_;
};

}  // namespace wv::world
