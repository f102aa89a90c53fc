#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "nic/feed.hpp"
#include "verbs/regions.hpp"

namespace wv::verbs {

class Connection;

/// What a lane of the verbs path polls: completion queues, each shared by a few connections, and
/// their rings of notes.
class Completions final : public nic::Feed {
  struct Shared {
    Owned<ibv_cq> queue;
    std::uint32_t users = 0;
    bool armed = false;
  };

 public:
  /// Room for one connection's completions. Making one throws `Error`.
  class Seat {
   public:
    Seat(Completions& owner, Connection& connection);
    Seat(const Seat&) = delete;
    Seat& operator=(const Seat&) = delete;
    ~Seat();
    ibv_cq* queue() const { return shared_.queue.get(); }

   private:
    Completions& owner_;
    Shared& shared_;
    Connection* connection_;
  };

  /// Throws `Error`.
  Completions(const Device& device, const Regions& regions);

  bool poll(nic::Lane& lane, Time now) override;
  int descriptor() const override { return events_->fd; }
  void arm() override;
  bool needs_polling() const override { return regions_.reach_gpu() && !connections_.empty(); }

 private:
  Shared& find_room();

  const Device& device_;
  const Regions& regions_;
  const Owned<ibv_comp_channel> events_;
  std::deque<Shared> queues_;
  std::vector<Connection*> connections_;
};

}  // namespace wv::verbs
