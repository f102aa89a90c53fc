// What the child of a fork has of its parent's descriptors.
#include "base/file_descriptor.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>
#include <functional>

#include "support/idle_child.hpp"

namespace wv::base {
namespace {

std::array<int, 2> socket_pair() {
  std::array<int, 2> ends{-1, -1};
  ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data());
  return ends;
}

bool can_send(int socket) { return ::send(socket, "x", 1, MSG_NOSIGNAL) == 1; }

bool is_hung_up_on(const FileDescriptor& socket) {
  char byte = 0;
  return ::recv(socket.get(), &byte, 1, 0) == 0;
}

bool holds_in_child(const std::function<bool()>& claim) {
  const pid_t child = ::fork();
  if (child == 0) ::_exit(claim() ? 0 : 1);
  int status = -1;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

TEST(Fork, AChildKeepsNoConnectionOpenWhateverItsNumber) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, 5000);
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &limit), 0);
  const auto [near, far] = socket_pair();
  const FileDescriptor peer(far);
  FileDescriptor low(near);
  FileDescriptor high(::fcntl(near, F_DUPFD, static_cast<int>(limit.rlim_cur) - 1));
  ASSERT_TRUE(high);
  const test::IdleChild child;
  low = {};
  high = {};
  EXPECT_TRUE(is_hung_up_on(peer));
}

TEST(Fork, TheChildHasLetGoWhenItReturns) {
  for (int round = 0; round < 10; ++round) {
    const auto [near, far] = socket_pair();
    FileDescriptor owner(near);
    const FileDescriptor peer(far);
    const test::IdleChild child;
    owner = {};
    ASSERT_TRUE(is_hung_up_on(peer));
  }
}

TEST(Fork, AnInheritedOwnerReachesNeitherItsPeerNorWhatTheChildOpens) {
  const auto [near, far] = socket_pair();
  FileDescriptor owner(near);
  const FileDescriptor peer(far);
  EXPECT_TRUE(holds_in_child([&] {
    const std::array<int, 2> own = socket_pair();
    if (can_send(owner.get())) return false;
    owner = {};
    return can_send(own[0]) && can_send(own[1]);
  }));
}

TEST(Fork, TheNumbersStayTakenInAChildThatHasNoneToSpare) {
  EXPECT_TRUE(holds_in_child([] {
    const FileDescriptor owner(socket_pair()[0]);
    const auto count = static_cast<rlim_t>(owner.get()) + 1;
    const rlimit full{count, count};
    return ::setrlimit(RLIMIT_NOFILE, &full) == 0 && holds_in_child([&] {
             return !can_send(owner.get()) && ::fcntl(owner.get(), F_GETFD) == FD_CLOEXEC;
           });
  }));
}

TEST(Fork, ASocketThatIsClosedWhileTheForkCopiesIsNotKeptEither) {
  const auto [near, far] = socket_pair();
  const FileDescriptor peer(far);
  // The child's view of it: the socket is open, and its owner has gone.
  const FileDescriptor spare(::dup(near));
  FileDescriptor owner(near);
  owner = {};
  const FileDescriptor orphan = FileDescriptor::inheritable(::dup2(spare.get(), near));
  EXPECT_TRUE(holds_in_child([&] { return !can_send(orphan.get()); }));
}

TEST(Fork, AChildKeepsWhatTheProgramOpensUnderANumberThatWasOurs) {
  for (const bool was_socket : {false, true}) {
    const int number =
        FileDescriptor(was_socket ? ::socket(AF_UNIX, SOCK_STREAM, 0) : ::eventfd(0, 0)).get();
    const FileDescriptor theirs = FileDescriptor::inheritable(::eventfd(0, 0));
    ASSERT_EQ(theirs.get(), number);
    EXPECT_TRUE(holds_in_child([&] { return ::eventfd_write(number, 1) == 0; }));
  }
}

TEST(Fork, AGrandchildKeepsWhatTheChildPutUnderOurNumber) {
  const FileDescriptor owner(::eventfd(0, 0));
  EXPECT_TRUE(holds_in_child([&] {
    const int number = ::dup2(socket_pair()[0], owner.get());
    return holds_in_child([&] { return can_send(number); });
  }));
}

}  // namespace
}  // namespace wv::base
