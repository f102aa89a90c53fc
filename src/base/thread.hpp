#pragma once

#include <functional>
#include <thread>

namespace wv::base {

/// A named thread that takes no signals, so that they reach the application's own threads.
/// Throws `Error` if the system has no more threads.
std::thread start_thread(const char* name, std::function<void()> body);

/// Asks for short time slices, with which Linux 6.12 and later let the calling thread displace a
/// spinning one as soon as it wakes. It gets no more of the CPU for that.
void wake_eagerly();

}  // namespace wv::base
