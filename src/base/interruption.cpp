#include "warpverbs/interruption.hpp"

#include <utility>

namespace wv {
namespace {

thread_local Interruption* innermost = nullptr;

}  // namespace

Interruption::Interruption(Check check, void* context) noexcept
    : check_(check), context_(context), outer_(std::exchange(innermost, this)) {}

Interruption::~Interruption() { innermost = outer_; }

bool Interruption::is_possible() noexcept { return innermost != nullptr; }

void Interruption::note_dropped_post() noexcept {
  if (innermost != nullptr) innermost->dropped_post_ = true;
}

bool Interruption::has_dropped_post() noexcept {
  return innermost != nullptr && innermost->dropped_post_;
}

bool Interruption::is_requested() noexcept {
  Interruption* current =
      std::exchange(innermost, nullptr);  // The check's own calls do not ask it.
  if (current == nullptr) return false;
  current->requested_ = current->requested_ || current->check_(current->context_);
  innermost = current;
  return current->requested_;
}

}  // namespace wv
