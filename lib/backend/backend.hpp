// A device that runs programs. Each back end is a module that is loaded on demand, so one build starts on hosts that
// have only the other one's libraries.
#pragma once

#include <memory>
#include <optional>

#include "backend/kernel.hpp"
#include "graph/plan.hpp"

namespace ds {

enum class Device : std::uint8_t { cpu, cuda };

std::string_view name_of(Device device);

// What a back end needs to know of the job.
struct Peers {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int sharing_cores = 1;   // the ranks that may run on the same cores as this one, itself included
  int sharing_memory = 1;  // the ranks on this machine
  std::string address;     // this host's, on the route to rank 0
  std::function<std::vector<std::string>(const std::string&)> all_gather;
  std::function<void(int count)> entering_collectives;
};

using Memory = std::shared_ptr<std::byte>;

// A point in the queue of work.
class Marker {
 public:
  virtual ~Marker() = default;
  // Blocks until the work before it has ended. Any thread may call it.
  virtual void wait() const = 0;
  // Both must have been reached.
  virtual double seconds_since(const Marker& earlier) const = 0;
};
using MarkerPtr = std::shared_ptr<const Marker>;

struct PrepareOptions {
  const KernelTable* custom_kernels = nullptr;
  bool deterministic = false;
};

// In seconds, from the start of a program.
struct Interval {
  double start;
  double length;
};

class Executable {
 public:
  virtual ~Executable() = default;
  virtual void run() = 0;
  // Runs the program, waits for it, and returns when each instruction ran.
  virtual std::vector<Interval> run_timed() = 0;
};

// Copies and runs are queued, and happen in order.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual std::string description() const = 0;
  // This rank's part of what is free now.
  virtual std::int64_t free_memory() const = 0;
  // Of dense products in the given type: a GPU's rating if it is known, a CPU's measured best.
  virtual std::optional<double> peak_flops(DType dtype) const = 0;
  // Filled with zeros.
  virtual Memory allocate(std::int64_t bytes) = 0;
  // Host memory that copies can use while the host goes on.
  virtual Memory allocate_staging(std::int64_t bytes) = 0;
  // Zeros in a file that has no name, and so goes with the process. Only the host may use the addresses, and programs
  // go around them: they are for loading and saving.
  virtual Memory allocate_on_disk(const std::string& folder, std::int64_t bytes) = 0;
  // Lets collectives run in a group other than that of all ranks. Collective: each rank names the group that it is in.
  virtual void connect(const std::vector<int>& group) = 0;
  virtual void copy(void* to, const void* from, std::int64_t bytes) = 0;
  virtual MarkerPtr mark() = 0;
  // May overwrite the arena, the stash and the gradient accumulators, to time kernels.
  virtual std::shared_ptr<Executable> prepare(const Program& program, const MemoryPlan& plan,
                                              const Addresses& addresses, const PrepareOptions& options) = 0;
};

// The memory that a rank needs beyond its plan, for libraries, their workspace and the driver's context, if it has
// collectives in this many groups.
std::int64_t overhead_bytes(Device device, Tier tier, int groups);

bool is_built(Device device);
// CUDA if the driver shows a GPU and the build has that back end.
Device default_device();
// Collective: every rank calls it.
std::unique_ptr<Backend> open_backend(Device device, const Peers& peers);

}  // namespace ds

// Each module's entry point.
extern "C" __attribute__((visibility("default"))) ds::Backend* ds_open_backend(const ds::Peers& peers);
