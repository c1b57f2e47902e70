#include "nccl/mesh.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <algorithm>

namespace fakegpu::nccl {

Mesh::Mesh(std::vector<Descriptor> sockets, Monitor& monitor)
    : monitor_(monitor), links_(sockets.size()), wake_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  for (size_t peer = 0; peer < sockets.size(); ++peer) {
    links_[peer].open = sockets[peer].get() >= 0;
    links_[peer].socket = std::move(sockets[peer]);
  }
  thread_ = std::thread([this] { Run(); });
}

Mesh::~Mesh() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  Wake();
  thread_.join();
}

void Mesh::Send(int peer, Lane lane, ByteView payload, ByteView trailer) {
  const Header header = {payload.size() + trailer.size(), static_cast<uint8_t>(lane)};
  std::lock_guard lock(mutex_);
  Link& link = links_[peer];
  if (!link.open) return;
  for (ByteView part : {ViewOf(header), payload, trailer}) {
    link.output.insert(link.output.end(), part.begin(), part.end());
  }
  Write(link);
  if (!link.output.empty()) Wake();
}

void Mesh::Flush() {
  const auto flushed = [this] {
    std::lock_guard lock(mutex_);
    return std::all_of(links_.begin(), links_.end(),
                       [](const Link& link) { return !link.open || link.output.empty(); });
  };
  for (uint64_t seen = monitor_.Snapshot(); !flushed(); seen = monitor_.Snapshot()) {
    monitor_.WaitForNews(seen);
  }
}

std::optional<Bytes> Mesh::TryReceive(int peer, Lane lane) {
  std::lock_guard lock(mutex_);
  std::deque<Bytes>& inbox = links_[peer].inboxes[static_cast<size_t>(lane)];
  if (inbox.empty()) {
    CheckAliveLocked(peer);
    return std::nullopt;
  }
  Bytes message = std::move(inbox.front());
  inbox.pop_front();
  return message;
}

Bytes Mesh::Receive(int peer, Lane lane) {
  return std::move(ReceiveFromEach({peer}, lane).front());
}

std::vector<Bytes> Mesh::ReceiveFromEach(const std::vector<int>& peers, Lane lane) {
  std::vector<Bytes> messages(peers.size());
  std::vector<bool> arrived(peers.size());
  while (true) {
    const uint64_t seen = monitor_.Snapshot();
    for (size_t i = 0; i < peers.size(); ++i) {
      if (arrived[i]) continue;
      if (auto message = TryReceive(peers[i], lane)) {
        messages[i] = std::move(*message);
        arrived[i] = true;
      }
    }
    if (std::count(arrived.begin(), arrived.end(), false) == 0) return messages;
    monitor_.WaitForNews(seen);
  }
}

bool Mesh::CheckAlive(int peer) {
  std::lock_guard lock(mutex_);
  return CheckAliveLocked(peer);
}

bool Mesh::CheckAliveLocked(int peer) const {
  if (!links_[peer].open && GetSettings().peer_death_is_error) {
    throw Failure{ncclRemoteError, "rank " + std::to_string(peer) + " closed its connection"};
  }
  return links_[peer].open;
}

void Mesh::Wake() const {
  eventfd_write(wake_.get(), 1);
}

void Mesh::Run() {
  pthread_setname_np(pthread_self(), "fakegpu-net");
  std::vector<pollfd> requests(links_.size() + 1, {wake_.get(), POLLIN, 0});
  while (true) {
    {
      std::lock_guard lock(mutex_);
      if (stopping_) return;
      for (size_t peer = 0; peer < links_.size(); ++peer) {
        const Link& link = links_[peer];
        requests[peer].fd = link.open ? link.socket.get() : -1;
        requests[peer].events = link.output.empty() ? POLLIN : POLLIN | POLLOUT;
      }
    }
    if (poll(requests.data(), requests.size(), -1) <= 0) continue;
    if (eventfd_t ignored; requests.back().revents) eventfd_read(wake_.get(), &ignored);
    for (size_t peer = 0; peer < links_.size(); ++peer) {
      if (!requests[peer].revents) continue;
      std::lock_guard lock(mutex_);
      Write(links_[peer]);
      Read(links_[peer]);
    }
    monitor_.Announce();
  }
}

void Mesh::Read(Link& link) {
  const ssize_t size = recv(link.socket.get(), scratch_.data(), scratch_.size(), 0);
  if (size == 0 || (size < 0 && !WouldBlock())) link.open = false;
  if (size <= 0) return;
  link.input.insert(link.input.end(), scratch_.begin(), scratch_.begin() + size);
  auto next = link.input.begin();
  for (Header header; link.input.end() - next >= std::ssize(ViewOf(header));) {
    std::memcpy(&header, &*next, sizeof header);
    const auto payload = next + sizeof header;
    if (static_cast<uint64_t>(link.input.end() - payload) < header.size) break;
    next = payload + header.size;
    link.inboxes.at(header.lane).emplace_back(payload, next);
  }
  link.input.erase(link.input.begin(), next);
}

// Leaves it to Read to close a broken link, so that messages already received are delivered.
void Mesh::Write(Link& link) {
  if (link.output.empty()) return;
  const ssize_t size = send(link.socket.get(), link.output.data() + link.written,
                            link.output.size() - link.written, MSG_NOSIGNAL);
  if (size < 0 && WouldBlock()) return;
  link.written = size < 0 ? link.output.size() : link.written + size;
  if (link.written < link.output.size()) return;
  link.output.clear();
  link.written = 0;
}

}  // namespace fakegpu::nccl
