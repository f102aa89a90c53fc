// A NIC's and a queue's hold on a GPU.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "gpu/runtime.hpp"

namespace wv::gpu {

/// The lanes that one NIC has on a GPU. It must outlive the path that uses them.
class Binding {
 public:
  explicit Binding(std::shared_ptr<Runtime> runtime) : runtime_(std::move(runtime)) {}
  Binding(const Binding&) = delete;
  Binding& operator=(const Binding&) = delete;
  ~Binding();

  /// Takes a lane for each of the path's, and attaches them.
  void attach(nic::Path& path);

  Runtime& runtime() const { return *runtime_; }
  std::uint32_t lane_index(std::uint32_t lane) const { return lanes_.at(lane); }

 private:
  std::shared_ptr<Runtime> runtime_;
  std::vector<std::uint32_t> lanes_;
};

/// The memory behind one queue's device handle. It must outlive the queue.
class Handle {
 public:
  Handle(const Binding& binding, nic::PathQueue& queue, const QueueOptions& options,
         const Settings& settings);
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle();

  const detail::QueueHandle& get() const { return handle_; }

 private:
  Runtime& runtime_;
  detail::QueueHandle handle_;
};

}  // namespace wv::gpu
