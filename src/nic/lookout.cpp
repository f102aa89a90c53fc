#include "nic/lookout.hpp"

#include <algorithm>

#include "nic/progress.hpp"

namespace wv::nic {

bool Lookout::relieves(Progress& lane) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::find(idle_, &lane) == idle_.end()) *std::ranges::find(idle_, nullptr) = &lane;
  if (on_duty_ == nullptr) on_duty_ = &lane;
  if (on_duty_ != &lane) return true;
  for (Progress* other : idle_) {
    if (other != nullptr && other != &lane) other->wake_if_kernels_stir();
  }
  return false;
}

void Lookout::leave(Progress& lane) {
  const std::lock_guard lock(mutex_);
  *std::ranges::find(idle_, &lane) = nullptr;
  if (on_duty_ != &lane) return;
  const auto* next = std::ranges::find_if(idle_, [](const Progress* other) { return other; });
  on_duty_ = next == idle_.end() ? nullptr : *next;
  if (on_duty_ != nullptr) on_duty_->wake();
}

}  // namespace wv::nic
