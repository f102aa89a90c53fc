#pragma once

#include <functional>
#include <thread>

namespace wv::base {

/// A named thread that takes no signals, so that they reach the application's own threads.
/// Throws `Error` if the system has no more threads.
std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace wv::base
