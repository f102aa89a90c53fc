// What stands behind the package's classes. python/warpverbs has their manual.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <set>

#include "arrays.hpp"
#include "resource.hpp"
#include "warpverbs/warpverbs.hpp"

namespace wv::python {

struct RegionObject;

/// A NIC, with its world if it has one. It is the parent of all that is made from either.
struct NicObject final : Resource {
  explicit NicObject(const char* name) : Resource(name, Stage::world, nullptr) {}

  Nic& nic() { return world ? world->nic() : *own; }
  /// -1 until it serves one.
  int gpu() { return known_gpu < 0 ? known_gpu = nic().info().gpu : known_gpu; }
  void shut() noexcept override {
    world.reset();
    own.reset();
  }

  std::optional<World> world;
  std::optional<Nic> own;
  int known_gpu = -1;
  /// By the bits in their size, which bounds a search, and then by address.
  std::map<std::uint64_t, std::multimap<std::uint64_t, const RegionObject*>> regions;
};

/// Python's `Span`.
struct Memory {
  Span span;
  RemoteSpan remote;
  Handle owner;
  bool writable = true;
};

/// An array that is kept alive, and registered if this has a parent.
struct RegionObject final : Resource {
  RegionObject(Handle nic, nb::object kept)
      : Resource("Region", Stage::memory, std::move(nic)), array(std::move(kept)) {}

  void shut() noexcept override {
    region = {};
    window = {};
  }
  /// Its NIC may end with it if that has been closed.
  bool is_quick() const override {
    return !owner || (span.kind() == MemoryKind::host && !owner->is_closed());
  }
  void forget() override;

  nb::object array;
  std::shared_ptr<NicObject> owner;
  Region region;
  Window window;
  Span span;
  RemoteSpan remote;
  bool writable = true;
};

/// Regions that a queue keeps registered, since its operations may still use them.
class Loans {
 public:
  /// Until that ticket of a CPU thread has completed.
  void lend(std::uint64_t ticket, const Handle& region, std::uint64_t depth);
  void complete(std::uint64_t ticket);
  std::uint64_t last_ticket() const { return by_ticket_.empty() ? 0 : by_ticket_.back().first; }
  /// Zero if there is none.
  std::uint64_t last_ticket_of(const Resource::Chosen& regions) const;

  /// For work without such a ticket.
  void lend(const Handle& resource);
  bool has_untracked() const { return !untracked_.empty(); }
  std::set<Handle> take_back() { return std::exchange(untracked_, {}); }

 private:
  std::deque<std::pair<std::uint64_t, Handle>> by_ticket_;
  std::set<Handle> untracked_;
  std::size_t next_pruning_ = 0;
};

struct QueueObject final : Resource {
  QueueObject(Handle nic, Queue made, const QueueOptions& options)
      : Resource("Queue", Stage::queue, std::move(nic)),
        queue(std::move(made)),
        depth(options.depth),
        receive_depth(options.receive_depth) {}

  void shut() noexcept override { queue.close(); }
  void free() noexcept override { queue = {}; }
  void forget() override {
    sends = receives = for_good = {};
    std::exchange(interrupted, {});
  }
  bool is_working_on(const Chosen& chosen) override {
    if (std::ranges::any_of(interrupted, chosen, &Handle::get)) {
      return is_closed() || queue.wait_all(Timeout::seconds(0)) == Status::timeout;
    }
    const std::uint64_t last = sends.last_ticket_of(chosen);
    return last != 0 && (is_closed() || queue.poll(Ticket{last}) == Status::pending);
  }

  Queue queue;
  std::uint32_t depth;
  std::uint32_t receive_depth;
  bool waits_for_stream = true;
  std::vector<Handle> interrupted;  ///< Regions of a group's transfers that may still be under way.
  Loans sends;
  Loans receives;
  Loans for_good;  ///< Of work whose end is not seen here.
};

struct CounterObject final : Resource {
  CounterObject(Handle nic, Counter made)
      : Resource("Counter", Stage::memory, std::move(nic)), counter(std::move(made)) {}

  void shut() noexcept override { counter.abort(); }
  void free() noexcept override { counter = {}; }

  Counter counter;
};

/// Waits for all that the host has posted, and lets go of its regions.
void wait_all(Call& call, QueueObject& self, Timeout limit);

/// Keeps arrays that are not registered alive for a stream. Letting one go costs the stream an
/// event, so the latest stays if it is short, and a loop over it costs none.
class Keeper {
 public:
  Handle keep(const View& view);

 private:
  Handle latest_;
};

/// Pinned memory, from blocks of a power of two that are used again.
Memory borrow_pinned(Call& call, int gpu, std::size_t size);

/// The span of a plain array of a common type, if it lies in a region. It refuses nothing.
std::optional<Memory> look_up(NicObject& nic, nb::handle array, Role role);

void bind_memory(nb::module_& module);
void bind_lookup(nb::module_& module);
void bind_nic(nb::module_& module);
void bind_queue(nb::module_& module);
void bind_sequence(nb::module_& module);
void bind_counter(nb::module_& module);
void bind_collectives(nb::module_& module);
void bind_pages(nb::module_& module);
void bind_storage(nb::module_& module);
void bind_packets(nb::module_& module);

template <class T>
nb::bytes bytes_of(const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return nb::bytes(&value, sizeof value);
}

}  // namespace wv::python
