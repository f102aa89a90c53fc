#pragma once

#include <cstdint>

namespace wv {

/// What a wait was for. `room` is a post to a full queue.
enum class WaitKind : std::uint8_t { completion, receive, signal, room };

const char* to_string(WaitKind kind) noexcept;

}  // namespace wv
