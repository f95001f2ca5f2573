// Pinned host memory, as the device's hooks need it.
#pragma once

#include <c10/core/Allocator.h>

namespace torch_acme {

c10::Allocator* pinned_allocator();
bool is_pinned(const void* data);

}  // namespace torch_acme
