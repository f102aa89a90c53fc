#include "rdmacm/directory.hpp"

#include <fmt/format.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstddef>
#include <fstream>

#include "rdmacm/objects.hpp"

namespace wv::rdmacm {
namespace {

// The number changes with the layout of a note.
constexpr const char* kPrefix = "warpverbs/1/";

struct UnixAddress {
  UnixAddress() = default;
  explicit UnixAddress(const std::string& name)
      : size(static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 +
                                    name.copy(&native.sun_path[1], sizeof native.sun_path - 1))) {}
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&native); }

  sockaddr_un native{AF_UNIX, {}};
  socklen_t size = sizeof native;
};

base::FileDescriptor open_socket(int type) {
  base::FileDescriptor socket(::socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  require(static_cast<bool>(socket), errno);
  return socket;
}

bool bind_to(const base::FileDescriptor& socket, const std::string& name) {
  UnixAddress address(name);
  return ::bind(socket.get(), address.get(), address.size) == 0;
}

bool connect_to(const base::FileDescriptor& socket, const std::string& name) {
  UnixAddress address(name);
  return ::connect(socket.get(), address.get(), address.size) == 0;
}

std::string name_of(const char* kind, const base::IpAddress& ip, std::uint64_t number) {
  return std::string(kPrefix) + kind + '/' + ip.to_string() + '/' + std::to_string(number);
}

std::string process_name(const cm::Peer& peer) {
  return name_of("process", peer.gid, peer.queue_pair);
}

}  // namespace

base::IpAddress wildcard_like(const base::IpAddress& ip) {
  base::IpAddress any;
  if (ip.is_v4()) any.bytes[10] = any.bytes[11] = 0xff;
  return any;
}

std::string port_name(const Destination& destination) {
  return name_of("port", destination.ip, destination.service);
}

std::string listener_name(const Destination& destination) {
  return name_of("listener", destination.ip, destination.service);
}

Directory::Directory() : poller_(::epoll_create1(EPOLL_CLOEXEC)) {
  require(static_cast<bool>(poller_), errno);
}

void Directory::announce(const cm::Peer& self, std::uint32_t mtu) {
  self_ = self;
  mtu_ = mtu;
  base::FileDescriptor mailbox = open_socket(SOCK_DGRAM);
  // With no name, the kernel picks one.
  check(::bind(mailbox.get(), UnixAddress().get(), sizeof(sa_family_t)));
  mailbox_ = add(std::move(mailbox), Role::mail);

  // Without this, the others fall back on asking after us.
  base::FileDescriptor door = open_socket(SOCK_STREAM);
  if (bind_to(door, process_name(self)) && ::listen(door.get(), SOMAXCONN) == 0) {
    add(std::move(door), Role::door);
  }
}

bool Directory::hold(const std::string& name) {
  base::FileDescriptor socket = open_socket(SOCK_DGRAM);
  if (!bind_to(socket, name)) {
    require(errno == EADDRINUSE, errno);
    return false;
  }
  names_[name] = add(std::move(socket), Role::mail);
  return true;
}

void Directory::drop(const std::string& name) {
  if (const auto entry = names_.extract(name)) remove(entry.mapped());
}

bool Directory::is_held(const std::string& name) {
  return connect_to(open_socket(SOCK_DGRAM), name);
}

bool Directory::is_held_on_loopback(std::uint64_t service) {
  const std::string start = fmt::format(" @{}port/127.", kPrefix);
  const std::string end = fmt::format("/{}", service);
  std::ifstream sockets("/proc/thread-self/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    if (line.ends_with(end) && line.find(start) != std::string::npos) return true;
  }
  return false;
}

bool Directory::tell_listener(const Destination& destination, const Note& note) const {
  for (const base::IpAddress& ip : {destination.ip, wildcard_like(destination.ip)}) {
    UnixAddress to(listener_name({destination.service, ip}));
    if (::sendto(mailbox_, &note, sizeof note, MSG_NOSIGNAL, to.get(), to.size) >= 0 ||
        errno != ECONNREFUSED) {
      return true;
    }
  }
  return false;
}

bool Directory::watch(const cm::Peer& peer) {
  const std::string name = process_name(peer);
  if (peer == self_ || names_.contains(name)) return true;
  base::FileDescriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket || !connect_to(socket, name)) return false;
  names_[name] = add(std::move(socket), Role::watched, peer);
  return true;
}

std::vector<Note> Directory::collect() {
  std::vector<Note> notes;
  std::vector<epoll_event> ready(sockets_.size() + 1);
  const int count = ::epoll_wait(poller_.get(), ready.data(), static_cast<int>(ready.size()), 0);
  for (int i = 0; i < count; ++i) {
    const int descriptor = ready[i].data.fd;
    const Socket& socket = sockets_.at(descriptor);
    if (socket.role == Role::mail) {
      read_mail(descriptor, notes);
    } else if (socket.role == Role::door) {
      admit_watchers(descriptor);
    } else if (socket.role == Role::watcher) {
      remove(descriptor);  // Nothing is ever written, so this is its end.
    } else {
      notes.insert(notes.begin(), {Note::Kind::death, 0, {}, socket.peer});
      drop(process_name(socket.peer));
    }
  }
  return notes;
}

int Directory::add(base::FileDescriptor file, Role role, const cm::Peer& peer) {
  const int descriptor = file.get();
  // A door stays readable while we have no descriptor to accept with.
  epoll_event wanted{role == Role::door ? EPOLLIN | EPOLLET : EPOLLIN, {.fd = descriptor}};
  check(::epoll_ctl(poller_.get(), EPOLL_CTL_ADD, descriptor, &wanted));
  sockets_[descriptor] = {std::move(file), role, peer};
  return descriptor;
}

// Closing alone would not do while a child that is about to exec has a copy.
void Directory::remove(int socket) {
  ::epoll_ctl(poller_.get(), EPOLL_CTL_DEL, socket, nullptr);
  sockets_.erase(socket);
}

void Directory::read_mail(int socket, std::vector<Note>& notes) const {
  constexpr int kMostAtOnce = 64;
  for (int i = 0; i < kMostAtOnce; ++i) {
    Note note;
    UnixAddress from;
    const ssize_t size = ::recvfrom(socket, &note, sizeof note, MSG_TRUNC, from.get(), &from.size);
    if (size < 0) return;
    if (size != sizeof note) continue;
    if (note.kind == Note::Kind::question) {
      const Note answer{Note::Kind::answer, mtu_, note.destination, self_};
      ::sendto(socket, &answer, sizeof answer, MSG_NOSIGNAL, from.get(), from.size);
    } else if (note.kind == (socket == mailbox_ ? Note::Kind::answer : Note::Kind::request)) {
      notes.push_back(note);
    }
  }
}

void Directory::admit_watchers(int door) {
  while (auto watcher = base::FileDescriptor(::accept4(door, nullptr, nullptr, SOCK_CLOEXEC))) {
    add(std::move(watcher), Role::watcher);
  }
}

}  // namespace wv::rdmacm
