#include "watcher/shim_link.h"

#include <cstring>
#include <optional>
#include <utility>

#include "hangsight/text.h"

namespace hangsight {
namespace {

constexpr size_t kMaxDescriptors = 2;

template <typename Message>
std::optional<Message> Parse(std::string_view packet) {
  return packet.size() == sizeof(Message) ? control::HeadOf<Message>(packet) : std::nullopt;
}

template <typename Value>
std::string BytesOf(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::vector<int> DescriptorsIn(msghdr& packet) {
  const cmsghdr* header = CMSG_FIRSTHDR(&packet);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS) return {};
  std::vector<int> fds((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
  std::memcpy(fds.data(), CMSG_DATA(header), fds.size() * sizeof(int));
  return fds;
}

}  // namespace

ShimLink::ShimLink(Loop& loop, int fd, Handlers handlers)
    : fd_(fd),
      handlers_(std::move(handlers)),
      readable_(loop.OnReadable(fd, [this] { Receive(); })) {}

void ShimLink::Receive() {
  while (open()) {
    std::array<char, sizeof(control::Contacts) + 1> bytes{};
    iovec body{bytes.data(), bytes.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> rights{};
    msghdr packet{.msg_iov = &body,
                  .msg_iovlen = 1,
                  .msg_control = rights.data(),
                  .msg_controllen = rights.size()};
    const ssize_t size = recvmsg(fd_, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == EAGAIN) return;
    // A shim that died with our messages unread resets the socket, but its own are still there.
    if (size < 0 && errno == ECONNRESET) continue;
    // An empty packet looks like the end, and can still bring descriptors.
    std::vector<int> fds = size >= 0 ? DescriptorsIn(packet) : std::vector<int>();
    fds.resize(kMaxDescriptors, -1);
    if (size > 0) Dispatch({bytes.data(), static_cast<size_t>(size)}, fds);
    for (const int fd : fds) {
      if (fd >= 0) close(fd);
    }
    if (size <= 0) {
      readable_ = nullptr;
      return handlers_.on_closed();
    }
  }
}

void ShimLink::Dispatch(std::string_view packet, std::vector<int>& fds) const {
  const auto take = [&](size_t index) { return std::exchange(fds[index], -1); };
  if (const auto contacts = Parse<control::Contacts>(packet)) handlers_.on_contacts(*contacts);
  if (Parse<control::Flush>(packet)) handlers_.on_flushed();
  if (fds[0] < 0) return;
  if (const auto hello = Parse<control::Hello>(packet)) {
    handlers_.on_hello(*hello, take(0), take(1));
  } else if (Parse<control::Memory>(packet)) {
    handlers_.on_memory(take(0));
  } else if (const auto listener = Parse<control::Listener>(packet)) {
    handlers_.on_listener(listener->contact, take(0));
  }
}

bool ShimLink::SendPacket(std::string_view packet) const {
  return open() && send(fd_, packet.data(), packet.size(), MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

bool ShimLink::Print(std::string_view text) const {
  std::string packet = BytesOf(control::Print());
  if (text.size() <= control::kMaxPrintBytes) return SendPacket(packet.append(text));
  return SendPacket(packet.append(Prefix(text, control::kMaxPrintBytes - 1)) + "\n");
}

bool ShimLink::Send(const control::Contacts& contacts) const {
  return SendPacket(BytesOf(contacts));
}

bool ShimLink::Flush() const {
  return SendPacket(BytesOf(control::Flush()));
}

bool ShimLink::Wake() const {
  return SendPacket(BytesOf(control::Wake()));
}

bool ShimLink::Fail(uint32_t communicator, std::string_view verdict) const {
  // NCCL's own message is no longer, and programs may rely on that.
  constexpr size_t kMostBytes = 1023;
  return SendPacket(
      BytesOf(control::Fail{.communicator = communicator}).append(Prefix(verdict, kMostBytes)));
}

bool ShimLink::Stop(int status) const {
  return SendPacket(BytesOf(control::Stop{.status = status}));
}

}  // namespace hangsight
