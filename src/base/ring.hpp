#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>

namespace wv::base {

/// Room for `capacity` or more elements, addressed by an index that only rises. Pages that are
/// never used are never touched, so thousands of deep, quiet queues cost little memory.
template <class T>
class Slots {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= alignof(std::max_align_t));

 public:
  explicit Slots(std::size_t capacity)
      : mask_(std::bit_ceil(capacity) - 1),
        elements_(static_cast<T*>(::operator new((mask_ + 1) * sizeof(T)))) {}

  /// An element must be assigned before it is read.
  T& operator[](std::uint64_t index) { return elements_.get()[index & mask_]; }
  const T& operator[](std::uint64_t index) const { return elements_.get()[index & mask_]; }
  /// How many elements from that one on are neighbours in memory.
  std::size_t in_a_row(std::uint64_t index) const { return mask_ + 1 - (index & mask_); }

 private:
  struct Free {
    void operator()(T* elements) const { ::operator delete(elements); }
  };
  std::size_t mask_;
  std::unique_ptr<T, Free> elements_;
};

/// A bounded first-in, first-out list that allocates only when it is made.
template <class T>
class Ring {
 public:
  explicit Ring(std::size_t capacity) : slots_(capacity), capacity_(capacity) {}

  bool empty() const { return head_ == tail_; }
  std::size_t size() const { return tail_ - head_; }
  std::size_t room() const { return capacity_ - size(); }

  T& operator[](std::size_t index) { return slots_[head_ + index]; }
  const T& operator[](std::size_t index) const { return slots_[head_ + index]; }
  T& front() { return slots_[head_]; }
  const T& front() const { return slots_[head_]; }
  T& back() { return slots_[tail_ - 1]; }

  /// There must be room.
  void push(const T& element) { slots_[tail_++] = element; }

  void pop() {
    // Starting again from the first slot keeps a lightly used ring in the cache.
    if (++head_ == tail_) clear();
  }
  void clear() { head_ = tail_ = 0; }

 private:
  Slots<T> slots_;
  std::size_t capacity_;
  std::uint64_t head_ = 0;
  std::uint64_t tail_ = 0;
};

}  // namespace wv::base
