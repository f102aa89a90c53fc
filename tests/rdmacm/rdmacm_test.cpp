// librdmacm's calls, with both ends in one process. tests/stock has them between processes.
#include <arpa/inet.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <rdma/rsocket.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <csignal>
#include <string>
#include <thread>
#include <vector>

namespace {

int error_of(int result) { return result == -1 ? errno : result; }

struct Address : sockaddr_in {
  Address(const char* ip, __be16 port) : sockaddr_in{AF_INET, port, {inet_addr(ip)}, {}} {}
  sockaddr* get() { return reinterpret_cast<sockaddr*>(this); }
};

struct Seen : rdma_cm_event {
  std::string data;
};

class Rdmacm : public testing::Test {
 protected:
  ~Rdmacm() override {
    for (rdma_cm_id* id : ids) rdma_destroy_ep(id);
    rdma_destroy_event_channel(near);
    rdma_destroy_event_channel(far);
  }

  rdma_cm_id* make_id(rdma_event_channel* channel) {
    rdma_cm_id* id = nullptr;
    EXPECT_EQ(rdma_create_id(channel, &id, this, space), 0);
    return ids.emplace_back(id);
  }
  Seen expect(rdma_event_channel* channel, rdma_cm_event_type type) {
    rdma_cm_event* event = nullptr;
    while (rdma_get_cm_event(channel, &event) == 0 && event->event != type &&
           event->event == RDMA_CM_EVENT_TIMEWAIT_EXIT) {
      rdma_ack_cm_event(event);
    }
    EXPECT_STREQ(rdma_event_str(event->event), rdma_event_str(type));
    const auto* data = static_cast<const char*>(event->param.conn.private_data);
    Seen seen{*event, {data, data + event->param.conn.private_data_len}};
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) ids.push_back(event->id);
    EXPECT_EQ(rdma_ack_cm_event(event), 0);
    return seen;
  }
  void destroy(rdma_cm_id* id) {
    std::erase(ids, id);
    rdma_destroy_ep(id);
  }
  static bool readable(const rdma_event_channel* channel, int timeout_ms = 0) {
    pollfd wait{channel->fd, POLLIN, 0};
    return ::poll(&wait, 1, timeout_ms) == 1;
  }
  static void give_queue_pair(rdma_cm_id* id) {
    ibv_qp_init_attr attributes{};
    attributes.cap = {4, 4, 1, 1, 16};
    attributes.qp_type = id->qp_type;
    EXPECT_EQ(error_of(rdma_create_qp(id, nullptr, &attributes)), 0);
  }
  static rdma_conn_param carrying(std::string_view text) {
    return {text.data(), static_cast<std::uint8_t>(text.size()), 2, 3, 0, 5, 6, 0, 0};
  }

  rdma_cm_id* listen(int backlog = 0) {
    rdma_cm_id* id = make_id(far);
    EXPECT_EQ(rdma_bind_addr(id, Address("0.0.0.0", 0).get()), 0);
    EXPECT_EQ(rdma_listen(id, backlog), 0);
    port = rdma_get_src_port(id);
    return id;
  }
  rdma_cm_id* route() {
    rdma_cm_id* id = make_id(near);
    EXPECT_EQ(rdma_resolve_addr(id, nullptr, Address("127.0.0.1", port).get(), 100), 0);
    expect(near, RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(rdma_resolve_route(id, 100), 0);
    expect(near, RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
  }
  rdma_cm_id* dial(rdma_conn_param parameters = carrying("hello")) {
    rdma_cm_id* id = route();
    give_queue_pair(id);
    EXPECT_EQ(error_of(rdma_connect(id, &parameters)), 0);
    return id;
  }

  rdma_event_channel* near = rdma_create_event_channel();
  rdma_event_channel* far = rdma_create_event_channel();
  rdma_port_space space = RDMA_PS_TCP;
  __be16 port = 0;
  std::vector<rdma_cm_id*> ids;
};

TEST_F(Rdmacm, AConnectionCarriesItsParametersAndEndsWithItsId) {
  rdma_cm_id* listener = listen();
  rdma_cm_id* client = dial();
  const Seen request = expect(far, RDMA_CM_EVENT_CONNECT_REQUEST);
  rdma_cm_id* server = request.id;
  EXPECT_EQ(request.listen_id, listener);
  EXPECT_EQ(server->context, this);
  EXPECT_EQ(request.data, "hello" + std::string(51, '\0'));
  EXPECT_EQ(request.param.conn.responder_resources, 3);
  EXPECT_EQ(request.param.conn.initiator_depth, 2);
  EXPECT_EQ(rdma_get_dst_port(server), rdma_get_src_port(client));
  give_queue_pair(server);
  EXPECT_EQ(rdma_accept(server, nullptr), 0);
  EXPECT_EQ(expect(near, RDMA_CM_EVENT_ESTABLISHED).data.size(), 196U);
  expect(far, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(error_of(rdma_notify(server, IBV_EVENT_COMM_EST)), EISCONN);

  ibv_qp_attr state{};
  ibv_qp_init_attr initial{};
  EXPECT_EQ(ibv_query_qp(server->qp, &state, IBV_QP_STATE, &initial), 0);
  EXPECT_EQ(state.qp_state, IBV_QPS_RTS);
  EXPECT_EQ(state.dest_qp_num, client->qp->qp_num);
  EXPECT_EQ(state.retry_cnt, 5);
  EXPECT_EQ(state.rnr_retry, 6);
  destroy(client);
  expect(far, RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(rdma_disconnect(server), 0);
}

TEST_F(Rdmacm, ARejectionCarriesItsReasonAndData) {
  rdma_cm_id* listener = listen();
  dial();
  EXPECT_EQ(rdma_reject(expect(far, RDMA_CM_EVENT_CONNECT_REQUEST).id, "no", 2), 0);
  const Seen refusal = expect(near, RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(refusal.status, 28);
  EXPECT_STREQ(refusal.data.c_str(), "no");

  dial();
  EXPECT_TRUE(readable(far, 60000));
  destroy(listener);  // With a request that it never saw.
  EXPECT_FALSE(readable(far));
  EXPECT_EQ(expect(near, RDMA_CM_EVENT_REJECTED).status, 28);
  dial();
  EXPECT_EQ(expect(near, RDMA_CM_EVENT_REJECTED).status, 8);
}

TEST_F(Rdmacm, ALookupFindsADatagramQueuePair) {
  space = RDMA_PS_UDP;
  listen();
  dial();
  const Seen request = expect(far, RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(request.data.size(), 180U);
  give_queue_pair(request.id);
  EXPECT_EQ(rdma_accept(request.id, nullptr), 0);
  const Seen found = expect(near, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(found.param.ud.qp_num, request.id->qp->qp_num);
  EXPECT_EQ(found.param.ud.qkey, std::uint32_t{RDMA_UDP_QKEY});
}

TEST_F(Rdmacm, CallsOutOfTurnOrOutOfRangeAreRefused) {
  rdma_cm_id* id = make_id(near);
  rdma_conn_param parameters = carrying("");
  EXPECT_EQ(error_of(rdma_resolve_route(id, 100)), EINVAL);
  EXPECT_EQ(error_of(rdma_connect(id, &parameters)), EINVAL);
  EXPECT_EQ(error_of(rdma_accept(id, &parameters)), EINVAL);
  EXPECT_EQ(error_of(rdma_reject(id, nullptr, 0)), EINVAL);
  EXPECT_EQ(error_of(rdma_disconnect(id)), EINVAL);
  EXPECT_EQ(error_of(rdma_bind_addr(id, Address("192.0.2.1", 0).get())), EADDRNOTAVAIL);
  int value = 1;
  EXPECT_EQ(error_of(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &value, 4)), EINVAL);
  EXPECT_EQ(error_of(rdma_set_option(id, RDMA_OPTION_ID, 99, &value, 4)), ENOSYS);
  rdma_cm_id stranger{};
  EXPECT_EQ(error_of(rdma_destroy_id(&stranger)), EINVAL);
  EXPECT_EQ(error_of(rsocket(AF_INET, SOCK_STREAM, 0)), EOPNOTSUPP);

  listen();
  id = route();
  const std::string too_long(57, 'x');
  parameters = carrying(too_long);
  EXPECT_EQ(error_of(rdma_connect(id, &parameters)), EINVAL);
  parameters = carrying("");
  parameters.initiator_depth = 254;
  EXPECT_EQ(error_of(rdma_connect(id, &parameters)), EINVAL);
}

TEST_F(Rdmacm, APortIsSharedOnlyUntilSomebodyListens) {
  rdma_cm_id* listener = listen();
  EXPECT_EQ(error_of(rdma_bind_addr(make_id(far), Address("127.0.0.1", port).get())), EADDRINUSE);
  destroy(listener);
  std::array sharers = {make_id(far), make_id(far)};
  for (rdma_cm_id* id : sharers) {
    int on = 1;
    EXPECT_EQ(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on), 0);
    EXPECT_EQ(rdma_bind_addr(id, Address("127.0.0.1", port).get()), 0);
  }
  EXPECT_EQ(rdma_listen(sharers[0], 1), 0);
  EXPECT_EQ(error_of(rdma_listen(sharers[1], 1)), EADDRINUSE);
}

TEST_F(Rdmacm, AWildcardCannotTakeAPortThatIsBoundOnAnyLoopbackAddress) {
  for (const char* ip : {"127.0.0.1", "127.0.0.5"}) {
    rdma_cm_id* first = make_id(far);
    ASSERT_EQ(rdma_bind_addr(first, Address(ip, 0).get()), 0);
    Address any("0.0.0.0", rdma_get_src_port(first));
    EXPECT_EQ(error_of(rdma_bind_addr(make_id(far), any.get())), EADDRINUSE) << ip;
    destroy(first);
    EXPECT_EQ(error_of(rdma_bind_addr(make_id(far), any.get())), 0) << ip;
  }
}

TEST_F(Rdmacm, AListenerMayBeAMomentLateAndIpv6sWildcardTakesIpv4) {
  rdma_cm_id* listener = make_id(far);
  sockaddr_in6 any{};
  any.sin6_family = AF_INET6;
  EXPECT_EQ(rdma_bind_addr(listener, reinterpret_cast<sockaddr*>(&any)), 0);
  port = rdma_get_src_port(listener);
  dial();
  EXPECT_EQ(rdma_listen(listener, 1), 0);
  const Seen request = expect(far, RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(rdma_get_peer_addr(request.id)->sa_family, AF_INET);
}

TEST_F(Rdmacm, AGroupIsJoinedOnceAndLeftOnce) {
  space = RDMA_PS_UDP;
  rdma_cm_id* id = make_id(near);
  Address group("239.77.0.1", 0);
  EXPECT_EQ(error_of(rdma_join_multicast(id, group.get(), this)), EINVAL);
  EXPECT_EQ(rdma_bind_addr(id, Address("127.0.0.1", 0).get()), 0);
  give_queue_pair(id);
  EXPECT_EQ(rdma_join_multicast(id, group.get(), nullptr), 0);
  EXPECT_EQ(expect(near, RDMA_CM_EVENT_MULTICAST_JOIN).param.ud.qp_num, 0xffffffU);
  EXPECT_EQ(error_of(rdma_join_multicast(id, group.get(), nullptr)), EADDRINUSE);
  EXPECT_EQ(rdma_leave_multicast(id, group.get()), 0);
  EXPECT_EQ(error_of(rdma_leave_multicast(id, group.get())), EADDRNOTAVAIL);
}

TEST_F(Rdmacm, WaitingEventsMigrateWithTheirId) {
  rdma_cm_id* listener = listen();
  dial();
  EXPECT_TRUE(readable(far, 60000));
  EXPECT_EQ(rdma_migrate_id(listener, near), 0);
  ::fcntl(far->fd, F_SETFL, O_NONBLOCK);
  rdma_cm_event* none = nullptr;
  EXPECT_EQ(error_of(rdma_get_cm_event(far, &none)), EAGAIN);
  EXPECT_EQ(expect(near, RDMA_CM_EVENT_CONNECT_REQUEST).id->channel, near);
}

TEST_F(Rdmacm, DestroyingWaitsForTheAcknowledgement) {
  rdma_cm_id* id = make_id(near);
  rdma_resolve_addr(id, nullptr, Address("127.0.0.1", 1).get(), 100);
  rdma_cm_event* event = nullptr;
  ASSERT_EQ(rdma_get_cm_event(near, &event), 0);
  std::atomic<bool> destroyed = false;
  std::thread destroyer([&] {
    destroy(id);
    destroyed = true;
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_FALSE(destroyed);
  EXPECT_EQ(rdma_ack_cm_event(event), 0);
  destroyer.join();
}

TEST_F(Rdmacm, SynchronousEndpointsExchangeAMessage) {
  rdma_addrinfo hints{};
  hints.ai_flags = RAI_PASSIVE | RAI_NUMERICHOST;
  rdma_addrinfo* info = nullptr;
  EXPECT_EQ(rdma_getaddrinfo("no address", "0", &hints, &info), EAI_NONAME);
  const auto endpoint = [&](int number) {
    ibv_qp_init_attr attributes{};
    attributes.cap = {1, 1, 1, 1, 16};
    attributes.sq_sig_all = 1;
    rdma_cm_id* id = nullptr;
    EXPECT_EQ(rdma_getaddrinfo("127.0.0.1", std::to_string(number).c_str(), &hints, &info), 0);
    EXPECT_EQ(error_of(rdma_create_ep(&id, info, nullptr, &attributes)), 0);
    rdma_freeaddrinfo(info);
    return ids.emplace_back(id);
  };
  rdma_cm_id* listener = endpoint(0);
  ASSERT_EQ(rdma_listen(listener, 0), 0);
  hints.ai_flags = 0;
  rdma_cm_id* client = endpoint(ntohs(rdma_get_src_port(listener)));

  ibv_wc sent{};
  std::thread caller([&] {
    std::string text = "ping";
    EXPECT_EQ(rdma_connect(client, nullptr), 0);
    EXPECT_EQ(rdma_post_send(client, nullptr, text.data(), 5, nullptr, IBV_SEND_INLINE), 0);
    EXPECT_EQ(rdma_get_send_comp(client, &sent), 1);
    EXPECT_EQ(rdma_disconnect(client), 0);
  });
  rdma_cm_id* server = nullptr;
  EXPECT_EQ(rdma_get_request(listener, &server), 0);
  ids.push_back(server);
  std::array<char, 8> inbox{};
  ibv_mr* region = rdma_reg_msgs(server, inbox.data(), inbox.size());
  EXPECT_EQ(rdma_post_recv(server, nullptr, inbox.data(), inbox.size(), region), 0);
  EXPECT_EQ(rdma_accept(server, nullptr), 0);
  ibv_wc received{};
  EXPECT_EQ(rdma_get_recv_comp(server, &received), 1);
  caller.join();
  EXPECT_EQ(sent.status, IBV_WC_SUCCESS);
  EXPECT_STREQ(inbox.data(), "ping");
  EXPECT_EQ(rdma_disconnect(server), 0);
  rdma_dereg_mr(region);
}

// ThreadSanitizer cannot follow a fork that starts threads.
#ifndef WARPVERBS_TEST_THREAD_SANITIZER
TEST_F(Rdmacm, AnExitFromASignalHandlerEndsAConnectedProgram) {
  for (int i = 0; i < 3; ++i) {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child != 0) {
      int status = -1;
      ASSERT_EQ(waitpid(child, &status, 0), child);
      ASSERT_EQ(status, 0);
      continue;
    }
    alarm(20);
    listen();
    rdma_cm_id* client = dial();
    rdma_cm_id* server = expect(far, RDMA_CM_EVENT_CONNECT_REQUEST).id;
    give_queue_pair(server);
    EXPECT_EQ(rdma_accept(server, nullptr), 0);
    expect(near, RDMA_CM_EVENT_ESTABLISHED);
    if (HasFailure()) _exit(1);
    // NOLINTNEXTLINE(concurrency-mt-unsafe, bugprone-signal-handler): many programs do it.
    std::signal(SIGVTALRM, [](int) { std::exit(0); });
    ibv_req_notify_cq(client->send_cq, 0);  // Then polling never yields, and is mostly in the lane.
    const itimerval soon{{}, {0, 2000}};
    setitimer(ITIMER_VIRTUAL, &soon, nullptr);
    for (ibv_wc none{};;) ibv_poll_cq(client->send_cq, 1, &none);
  }
}
#endif

}  // namespace
