// The allocators of device memory and of pinned host memory. Neither keeps a cache.
#include "pinned_memory.h"

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <cstring>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "runtime.h"

namespace torch_acme {
namespace {

// torch.accelerator asks a DeviceAllocator for its statistics.
class DeviceMemory final : public c10::DeviceAllocator {
 public:
  // Never freed: tensors can outlive this library's static objects.
  static DeviceMemory& instance() {
    static auto* allocator = new DeviceMemory;
    return *allocator;
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    const c10::Device device(c10::kPrivateUse1, 0);
    if (bytes == 0) return {nullptr, device};
    void* data = runtime::allocate(bytes);
    const std::lock_guard lock(mutex_);
    if (data == nullptr) ++failures_;
    TORCH_CHECK_WITH(OutOfMemoryError, data, "acme cannot allocate ", bytes, " bytes");
    sizes_[data] = bytes;
    blocks_.increase(1);
    bytes_.increase(bytes);
    return {data, data, &release, device};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  std::pair<std::size_t, std::size_t> getMemoryInfo(c10::DeviceIndex) override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "to report acme's free and total memory, write getMemoryInfo in memory.cpp");
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override {
    constexpr auto all = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    c10::CachingDeviceAllocator::DeviceStats stats;
    const std::lock_guard lock(mutex_);
    // With no cache, what is reserved is what is in use.
    stats.allocation[all] = stats.active[all] = stats.segment[all] = blocks_;
    stats.allocated_bytes[all] = stats.active_bytes[all] = bytes_;
    stats.requested_bytes[all] = stats.reserved_bytes[all] = bytes_;
    stats.num_ooms = failures_;
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex) override {
    const std::lock_guard lock(mutex_);
    blocks_.reset_accumulated();
    bytes_.reset_accumulated();
    failures_ = 0;
  }
  void resetPeakStats(c10::DeviceIndex) override {
    const std::lock_guard lock(mutex_);
    blocks_.reset_peak();
    bytes_.reset_peak();
  }

 private:
  static void release(void* data) {
    if (data == nullptr) return;
    DeviceMemory& self = instance();
    const std::lock_guard lock(self.mutex_);
    self.blocks_.decrease(1);
    self.bytes_.decrease(self.sizes_.extract(data).mapped());
    runtime::release(data);
  }

  std::mutex mutex_;
  std::unordered_map<void*, std::size_t> sizes_;
  c10::CachingAllocator::Stat blocks_, bytes_;
  int64_t failures_ = 0;
};

class PinnedMemory final : public at::HostAllocator {
 public:
  static PinnedMemory& instance() {
    static auto* allocator = new PinnedMemory;
    return *allocator;
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    void* data = runtime::allocate_pinned(bytes);
    TORCH_CHECK_WITH(OutOfMemoryError, data, "acme cannot pin ", bytes, " bytes");
    const std::lock_guard lock(mutex_);
    blocks_.insert(data);
    return {data, data, &release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }

  // Every copy has finished when it returns, so no block need be kept for a stream.
  bool record_event(void*, void* context, c10::Stream) override { return holds(context); }
  void empty_cache() override {}
  at::HostStats get_stats() override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "to count acme's pinned memory, write get_stats in memory.cpp");
  }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}

  // Torch asks about the start of a tensor's storage.
  bool holds(const void* data) {
    const std::lock_guard lock(mutex_);
    return blocks_.count(data) != 0;
  }

 private:
  static void release(void* data) {
    PinnedMemory& self = instance();
    const std::lock_guard lock(self.mutex_);
    self.blocks_.erase(data);
    runtime::release_pinned(data);
  }

  std::mutex mutex_;
  std::unordered_set<const void*> blocks_;
};

const bool allocators_registered = [] {
  c10::SetAllocator(c10::kPrivateUse1, &DeviceMemory::instance());
  at::setHostAllocator(c10::kPrivateUse1, &PinnedMemory::instance());
  return true;
}();

}  // namespace

c10::Allocator* pinned_allocator() { return &PinnedMemory::instance(); }

bool is_pinned(const void* data) { return PinnedMemory::instance().holds(data); }

}  // namespace torch_acme
