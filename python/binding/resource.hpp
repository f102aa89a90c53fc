// When the library's objects end. Python drops things in any order, on any thread, and while the
// GPU still uses them, so each ends in two steps:
//
//   shut   It stops serving. That may wait for peers, so it runs on a thread of its own.
//   free   Its memory goes, once no stream, graph or device handle can name it.
//
// Everything here needs the GIL unless it says otherwise.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "errors.hpp"
#include "streams.hpp"

namespace wv::python {

class Resource;
/// Keeps a resource open. When the last one goes, the resource ends as soon as that is safe.
using Handle = std::shared_ptr<Resource>;

class Resource {
 public:
  /// The order in which a NIC's resources are shut: a world serves its peers to the last, and
  /// operations finish before their memory goes.
  enum class Stage : std::uint8_t { world, queue, memory };
  using Chosen = std::function<bool(const Resource*)>;

  Resource(const char* name, Stage stage, Handle parent)
      : name_(name), stage_(stage), parent_(std::move(parent)) {}
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;

  Handle handle() const { return handle_.lock(); }
  const Handle& parent() const { return parent_; }
  /// Needs no GIL.
  bool is_closed() const { return closed_.load(std::memory_order_relaxed) || is_inherited(); }
  /// From the parent of a fork.
  bool is_inherited() const { return generation_ != generation; }
  void require_open() const;

  /// Whether closing those would cut its posted work short.
  bool works_on(const Chosen& chosen) { return !stopped_.load() && is_working_on(chosen); }

  /// It has work on that stream, which is not capturing.
  void note(const Stream& stream) { streams_.note(stream); }

 private:
  friend class Call;
  friend class GpuClaim;
  friend class Registry;

  // These two run without the GIL, and on another thread unless `is_quick`.
  virtual void shut() noexcept {}
  virtual void free() noexcept {}
  virtual bool is_quick() const { return false; }
  /// Lets go of Python objects and handles, after `free`.
  virtual void forget() {}
  /// Once it is closed, `shut` may be running, so this must not ask the library.
  virtual bool is_working_on(const Chosen& /*chosen*/) { return false; }

  static inline std::uint32_t generation = 0;  ///< Rises in the child of a fork.

  const char* name_;
  Stage stage_;
  Handle parent_;
  std::weak_ptr<Resource> handle_;
  const std::uint32_t generation_ = generation;
  std::atomic<bool> closed_{false};
  std::atomic<bool> stopped_{false};  ///< As soon as `shut` returns.
  StreamUses streams_;
  std::uint32_t calls_ = 0;
  std::uint32_t claims_ = 0;
  bool taken_ = false;  ///< By a call that must be alone.
  bool due_ = false;
  bool is_shut_ = false;
};

/// Keeps a resource from being freed, even once it is closed.
class GpuClaim {
 public:
  explicit GpuClaim(Handle resource) : resource_(std::move(resource)) { ++resource_->claims_; }
  GpuClaim(const GpuClaim&) = delete;
  GpuClaim& operator=(const GpuClaim&) = delete;
  ~GpuClaim();

 private:
  Handle resource_;
};

/// Returns the first handle of a resource that has just been made.
Handle adopt(const std::shared_ptr<Resource>& resource);

template <class T>
std::shared_ptr<T> adopt(const std::shared_ptr<T>& resource) {
  return std::static_pointer_cast<T>(adopt(std::shared_ptr<Resource>(resource)));
}

/// Keeps these from being freed until the stream's work so far, or its graph, is gone.
void keep_for(const Stream& stream, const std::vector<Handle>& resources);

/// Ends what has been waiting for the GPU, if it can go now.
void sweep() noexcept;
/// The same, but only if something has been dropped since the last sweep.
void sweep_if_wanted() noexcept;

void bind_resources(nb::module_& module);

}  // namespace wv::python
