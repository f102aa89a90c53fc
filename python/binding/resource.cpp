#include "resource.hpp"

#include <pthread.h>

#include <algorithm>
#include <deque>
#include <list>
#include <map>
#include <set>
#include <string>
#include <system_error>
#include <thread>

#include "call.hpp"
#include "warpverbs/interruption.hpp"

namespace wv::python {
namespace {

// Seconds for which a thread waits for a step that may go on without it.
constexpr double kPatienceOnDrop = 0.25;
constexpr double kPatienceInHurry = 0.5;

using Owned = std::vector<std::shared_ptr<Resource>>;

/// One step for some resources, on a thread that never touches Python.
struct Job {
  Owned resources;
  std::uint64_t number = 0;
  bool frees = false;
  std::atomic<bool> hurry{false};
  std::atomic<bool> done{false};
};

struct Graph {
  std::atomic<bool> gone{false};
  std::deque<GpuClaim> claims;
};

}  // namespace

class Registry {
 public:
  /// Never destroyed. The child of a fork starts a new one, and leaves its parent's objects alone.
  static Registry& get() {
    static Registry* registry = nullptr;
    if (registry == nullptr || registry->generation_ != Resource::generation) {
      registry = new Registry;
    }
    return *registry;
  }

  static void watch_forks() {
    ::pthread_atfork(nullptr, nullptr, [] { ++Resource::generation; });
  }

  Handle adopt(const std::shared_ptr<Resource>& resource) {
    all_.emplace(resource.get(), resource);
    // The deleter lasts as long as the resource's own weak pointer, so it must let go.
    Handle handle(resource.get(), [kept = resource](Resource* /*same*/) mutable {
      abandon(std::exchange(kept, nullptr));
    });
    resource->handle_ = handle;
    // Its NIC may have been closed while the GIL was released.
    if (resource->parent_ && resource->parent_->is_closed()) make_due(resource);
    return handle;
  }

  void keep_for(const Stream& stream, const std::vector<Handle>& resources) {
    void* captured = capturing_graph(stream);
    if (captured == nullptr) {
      for (const Handle& resource : resources) resource->note(stream);
      return;
    }
    Graph& graph = graphs_.emplace_back();
    for (const Handle& resource : resources) graph.claims.emplace_back(resource);
    set_when_destroyed(stream, captured, graph.gone);
  }

  /// Closes those that are `chosen`, and their children. It waits for their work and their peers
  /// for `patience` seconds at most, and an interruption makes it hurry.
  void close(const Resource::Chosen& chosen, double patience) {
    Owned family;
    for (const auto& [key, resource] : all_) {
      if (chosen(key) || chosen(resource->parent_.get())) {
        resource->closed_.store(true);
        family.push_back(resource);
      }
    }
    const auto all = [&family](auto test) {
      return std::ranges::all_of(family, [&](const auto& resource) { return test(*resource); });
    };
    const auto gpu_is_done = [&] {
      return all([](Resource& resource) { return resource.streams_.work() != Work::running; });
    };
    // A signal handler's own thread may be in a call, which ends only after the handler.
    const bool nested = Call::is_under_way();
    Call call;
    const auto calls_ended = [&] { return all([](Resource& one) { return one.calls_ == 0; }); };
    if (!nested) {
      call.wait_until(calls_ended, std::max(patience, kPatienceInHurry));
      call.wait_until(gpu_is_done, patience);
      wait_for_users(call, chosen, patience);
    }
    for (const auto& resource : family) make_due(resource);
    if (nested) return;

    const auto jobs_are_done = [&] {
      return std::ranges::all_of(
          jobs_, [&](const Job& job) { return job.done.load() || !touches(job, family); });
    };
    advance(0);
    if (!call.wait_until(jobs_are_done, patience)) {
      for (Job& job : jobs_) job.hurry.store(job.hurry.load() || touches(job, family));
    }
    Call hurried(Call::Signals::ignored);
    hurried.wait_until([&] { return jobs_are_done() && gpu_is_done(); }, kPatienceInHurry);
    advance(kPatienceInHurry);
    call.raise_if_interrupted();
  }

  void sweep() {
    if (due_.empty() && jobs_.empty() && graphs_.empty()) return;
    const nb::error_scope pending_exception;
    advance(kPatienceOnDrop);
  }

  static void want_sweep() {
    get().wanted_ = true;
    sweep_if_wanted();
  }
  bool wanted() const { return wanted_; }

 private:
  static void abandon(const std::shared_ptr<Resource>& resource) {
    if (resource->is_inherited()) return;
    get().make_due(resource);
    want_sweep();
  }

  /// For the work that others have posted on those.
  void wait_for_users(Call& call, const Resource::Chosen& chosen, double patience) {
    const auto works = [&chosen](const auto& other) { return other->works_on(chosen); };
    Owned users;
    for (const auto& [key, other] : all_) {
      if (!chosen(key) && !chosen(other->parent_.get()) && works(other)) users.push_back(other);
    }
    call.wait_until([&] { return std::ranges::none_of(users, works); }, patience);
  }

  static bool touches(const Job& job, const Owned& family) {
    return std::ranges::any_of(job.resources, [&family](const auto& resource) {
      return std::ranges::binary_search(family, resource);
    });
  }

  void make_due(const std::shared_ptr<Resource>& resource) {
    if (std::exchange(resource->due_, true)) return;
    due_.push_back(resource);
    wanted_ = true;
  }

  /// Takes every step that can be taken. Dropping an object runs any Python code and any thread, so
  /// things leave the lists before they are dropped.
  void advance(double patience) {
    Call call(Call::Signals::ignored);
    const auto is_over = [first = jobs_started_](const Job& job) {
      return job.number < first || job.done.load();
    };
    for (bool again = true; again;) {
      wanted_ = false;
      take_from(graphs_, [](const Graph& graph) { return graph.gone.load(); });
      for (const Job& job : take_from(jobs_, [](const Job& one) { return one.done.load(); })) {
        finish(job);
      }
      const bool frees = start(true);
      again = start(false) || frees;
      if (again) call.wait_until([&] { return std::ranges::all_of(jobs_, is_over); }, patience);
      again = again || wanted_;
    }
  }

  template <class T, class Test>
  static std::list<T> take_from(std::list<T>& list, Test test) {
    std::list<T> taken;
    for (auto at = list.begin(); at != list.end();) {
      if (const auto item = at++; test(*item)) taken.splice(taken.end(), list, item);
    }
    return taken;
  }

  /// Starts that step for the resources that are ready for it. Returns whether there were any.
  bool start(bool frees) {
    StreamUses::Backlog backlog;
    const auto waits = [frees, &backlog](const std::shared_ptr<Resource>& resource) {
      if (resource->is_shut_ != frees || resource->calls_ != 0) return true;
      // One that was merely dropped goes on serving until its streams are done with it.
      if (!frees && resource->is_closed()) return false;
      return resource->claims_ != 0 || resource->streams_.work(backlog) != Work::done;
    };
    const auto ready = std::ranges::partition(due_, waits);
    if (ready.empty()) return false;
    Job& job = jobs_.emplace_back();
    job.number = jobs_started_++;
    job.frees = frees;
    job.resources.assign(ready.begin(), ready.end());
    due_.erase(ready.begin(), ready.end());
    std::ranges::sort(job.resources, {}, [](const auto& one) { return one->stage_; });
    for (const auto& resource : job.resources) resource->closed_.store(true);
    if (std::ranges::all_of(job.resources, &Resource::is_quick)) {
      run(job);
      return true;
    }
    try {
      std::thread([&job] { run(job); }).detach();
    } catch (const std::system_error&) {
      job.hurry.store(true);
      run(job);
    }
    return true;
  }

  static void run(Job& job) noexcept {
    const Interruption interruption(
        [](void* self) noexcept { return static_cast<Job*>(self)->hurry.load(); }, &job);
    for (const auto& resource : job.resources) {
      job.frees ? resource->free() : resource->shut();
      resource->stopped_.store(true);
    }
    job.done.store(true);
  }

  void finish(const Job& job) {
    for (const auto& resource : job.resources) {
      if (!job.frees) {
        resource->is_shut_ = true;
        due_.push_back(resource);
        continue;
      }
      all_.erase(resource.get());
      const Handle parent = std::move(resource->parent_);
      resource->streams_.clear();
      resource->forget();
    }
  }

  const std::uint32_t generation_ = Resource::generation;
  std::map<const Resource*, std::shared_ptr<Resource>> all_;
  Owned due_;  ///< For their next step.
  std::list<Job> jobs_;
  std::list<Graph> graphs_;
  std::uint64_t jobs_started_ = 0;
  bool wanted_ = false;
};

void Resource::require_open() const {
  if (!is_closed()) return;
  Call::leave_if_exiting();
  raise_status("closed", is_inherited() ? std::string("this ") + name_ +
                                              " is closed in the child of a fork; make a new one"
                                        : std::string("this ") + name_ + " is closed");
}

GpuClaim::~GpuClaim() {
  if (--resource_->claims_ == 0 && resource_->due_) Registry::want_sweep();
}

Handle adopt(const std::shared_ptr<Resource>& resource) { return Registry::get().adopt(resource); }

void keep_for(const Stream& stream, const std::vector<Handle>& resources) {
  Registry::get().keep_for(stream, resources);
}

void sweep() noexcept {  // NOLINT(bugprone-exception-escape): only if memory runs out.
  if (!Call::is_under_way()) Registry::get().sweep();
}

void sweep_if_wanted() noexcept {
  if (Registry::get().wanted()) sweep();
}

void bind_resources(nb::module_& module) {
  Registry::watch_forks();
  nb::class_<Resource>(module, "Resource").def_prop_ro("closed", &Resource::is_closed);
  module.def("close", [](const nb::tuple& resources, double patience) {
    std::set<const Resource*> chosen;
    for (const nb::handle resource : resources) chosen.insert(&nb::cast<Resource&>(resource));
    Registry::get().close([&chosen](const Resource* one) { return chosen.contains(one); },
                          patience);
  });
  nb::class_<GpuClaim>(module, "GpuClaim").def("__init__", [](GpuClaim* self, Resource& resource) {
    resource.require_open();
    new (self) GpuClaim(resource.handle());
  });
  module.def("close_all", [](double patience) {
    Call::begin_exit();
    Registry::get().close([](const Resource* /*any*/) { return true; }, patience);
  });
}

}  // namespace wv::python
