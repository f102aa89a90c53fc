#include "world/channel.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <string_view>
#include <utility>

namespace wv::world {
namespace {

bool worth_retrying(int code) { return code == EAGAIN || code == EINTR; }

}  // namespace

Channel::Frame Channel::frame_of(const Message& message) {
  return std::make_shared<const std::string>(encode(message));
}

Channel::Channel(base::FileDescriptor socket, std::size_t max_frame)
    : socket_(std::move(socket)), max_frame_(max_frame) {}

void Channel::send(Frame frame) {
  if (!is_open()) return;
  output_.push_back(std::move(frame));
  if (output_.size() == 1) write();
}

pollfd Channel::interest() const {
  const short events = output_.empty() ? POLLIN : POLLIN | POLLOUT;
  return {.fd = socket_.get(), .events = events, .revents = 0};
}

void Channel::serve(const pollfd& polled) {
  if (!is_open()) return;
  if ((polled.revents & POLLOUT) != 0) write();
  if ((polled.revents & ~POLLOUT) != 0) read();
}

std::optional<Message> Channel::next() {
  Decoded decoded = decode(std::string_view(input_).substr(decoded_), max_frame_);
  if (decoded.malformed) close();
  decoded_ += decoded.size;
  if (decoded_ == input_.size()) {
    std::string().swap(input_);  // Or one large gather would hold its memory for good.
    decoded_ = 0;
  }
  return std::move(decoded.message);
}

void Channel::close() { *this = Channel(); }

void Channel::read() {
  std::array<char, 65536> buffer;
  const ssize_t count = ::recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count > 0) {
    input_.erase(0, std::exchange(decoded_, 0));
    input_.append(buffer.data(), static_cast<std::size_t>(count));
  } else if (count == 0 || !worth_retrying(errno)) {
    socket_ = base::FileDescriptor();
    output_.clear();
  }
}

void Channel::write() {
  while (!output_.empty()) {
    const std::string_view rest = std::string_view(*output_.front()).substr(written_);
    const ssize_t count =
        ::send(socket_.get(), rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && worth_retrying(errno)) return;
    // After an error the frame is dropped, and the channel is left for `read` to close: the other
    // end's last words may say why it went.
    if (count < 0 || static_cast<std::size_t>(count) == rest.size()) {
      output_.pop_front();
      written_ = 0;
    } else {
      written_ += static_cast<std::size_t>(count);
    }
  }
}

}  // namespace wv::world
