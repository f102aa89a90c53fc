// Ending a thread's blocking calls early, as on Ctrl-C.
#pragma once

namespace wv {

/// While it lives, the calls that block on this thread ask `check` whether to go on: first after
/// about a millisecond, and then at least every 50. Once it has said true, they all end promptly.
///
/// | Call | Then |
/// |---|---|
/// | A wait, or a post to a full queue | Gives `Status::interrupted`. The queue works on. |
/// | A collective of `Collectives` | Gives that too, and it sticks as any failure does. |
/// | `connect`, and making a `World` | Throws `Error`. |
/// | A collective call of a `World` | Throws `Error`, as do all its later ones. |
/// | Closing a queue or a world | No longer waits for its operations, or for the other ranks. |
///
/// An interrupted post is not made. Nor, while this lives, is any later post of the thread, so no
/// signal overtakes the missing data. Their tickets say so; `wait_all` does not.
///
/// Calls into CUDA, name lookups, deregistration and storage do not ask.
///
/// `check` may use the library, but not destroy or connect what the blocked call is using.
/// Destroy these objects on their own thread, the latest first; only that one is asked.
class Interruption {
 public:
  using Check = bool (*)(void* context) noexcept;

  Interruption(Check check, void* context) noexcept;
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  /// For code that blocks: whether this thread has one, and what that one says now.
  static bool is_possible() noexcept;
  static bool is_requested() noexcept;
  /// For code that posts: notes that it has dropped one for that answer, and asks whether any has.
  static void note_dropped_post() noexcept;
  static bool has_dropped_post() noexcept;

 private:
  Check check_;
  void* context_;
  Interruption* outer_;
  bool requested_ = false;
  bool dropped_post_ = false;
};

}  // namespace wv
