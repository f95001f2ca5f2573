// One device whose memory is the host's. Calls to a real SDK go here.
#include "runtime.h"

#include <cstdlib>
#include <new>
#include <stdexcept>

namespace torch_acme::runtime {

constexpr std::align_val_t kAlignment{64};

int device_count() noexcept {
  const char* visible = std::getenv("ACME_VISIBLE_DEVICES");
  return visible != nullptr && *visible == '\0' ? 0 : 1;
}

void init() {
  if (device_count() == 0) {
    throw std::runtime_error("no acme device was found: ACME_VISIBLE_DEVICES is empty");
  }
}

void* allocate(std::size_t bytes) { return ::operator new(bytes, kAlignment, std::nothrow); }

void release(void* data) { ::operator delete(data, kAlignment); }

void* allocate_pinned(std::size_t bytes) { return ::operator new(bytes, kAlignment, std::nothrow); }

void release_pinned(void* data) { ::operator delete(data, kAlignment); }

}  // namespace torch_acme::runtime
