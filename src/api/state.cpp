#include "api/state.hpp"

#include <utility>

#include "base/fail.hpp"
#include "base/trial_settings.hpp"
#include "verbs/open_path.hpp"

namespace wv::api {
namespace {

const Settings& validated(const Settings& settings) {
  settings.validate();
  return settings;  // NOLINT(*-const-ref-from-parameter): the caller copies it at once.
}

}  // namespace

NicState::NicState(const Settings& settings, std::shared_ptr<gpu::Platform> platform,
                   std::string why_not_verbs)
    : settings_(base::with_faults_and_capture(validated(settings))),
      platform_(std::move(platform)),
      path_(verbs::open_path(settings_, platform_, std::move(why_not_verbs))),
      local_(local::Service::make(settings_, *path_, *platform_)) {}

const gpu::Binding& NicState::bind(std::optional<int> ordinal) {
  const std::lock_guard lock(mutex_);
  if (!binding_) {
    const int chosen = ordinal ? *ordinal : platform_->current_ordinal();
    auto binding =
        std::make_unique<gpu::Binding>(gpu::Runtime::of(platform_, chosen, settings_.log));
    binding->attach(*path_);
    binding_ = std::move(binding);
    bound_.store(binding_.get());
  }
  const int bound = binding_->runtime().ordinal();
  if (ordinal && *ordinal != bound) {
    base::fail("this NIC serves GPU {}, and the memory is on GPU {}; make a NIC for each GPU",
               bound, *ordinal);
  }
  return *binding_;
}

void NicState::require_domain(ProtectionDomain domain) const {
  if (domain.number > last_domain_.load()) {
    base::fail("this NIC has no protection domain {}; get one from Nic::create_domain",
               domain.number);
  }
}

void NicState::require_on_gpu(const char* what, const void* pointer, std::size_t size,
                              std::size_t alignment) const {
  const auto address = reinterpret_cast<std::uint64_t>(pointer);
  if (address % alignment != 0 || platform_->locate(address, size).kind == MemoryKind::host) {
    base::fail("a stream's {} must be aligned to {} and in GPU or pinned memory, and {} is not",
               what, alignment, pointer);
  }
}

}  // namespace wv::api
