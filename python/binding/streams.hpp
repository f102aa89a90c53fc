// What the binding asks the CUDA driver about an application's streams. The driver is loaded at run
// time, and only once GPU memory or a stream is in use. Everything here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <vector>

#include "warpverbs/queue.hpp"

namespace wv::python {

class Call;

struct Stream {
  /// From Python's (address, GPU, the object that keeps it alive or None).
  explicit Stream(const nanobind::tuple& fields);

  CudaStream handle;
  int gpu;
  nanobind::object owner;
};

/// The fields of the stream that a call without one follows.
nanobind::tuple current_stream(int gpu);
/// That stream, unless the fields of another are `given`.
Stream stream_or_current(nanobind::handle given, int gpu);
/// The address of its current one, or zero.
std::uintptr_t pytorchs_stream(int gpu);

/// -1 unless CUDA knows that memory.
int gpu_of(std::uint64_t address);

enum class Work : std::uint8_t { done, running, behind_capture };

/// The streams that have had work on one resource.
class StreamUses {
 public:
  /// For one look at many resources: each stream's earliest event that was not reached. Later ones
  /// need no call to the driver.
  using Backlog = std::map<std::pair<int, CudaStream>, std::uint64_t>;

  StreamUses() = default;
  StreamUses(const StreamUses&) = delete;
  StreamUses& operator=(const StreamUses&) = delete;
  ~StreamUses() { clear(); }  // NOLINT(bugprone-exception-escape): an event needs the driver.

  void note(const Stream& stream);
  /// Of what they held when this was first asked. Until then, they cost the GPU nothing.
  Work work(Backlog& backlog);
  Work work();
  void clear();

 private:
  struct Use {
    Stream stream;
    void* event = nullptr;
    std::uint64_t number = 0;  ///< Of its event, in the order of recording.
    bool done = false;
  };
  void forget_idle_streams();

  std::vector<Use> uses_;
  std::size_t next_pruning_ = 64;  ///< More than PyTorch has in use.
};

/// Waits for the work that the stream has now. It raises if the stream is capturing.
void synchronize(Call& call, const Stream& stream);
/// The same for the current one, which may still be preparing arrays. It does nothing for GPU -1.
void settle(Call& call, int gpu);

/// It is never freed, since that would wait for every kernel.
void* allocate_pinned(Call& call, int gpu, std::size_t size);
/// Into pinned memory.
void start_download(const Stream& stream, void* to, std::uint64_t from, std::size_t size);

/// Null unless the stream is capturing.
void* capturing_graph(const Stream& stream);
/// Sets the flag, from any thread, once that graph and all that was made from it are gone.
void set_when_destroyed(const Stream& stream, void* graph, std::atomic<bool>& flag);

void bind_streams(nanobind::module_& module);

}  // namespace wv::python
