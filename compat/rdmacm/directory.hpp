// How the processes of one host share ports, find each other's listeners and notice each other's
// death. A name is an abstract Unix socket, so it belongs to one network namespace, needs no file
// and vanishes with its process.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/file_descriptor.hpp"
#include "cm/manager.hpp"

namespace wv::rdmacm {

/// Where a connection is asked for.
struct Destination {
  std::uint64_t service = 0;
  base::IpAddress ip;
  bool operator==(const Destination&) const = default;
};

base::IpAddress wildcard_like(const base::IpAddress& ip);
std::string port_name(const Destination& destination);
std::string listener_name(const Destination& destination);

/// What the processes tell each other. The connection manager's own messages go over RoCE.
struct Note {
  enum class Kind : std::uint32_t {
    question,  ///< Who listens at `destination`?
    answer,    ///< `peer` does, and its largest MTU is `mtu`.
    request,   ///< `datagram` came from `peer` to `destination.ip`, at another process's port.
    death,     ///< Of `peer`. Never sent.
  };
  Kind kind = Kind::question;
  std::uint32_t mtu = 0;
  Destination destination;
  cm::Peer peer{};
  cm::Datagram datagram{};
};

class Directory {
 public:
  Directory();

  /// Readable when `collect` has work.
  int descriptor() const { return poller_.get(); }
  /// From now on, questions are answered and other processes can watch this one.
  void announce(const cm::Peer& self, std::uint32_t mtu);

  /// False if the name is taken.
  bool hold(const std::string& name);
  void drop(const std::string& name);
  static bool is_held(const std::string& name);
  /// Whether the port is held on an address of 127.0.0.0/8, which are too many to try in turn.
  static bool is_held_on_loopback(std::uint64_t service);

  /// Gives the note to whoever listens at `destination`, and is false if nobody does. Like any
  /// datagram, it may be lost.
  bool tell_listener(const Destination& destination, const Note& note) const;
  /// True if the peer is a live process of this host, whose death `collect` will report.
  bool watch(const cm::Peer& peer);
  /// Never blocks. Deaths come first.
  std::vector<Note> collect();

 private:
  enum class Role : std::uint8_t { mail, door, watcher, watched };
  struct Socket {
    base::FileDescriptor file;
    Role role = Role::mail;
    cm::Peer peer;
  };

  int add(base::FileDescriptor file, Role role, const cm::Peer& peer = {});
  void remove(int socket);
  void read_mail(int socket, std::vector<Note>& notes) const;
  void admit_watchers(int door);

  base::FileDescriptor poller_;
  std::map<int, Socket> sockets_;
  std::map<std::string, int> names_;  ///< Those held, and those of the processes watched.
  int mailbox_ = -1;
  cm::Peer self_;
  std::uint32_t mtu_ = 0;
};

}  // namespace wv::rdmacm
