#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "nic/tally.hpp"
#include "nic/work_source.hpp"

namespace wv::nic {

/// An operation or a receive, with when it starts and whom it tells.
struct Deferral {
  struct Outcome {
    Tally* counter = nullptr;
    Received* result = nullptr;
  };

  detail::Descriptor descriptor;
  Tally* trigger = nullptr;
  std::uint64_t threshold = 0;
  Outcome outcome;
};

/// One queue's deferred work: the third source, beside CPU threads and kernels. Work waits at the
/// *gate* of its counter, in the order of thresholds, and starts by entering the source's lists.
/// It belongs to the lane. Only the constructor and `watch` allocate.
class DeferredSource {
 public:
  explicit DeferredSource(const QueueOptions& options);

  WorkSource& work() { return work_; }
  const WorkSource& work() const { return work_; }

  Status defer(const Deferral& deferral);
  std::uint64_t cancel(const Tally& tally);
  /// From now on the tally's value is shown to the GPU, and its failure fails the queue.
  void watch(Tally& tally);
  /// For a tally that has failed and is about to go.
  void forget(const Tally& tally);

  /// Starts the work whose time has come. Returns whether it did anything.
  bool fire();
  /// Whether `fire` would.
  bool is_due() const;
  bool has_gates() const { return !gates_.empty() && !stopped_; }
  bool needs_polling() const;
  bool awaits_message() const {
    return !stopped_ && work_.receives.completed != receives_started();
  }

  /// Completes all work of that kind up to number `completed`.
  void complete(const transport::Completion& completion, std::uint64_t completed);
  /// The queue has failed, and so does all that is unfinished.
  void close(Status cause);

 private:
  using Outcome = Deferral::Outcome;

  struct Node {
    Deferral deferral;
    Node* previous;
    Node* next;
    std::array<std::byte, kMaxInlineSize> bytes;
  };
  struct Gate {
    Tally* tally = nullptr;
    Node* first = nullptr;
    Node* last = nullptr;
    bool watched = false;

    bool is_needed() const { return first != nullptr || watched; }
  };
  /// Operations, or receives.
  struct Kind {
    Kind(WorkList& started, std::uint32_t most) : list(started), outcomes(most), room(most) {}
    WorkList& list;
    base::Slots<Outcome> outcomes;  ///< Of those in the list.
    std::uint32_t room;
  };

  std::uint64_t receives_started() const { return work_.receives.posted.load(); }
  Kind& kind_of(const Deferral& deferral);
  Gate& gate_of(Tally& tally);
  static void enter(Gate& gate, Node& node);
  void leave(Gate& gate);
  void start(const Deferral& deferral, const void* bytes);
  std::uint64_t drop(Gate& gate, Status cause);
  void drop_unneeded_gates();
  template <class Visit>
  void for_each_started(const Visit& visit);

  detail::QueueHost status_{};  ///< Only to tell the lane whether there is news.
  WorkSource work_;
  Kind sends_;
  Kind receives_;
  base::Slots<Node> nodes_;
  std::uint64_t nodes_touched_ = 0;
  Node* spare_ = nullptr;
  std::vector<Gate> gates_;
  std::size_t most_gates_;
  bool stopped_ = false;  ///< Nothing more will start.
  Status failure_ = Status::ok;
};

}  // namespace wv::nic
