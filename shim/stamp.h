// The application hands NCCL's unique id to every member. Its spare tail carries our rendezvous.
#pragma once

#include <optional>

#include "hangsight/contact.h"
#include "shim/nccl_api.h"

namespace hangsight::shim {

// The interface that NCCL chose for an id that is safe to stamp. NCCL hashes all 128 bytes, so an
// id that each rank makes for itself must stay as it is. Call this after NCCL has made the id,
// which is when a NCCL_COMM_ID from its config file becomes visible.
std::optional<Contact> StampableInterface(const ncclUniqueId& id, int nccl_version);

struct Stamp {
  // For a grow, whose old ranks never see the id: the key that they will derive. Otherwise zero.
  uint64_t key = 0;
  Contact contact;
};

void WriteStamp(ncclUniqueId& id, const Stamp& stamp);

std::optional<Stamp> ReadStamp(const ncclUniqueId& id);

// Whether ids are derived from NCCL_COMM_ID, so that two communicators can have the same one.
bool IdsRepeat();

}  // namespace hangsight::shim
