// A window's stream epochs, made of messages. An origin sends each target the list of its puts, and
// then their bytes. The target receives them only once its stream has passed the post.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "mpi/binding/context.hpp"
#include "mpi/trigger_queue.hpp"

namespace wv::mpi {

/// One thread at a time may use each of its two epochs. Calls that throw a refusal change nothing.
class StreamWindow {
 public:
  struct Part {
    std::uint64_t size = 0;
    std::int64_t unit = 1;
  };

  /// `parts` has every rank's.
  StreamWindow(MPI_Win handle, std::shared_ptr<Context> context, void* base, std::uint64_t size,
               std::vector<Part> parts);

  bool is_accessing() const { return puts_.has_value(); }
  bool is_exposed() const { return exposed_to_ != nullptr; }

  void start(MPI_Group group);
  /// `target` is from the displacement.
  void put(const gpu::Strided& origin, int rank, MPI_Aint displacement, gpu::Strided target);
  void complete(void* stream);

  void post(MPI_Group group, void* stream);
  void wait(void* stream);

  void require_finished() const;
  /// Returns a failure that has not been reported.
  FailurePointer close();

 private:
  struct Put {
    gpu::Strided origin;
    gpu::Strided target;
  };
  /// A queue relies on the order of one stream, so it moves to another only when it has drained.
  struct StreamAndQueue {
    void* stream = nullptr;
    std::unique_ptr<TriggerQueue> queue;
  };
  using Queues = std::vector<StreamAndQueue>;

  TriggerQueue& queue_for(Queues& queues, void* stream);
  std::vector<int> members_of(MPI_Group group) const;

  MPI_Win handle_;
  std::shared_ptr<Context> context_;
  void* base_;
  std::uint64_t size_;
  std::vector<Part> parts_;
  bool on_gpu_ = false;
  const Fate fate_ = std::make_shared<FailurePointer>();

  Queues access_;
  std::optional<std::map<int, std::vector<Put>>> puts_;  ///< By target, during an access epoch.
  Queues exposure_;
  TriggerQueue* exposed_to_ = nullptr;
  void* exposed_on_ = nullptr;
};

}  // namespace wv::mpi
