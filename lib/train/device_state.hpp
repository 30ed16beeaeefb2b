// One rank's parameters and optimizer state on its device and wherever they are offloaded, and the ways in and out of
// them.
#pragma once

#include <span>

#include "train/step_plan.hpp"

namespace ds {

// Elements of a whole parameter, somewhere in host memory.
struct StoredTensor {
  DType dtype = DType::f32;
  Shape shape;
  const std::byte* data = nullptr;
};

// Gives a parameter's values, or nothing to leave it as it is.
using WeightSource = std::function<std::optional<StoredTensor>(const Parameter&)>;
using WeightSink = std::function<void(const Parameter&, std::span<const float> values)>;

// Copies elements between host arrays of any floating-point types and any alignment.
void convert(const std::byte* from, DType from_type, std::byte* to, DType to_type, std::int64_t count);

class DeviceState {
 public:
  // A part of the state, and how to produce its bytes. Several are produced at once, on different threads.
  struct Upload {
    static constexpr std::int64_t max_bytes = 4 << 20;
    Tensor to;
    std::function<void(std::byte*)> fill;
  };

  // The addresses for a program, and the memory that it has of its own.
  struct Workspace {
    Addresses addresses;
    std::vector<Memory> held;
  };

  DeviceState(Backend& backend, const StepPlan& plan, std::uint64_t seed);

  // Of a tensor in the state.
  std::byte* address_of(const Tensor& tensor) const {
    return memory_[static_cast<Space>(tensor.buffer)].get() + tensor.offset;
  }
  // In the training arenas where they are large enough, else in new ones.
  Workspace workspace_for(const MemoryPlan& memory, std::int64_t stash = 0) const;

  void upload(std::vector<Upload> uploads);
  void download(void* to, const std::byte* from, std::int64_t bytes) const;
  // Records that a parameter's master was uploaded, so that it is neither initialised nor left stale in 16 bits.
  void mark_loaded(const std::string& parameter);
  // Each rank reads only the part that it owns.
  void load_weights(const WeightSource& source);
  // Gives initial values to what was not loaded, and derives the 16-bit weights. Cheap when nothing has changed.
  // The step that must follow makes the host's part of the last update, and leaves its own to be made.
  void begin_step();
  // The same for any other use of the state: it makes the host's part of the last update now.
  void make_ready();
  // Collective. Passes each whole parameter whose name matches a shell pattern to `sink`, if there is one.
  void read_weights(const WeightSink& sink, const std::string& pattern = "*");

 private:
  Memory allocate(Space space, std::int64_t bytes) const;
  void initialize();
  void finish_update();
  void upload_to_device(const std::vector<Upload>& uploads);
  void sum_over_ranks(std::span<float> values);

  Backend& backend_;
  const StepPlan& plan_;
  const Layout& layout_;
  std::uint64_t seed_;
  BySpace<Memory> memory_;
  std::shared_ptr<Executable> host_update_;
  std::set<std::string> has_values_;
  bool ready_ = false;
  bool update_is_due_ = false;
};

}  // namespace ds
