// What the backend asks of the device. Nothing here knows about torch.
#pragma once

#include <cstddef>

namespace torch_acme::runtime {

int device_count() noexcept;

// Throws, with the reason, if no device can be used.
void init();

// Returns null if the device is out of memory.
void* allocate(std::size_t bytes);
void release(void* data);

// Host memory that the device can copy to and from directly. Returns null if there is no more.
void* allocate_pinned(std::size_t bytes);
void release_pinned(void* data);

}  // namespace torch_acme::runtime
