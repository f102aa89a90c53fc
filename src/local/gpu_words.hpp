#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "nic/progress.hpp"

namespace wv::local {

/// Changes words of GPU memory through a lane's jobs. A CUDA copy could be held up by a kernel that
/// waits, whereas that kernel runs these. Any thread may call; each call gives up at its deadline,
/// or once the GPU has failed.
class GpuWords {
 public:
  explicit GpuWords(nic::Progress& lane) : lane_(lane) {}

  /// Begins to store up to six words. A single word lands after all that was begun before it.
  bool store(void* to, std::initializer_list<detail::Word> words, Time deadline);
  /// Waits for all that has been begun in this range.
  bool finish(const void* begin, std::size_t size, Time deadline);
  /// Drops what has yet to be done in this range.
  void cancel(const void* begin, std::size_t size);
  /// Returns the old value.
  std::optional<detail::Word> add(detail::Word* word, detail::Word value, Time deadline);

 private:
  template <class Attempt>
  bool retry(Time deadline, const Attempt& attempt);

  nic::Progress& lane_;
};

}  // namespace wv::local
